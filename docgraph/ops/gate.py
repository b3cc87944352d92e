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


def _inputs(logits: Tensor, update: Tensor, state: Tensor) -> dict[str, Tensor | int]:
    return dict(logits=logits, update=update, state=state, rows=state.shape[0], width=state.shape[1])


def _forward(logits: Tensor, update: Tensor, state: Tensor) -> Tensor:
    out = state.new_empty(state.shape)
    native.launch("GateForward", state, **_inputs(logits, update, state), out=out)
    return out


def _backward(grad: Tensor, logits: Tensor, update: Tensor, state: Tensor) -> list[Tensor]:
    grads = {name: state.new_empty(state.shape) for name in ("grad_logits", "grad_update", "grad_state")}
    native.launch("GateBackward", state, **_inputs(logits, update, state), grad=grad, **grads)
    return list(grads.values())


_operator = native.define("gated_update", _forward, _backward)
