"""The products of a relational convolution: each edge type's rows times that type's matrix."""

import torch
from torch import Tensor

from docgraph.ops import dense, native
from docgraph.ops.typed_graph import TypedGraph


def typed_linear(rows: Tensor, graph: TypedGraph, matrices: Tensor) -> Tensor:
    """rows [R, d], as `aggregate` gives them, and matrices [T, d, e] -> [R, e]. It follows autocast, as a product does.

    Block-diagonal matrices may be given as their blocks, [T, B, d / B, e / B].
    """
    if matrices.dim() not in (3, 4) or matrices.shape[0] != graph.num_types:
        raise ValueError(f"matrices must have shape [{graph.num_types}, d, e], not {list(matrices.shape)}")
    shape = [graph.row_node.shape[0], _blocks(matrices) * matrices.shape[-2]]
    if list(rows.shape) != shape:
        raise ValueError(f"rows must have shape {shape}, not {list(rows.shape)}")
    rows, matrices = native.promote(native.autocast(rows), native.autocast(matrices))
    if not native.enabled(rows):
        return _reference(rows, graph, matrices)
    return _operator(matrices, rows, torch.from_numpy(graph._rows_per_type), rows.requires_grad)


def _reference(rows: Tensor, graph: TypedGraph, matrices: Tensor) -> Tensor:
    parts = _by_type(rows, graph.rows_per_type, matrices)
    out = torch.cat([part @ matrix for part, matrix in zip(parts, matrices.unbind(), strict=True)], -2)
    return out if matrices.dim() == 3 else out.transpose(0, 1).flatten(1)


def _blocks(matrices: Tensor) -> int:
    return matrices.shape[1] if matrices.dim() == 4 else 1


def _by_type(rows: Tensor, sizes: tuple[int, ...], matrices: Tensor) -> tuple[Tensor, ...]:
    """A view for each type: [its rows, d], or [B, its rows, d / B] for blocks."""
    if matrices.dim() == 4:
        rows = rows.unflatten(1, (_blocks(matrices), -1)).transpose(0, 1)
    return rows.split_with_sizes(sizes, -2)


def _forward(matrices: Tensor, rows: Tensor, rows_per_type: Tensor, rows_need_grad: bool) -> Tensor:
    out = rows.new_empty(rows.shape[0], _blocks(matrices) * matrices.shape[-1])
    if not native.is_fake(rows):
        sizes, product = tuple(rows_per_type.tolist()), dense.product if matrices.dim() == 3 else torch.bmm
        parts = _by_type(rows, sizes, matrices), matrices.unbind(), _by_type(out, sizes, matrices)
        for size, part, matrix, result in zip(sizes, *parts, strict=True):
            if size:
                product(part, matrix, out=result)
    return out


def _backward(
    grad: Tensor, matrices: Tensor, rows: Tensor, rows_per_type: Tensor, rows_need_grad: bool
) -> list[Tensor]:
    grad, grad_matrices = grad.contiguous(), matrices.new_empty(*matrices.shape)
    if not native.is_fake(rows):
        sizes, product = tuple(rows_per_type.tolist()), dense.product if matrices.dim() == 3 else torch.bmm
        parts = _by_type(rows, sizes, matrices), _by_type(grad, sizes, matrices), grad_matrices.unbind()
        for part, grad_part, result in zip(*parts, strict=True):
            product(part.mT, grad_part, out=result)
    return [grad_matrices, _forward(matrices.mT, grad, rows_per_type, False)] if rows_need_grad else [grad_matrices]


_operator = native.define("typed_linear", _forward, _backward)
