"""A bidirectional LSTM over sequences that lie end to end, without padding."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from docgraph.ops import dense, native
from docgraph.ops.sequences import Sequences


def bilstm(
    x: Tensor, sequences: Sequences, weights: Sequence[Tensor], rows: Tensor | None = None, frozen: int = 0
) -> Tensor:
    """What `lstm = nn.LSTM(inputs, d, bidirectional=True)` makes of each sequence of x [N, inputs]: [N, 2d].

    `weights` is `[*lstm.parameters()]`. With `rows` [N], the input is `x[rows]`, and a row that recurs is multiplied
    only once. The first `frozen` columns of x get a gradient of zero, which saves computing it.
    """
    _check(x, sequences, weights, rows, frozen)
    if sequences.num_rows == 0:
        return x.new_zeros(0, 2 * weights[1].shape[1])
    differentiated = torch.is_grad_enabled() and any([tensor.requires_grad for tensor in (x, *weights)])
    compiled = x.is_cpu and native.enabled(x)
    if rows is not None and (differentiated or not compiled or torch.compiler.is_compiling()):
        x, rows = x.index_select(0, rows), None
    if not compiled:
        return _reference(x, sequences, weights, frozen)
    x, *weights = native.promote(x, *weights)
    # The biases are added inside: autograd would give the two terms of a sum one gradient, to be clipped twice.
    weight, biases = torch.cat(weights[0::4]), torch.cat([*weights[2::4], *weights[3::4]])
    dtype = dense.compute_dtype(x)
    inputs = [tensor.to(dtype).contiguous() for tensor in (x, weight, biases, *weights[1::4])]
    return _operator(*inputs, sequences.spans, rows, frozen, differentiated)


def _check(x: Tensor, sequences: Sequences, weights: Sequence[Tensor], rows: Tensor | None, frozen: int) -> None:
    if x.dim() != 2 or not 0 <= frozen <= x.shape[1]:
        raise ValueError(f"x must be [N, inputs], with at least frozen={frozen} columns, not {list(x.shape)}")
    shapes = [tuple(weight.shape) for weight in weights]
    d = shapes[1][-1] if len(shapes) == 8 else 0
    if shapes != [(4 * d, x.shape[1]), (4 * d, d), (4 * d,), (4 * d,)] * 2:
        raise ValueError(f"weights must be those of nn.LSTM({x.shape[1]}, d, bidirectional=True), not {shapes}")
    if rows is not None and (rows.dim() != 1 or rows.dtype != torch.int64):
        raise ValueError(f"rows must be int64 [N], not {rows.dtype} {list(rows.shape)}")
    sequences.check(*((x, "x") if rows is None else (rows, "rows")))


def _reference(x: Tensor, sequences: Sequences, weights: Sequence[Tensor], frozen: int) -> Tensor:
    if frozen and x.requires_grad:
        x = torch.cat([x[:, :frozen].detach(), x[:, frozen:]], 1)
    x, *weights = native.promote(x, *weights)
    with torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False):  # it would give cuDNN float16, or fail on a CPU
        if x.device.type in ("cuda", "meta") and not torch._C._are_functorch_transforms_active():
            return _packed(x, sequences, weights)
        start = [x.new_zeros(2, 1, weights[1].shape[1])] * 2
        parts = [part[:, None] for part in x.split(sequences.lengths) if len(part)]
        return torch.cat([torch.lstm(part, start, weights, *_settings(), False)[0][:, 0] for part in parts])


def _packed(x: Tensor, sequences: Sequences, weights: list[Tensor]) -> Tensor:
    """One call of cuDNN. The steps' sizes stay on the host, so nothing waits for the device."""
    packed, unpacked = sequences.packed
    start = [x.new_zeros(2, int(sequences.running[0]), weights[1].shape[1])] * 2
    states = torch.lstm(x.index_select(0, packed), torch.from_numpy(sequences.running), start, weights, *_settings())
    return states[0].index_select(0, unpacked)


def _settings() -> tuple[bool, int, float, bool, bool]:
    return True, 1, 0.0, torch.is_grad_enabled(), True  # biases, layers, dropout, training, both directions


def _forward(
    x: Tensor,
    weight: Tensor,
    biases: Tensor,
    forward_weight: Tensor,
    reverse_weight: Tensor,
    spans: Tensor,
    rows: Tensor | None,
    frozen: int,
    differentiated: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    if rows is not None:
        native.indices(rows, "rows", (None,), len(x))
    count, d = (x if rows is None else rows).shape[0], forward_weight.shape[1]
    gates, out = dense.linear(x, weight), x.new_empty(count, 2 * d)
    cells = x.new_empty(count if differentiated else 0, 2 * d, dtype=native.accumulator(x.dtype))
    fields = _fields(forward_weight, reverse_weight, spans, gates, out)
    bias = biases.view(2, -1).sum(0)
    native.launch("LstmForward", x, **fields, bias=bias, inputs=rows, cells=cells if differentiated else None)
    return out, gates, cells


def _backward(
    grad: Tensor,
    out: Tensor,
    gates: Tensor,
    cells: Tensor,
    x: Tensor,
    weight: Tensor,
    biases: Tensor,
    forward_weight: Tensor,
    reverse_weight: Tensor,
    spans: Tensor,
    rows: Tensor | None,
    frozen: int,
    differentiated: bool,
) -> list[Tensor]:
    count, d = out.shape[0], forward_weight.shape[1]
    # Rows that lie a power of two apart would crowd one set of the cache in the products below.
    grad_gates, previous = out.new_empty(count, 8 * d + 32)[:, : 8 * d], out.new_empty(2, count, d)
    fields = _fields(forward_weight, reverse_weight, spans, gates, out)
    native.launch("LstmBackward", x, **fields, cells=cells, grad=grad, grad_gates=grad_gates, previous=previous)
    with torch.autocast("cpu", enabled=False):
        grad_x = F.pad(dense.product(grad_gates, weight[:, frozen:]), (frozen, 0))
        recurrent = map(dense.product, grad_gates.T.chunk(2), previous)
        return [grad_x, dense.product(grad_gates.T, x), grad_gates.sum(0).repeat(2), *recurrent]


def _fields(forward: Tensor, reverse: Tensor, spans: Tensor, gates: Tensor, out: Tensor) -> dict[str, Tensor | int]:
    sizes = dict(sequences=spans.shape[0], rows=out.shape[0], width=forward.shape[1])
    return dict(forward_weight=forward, reverse_weight=reverse, spans=spans, gates=gates, out=out, **sizes)


_operator = native.define("bilstm", _forward, _backward, save_output=True)
