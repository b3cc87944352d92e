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


def _forward(logits: Tensor, update: Tensor, state: Tensor) -> Tensor:
    rows, width = state.shape
    out = state.new_empty(rows, width)
    native.launch("GateForward", state, logits=logits, update=update, state=state, out=out, rows=rows, width=width)
    return out


def _backward(grad: Tensor, logits: Tensor, update: Tensor, state: Tensor) -> list[Tensor]:
    rows, width = state.shape
    grad_logits = state.new_empty(rows, width)
    grad_update, grad_state = torch.empty_like(grad_logits), torch.empty_like(grad_logits)
    native.launch(
        "GateBackward",
        state,
        grad=grad,
        logits=logits,
        update=update,
        state=state,
        grad_logits=grad_logits,
        grad_update=grad_update,
        grad_state=grad_state,
        rows=rows,
        width=width,
    )
    return [grad_logits, grad_update, grad_state]


_operator = native.define("gated_update", _forward, _backward)
