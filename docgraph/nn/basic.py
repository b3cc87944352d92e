"""Small layers that every model uses."""

from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from docgraph.devices import to_device
from docgraph.ops import EdgeGraph, dense, dropout, edge_sum, native

Graph = TypeVar("Graph")


class Linear(nn.Linear):
    """torch's, on the fastest product for the processor."""

    def forward(self, x: Tensor) -> Tensor:
        return dense.linear(x, self.weight, self.bias)


class Dropout(nn.Dropout):
    """torch's, with a mask that is cheap on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p) if self.training else x


class Mean:
    """[num_rows, d] -> [num_owners, d]: the mean of each owner's rows, where `row[i]` belongs to `owner[i]`."""

    def __init__(self, row: NDArray[np.int64], owner: NDArray[np.int64], num_rows: int, num_owners: int) -> None:
        self.graph = EdgeGraph(np.stack([row, owner]), num_rows, num_owners)
        self.shares = torch.from_numpy(np.reciprocal(np.bincount(owner)[owner, None], dtype=np.float32))

    def __call__(self, x: Tensor) -> Tensor:
        shares = self.shares if x.dtype != torch.float64 else 1 / (1 / self.shares.double()).round()
        return edge_sum(x, self.graph, shares).squeeze(1)


def segment_max(x: Tensor, starts: Tensor) -> Tensor:
    """[rows, d] -> [segments, d]: the maximum of the rows from each start up to the next."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32))  # CUDA's maximum has no bfloat16 gradient
    return F.embedding_bag(torch.arange(len(x), device=x.device), wide, starts, mode="max")


def uniform(*shape: int, inputs: int) -> nn.Parameter:
    """Weights drawn as those of a linear map with so many inputs are."""
    return nn.Parameter(torch.empty(shape).uniform_(-(inputs**-0.5), inputs**-0.5))


def prebuilt(kind: type[Graph], x: Tensor, edge_index: Any, *arguments: Any) -> Graph:
    """`edge_index` if it is a graph of this kind already, and else one built from it, on the device of `x`."""
    return edge_index if isinstance(edge_index, kind) else _build(kind, x.device, edge_index, *arguments)


@native.on_host
def _build(kind: Any, device: torch.device, edge_index: Any, *arguments: Any) -> Any:
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        raise TypeError(f"edge_index must be a dense [2, E] tensor or a {kind.__name__}, not {type(edge_index)}")
    return to_device(kind(edge_index, *arguments), device)
