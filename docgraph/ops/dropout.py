"""Dropout, with a mask that costs a CPU almost nothing to draw and is never stored."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from docgraph.ops import native


def dropout(x: Tensor, chance: float) -> Tensor:
    """`F.dropout(x, chance)` with a mask of its own, which torch's generator seeds."""
    fit = 0 < chance < 1 and x.is_cpu and x.dtype in native.DTYPES and not torch.compiler.is_compiling()
    if fit and native.enabled(x):
        return _Dropout.apply(x, draw_seed(), chance)
    return F.dropout(x, chance)


def draw_seed() -> Tensor:
    return torch.randint(2**62, (1,), device="cpu")


class _Dropout(torch.autograd.Function):
    """Unlike `native.define`'s operators, it keeps no input."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, seed: Tensor, chance: float) -> Tensor:
        ctx.mask, out = (seed, chance), x.new_empty(x.shape)
        native.launch("Dropout", x, x=x, seed=seed, out=out, count=x.numel(), chance=chance)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _Dropout.apply(grad, *ctx.mask), None, None
