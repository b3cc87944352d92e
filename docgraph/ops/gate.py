"""The gated update of DHG eq. 3-4, in one pass over memory."""

import torch
from torch import Tensor

from docgraph.ops import native


def gated_update(logits: Tensor, update: Tensor, state: Tensor) -> Tensor:
    """g * tanh(update) + (1 - g) * state, where g = sigmoid(logits).

    All are [N, d], and may be column slices of wider matrices at no cost. The result has their widest dtype.
    """
    if logits.dim() != 2 or not logits.shape == update.shape == state.shape:
        shapes = [list(tensor.shape) for tensor in (logits, update, state)]
        raise ValueError(f"logits, update and state must share one shape [N, d], not {shapes}")
    inputs = native.promote(logits, update, state)
    return _operator(*inputs) if native.enabled(logits) else _reference(*inputs)


def _reference(logits: Tensor, update: Tensor, state: Tensor) -> Tensor:
    wide = native.accumulator(state.dtype)
    gate = torch.sigmoid(logits.to(wide))
    return (gate * torch.tanh(update.to(wide)) + (1 - gate) * state.to(wide)).to(state.dtype)


def _strided(*matrices: Tensor) -> list[Tensor | int]:
    """Each matrix with adjacent columns, followed by the distance between its rows."""
    fields: list[Tensor | int] = []
    for matrix in matrices:
        matrix = matrix if matrix.stride(1) == 1 else matrix.contiguous()
        fields += [matrix, matrix.stride(0)]
    return fields


def _forward(logits: Tensor, update: Tensor, state: Tensor) -> Tensor:
    out = state.new_empty(state.shape)
    native.launch("GateForward", state, *_strided(logits, update, state), out, *state.shape)
    return out


def _backward(grad: Tensor, logits: Tensor, update: Tensor, state: Tensor) -> list[Tensor]:
    grads = [state.new_empty(state.shape) for _ in range(3)]
    native.launch("GateBackward", state, *_strided(grad, logits, update, state), *grads, *state.shape)
    return grads


_operator = native.define("gated_update", _forward, _backward)
