"""Muon (Jordan et al. 2024): momentum, with each matrix's step made nearly orthogonal, so that no direction dominates.

torch's own takes no stacks of matrices, and always multiplies in bfloat16, which is slow on most CPUs.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
QUINTIC, ROUNDS = (3.4445, -4.775, 2.0315), 4  # Newton-Schulz: each round moves the singular values towards 1
SCALE = 0.2  # the root mean square of a step, about that of Adam's (Liu et al. 2025)


class Muon(torch.optim.Optimizer):
    """For weights [..., rows, columns]. Weight decay is a part of the gradient, as with Adam."""

    def __init__(self, weights: Sequence[Tensor], lr: float, dtype: torch.dtype, weight_decay: float = 0.0) -> None:
        shapes = defaultdict(list)  # a group's matrices are multiplied together
        for weight in weights:
            shapes[weight.shape[-2:]].append(weight)
        super().__init__([{"params": same} for same in shapes.values()], dict(lr=lr, dtype=dtype, decay=weight_decay))

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if not (weights := [weight for weight in group["params"] if weight.grad is not None]):
                continue
            shape, ahead = weights[0].shape[-2:], []
            for weight in weights:
                state = self.state[weight] = self.state[weight] or {"momentum": torch.zeros_like(weight)}
                gradient = weight.grad.add(weight, alpha=group["decay"]) if group["decay"] else weight.grad
                momentum = state["momentum"].lerp_(gradient, 1 - MOMENTUM)
                ahead.append(gradient.lerp(momentum, MOMENTUM).to(group["dtype"]).reshape(-1, *shape))  # Nesterov's
            steps = orthogonal(torch.cat(ahead)).split(list(map(len, ahead)))
            for weight, step in zip(weights, steps, strict=True):
                weight.add_(step.reshape(weight.shape), alpha=-group["lr"] * SCALE * max(shape) ** 0.5)


def orthogonal(x: Tensor) -> Tensor:
    """[B, rows, columns]: the same singular vectors, with all but the smallest singular values near 1."""
    if x.shape[1] > x.shape[2]:
        return orthogonal(x.mT).mT
    x, (a, b, c) = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7), QUINTIC
    for _ in range(ROUNDS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
