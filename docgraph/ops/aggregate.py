"""Typed sparse normalized aggregation (DHG eq. 2)."""

from typing import Any

import torch
from torch import Tensor

from docgraph.ops import native
from docgraph.ops.typed_graph import TypedGraph


def aggregate(x: Tensor, graph: TypedGraph, weight: Tensor | None = None, reduce: str = "mean") -> Tensor:
    """For each edge type and node, the mean of the node's neighbours of that type, times the type's weight.

    Args:
        x: [N, d], in float32, float64, bfloat16 or float16. Sums are kept in at least float32.
        graph: On the device of `x`.
        weight: [T], or None for ones.
        reduce: "mean", or "sum".

    Returns:
        [R, d], in the dtype of `x`. Row r belongs to node `graph.row_node[r]` and type `graph.row_type[r]`; a node
        without neighbours of a type has no row for it.

    A group's members subtract themselves from its sum, so an infinity or NaN in one reaches the rows of all.
    """
    if x.dim() != 2 or x.shape[0] != graph.num_nodes:
        raise ValueError(f"x must have shape [{graph.num_nodes}, d] for this graph, not {list(x.shape)}")
    if reduce not in ("mean", "sum"):
        raise ValueError(f"reduce must be 'mean' or 'sum', not {reduce!r}")
    if x.dtype not in native.DTYPES:
        raise TypeError(f"x must be float32, float64, bfloat16 or float16, not {x.dtype}")
    if graph._lists[0].device != x.device:
        raise ValueError(f"x is on {x.device} but the graph is on {graph._lists[0].device}; use graph.to(x.device)")
    if weight is not None:
        if weight.shape != (graph.num_types,) or weight.device != x.device:
            found = f"{list(weight.shape)} on {weight.device}"
            raise ValueError(f"weight must have shape [{graph.num_types}] and be on {x.device}, not {found}")
        if weight.dtype != native.accumulator(x.dtype):
            weight = weight.to(native.accumulator(x.dtype))
    if not native.enabled(x):
        return _reference(x, graph, weight, reduce)
    return _operator(x, weight, *graph._lists, graph.row_node.shape[0], reduce == "mean")


def _reference(x: Tensor, graph: TypedGraph, weight: Tensor | None, reduce: str) -> Tensor:
    entries = graph._lists[1].long()  # (source, target, type, divisor): those of the nodes, then those of the groups
    of_nodes, of_groups = entries.tensor_split([entries.shape[0] - graph._num_members])
    num_rows, wide = graph.row_node.shape[0], x.to(native.accumulator(x.dtype))
    sums = wide.new_zeros(graph.num_groups, x.shape[1])
    sums = sums.index_add(0, of_groups[:, 1] - num_rows, wide.index_select(0, of_groups[:, 0]))
    divisors = of_nodes[:, 3:] if reduce == "mean" else of_nodes[:, 3:].sign()
    messages = torch.cat([wide, sums]).index_select(0, of_nodes[:, 0]) / divisors
    out = wide.new_zeros(num_rows, x.shape[1]).index_add(0, of_nodes[:, 1], messages)
    return (out if weight is None else out * weight.index_select(0, graph.row_type)[:, None]).to(x.dtype)


def _lists(
    starts: Tensor, entries: Tensor, weight: Tensor | None, rows: Tensor, groups: int, mean: bool
) -> dict[str, Any]:
    """The fields of `Lists` in csrc/aggregate.h."""
    num_rows, width = rows.shape
    sums = rows.new_empty(groups, width, dtype=native.accumulator(rows.dtype)) if groups else None
    sizes = dict(num_nodes=starts.shape[0] - 1 - groups, num_groups=groups, num_rows=num_rows, width=width)
    scratch = dict(group_sums=sums, stretches=native.stretches(rows, entries.shape[0], 2 * width))
    return dict(starts=starts, entries=entries, weight=weight, rows=rows, mean=mean, **scratch, **sizes)


def _forward(
    x: Tensor,
    weight: Tensor | None,
    starts: Tensor,
    entries: Tensor,
    transposed_starts: Tensor,
    transposed: Tensor,
    num_rows: int,
    mean: bool,
) -> Tensor:
    num_nodes, width = x.shape
    out = x.new_empty(num_rows, width)
    lists = _lists(starts, entries, weight, x, transposed_starts.shape[0] - 1 - num_nodes, mean)
    native.launch("AggregateForward", x, lists=lists, out=out, out_rows=num_rows)
    return out


def _backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    starts: Tensor,
    entries: Tensor,
    transposed_starts: Tensor,
    transposed: Tensor,
    num_rows: int,
    mean: bool,
) -> list[Tensor]:
    num_nodes, width = x.shape
    grad_x, grad_weight, partials, types = x.new_empty(num_nodes, width), None, None, 0
    lists = _lists(transposed_starts, transposed, weight, grad, transposed_starts.shape[0] - 1 - num_nodes, mean)
    if weight is not None:
        types, tasks = weight.shape[0], num_nodes + lists["stretches"]["count"]
        grad_weight, partials = weight.new_empty(types), weight.new_empty(types * tasks * (width // 128 + 1))
    outputs = dict(grad_x=grad_x, grad_weight=grad_weight, partials=partials)
    native.launch("AggregateBackward", x, lists=lists, x=x, **outputs, num_types=types)
    return [grad_x] if grad_weight is None else [grad_x, grad_weight]


_operator = native.define("aggregate", _forward, _backward)
