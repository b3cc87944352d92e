"""Index arithmetic that the graph builders share."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from docgraph.ops import EdgeGraph, edge_sum

Index = NDArray[np.int64]
BUCKETS = 21
_BUCKET_STARTS = 2 ** np.arange(BUCKETS // 2)


def bucket(distance: Index) -> Index:
    """Signed log2 buckets: 0, 1, 2-3, 4-7, ... 512 and more. The bucket of -x is BUCKETS - 1 - bucket(x)."""
    return BUCKETS // 2 + np.sign(distance) * np.searchsorted(_BUCKET_STARTS, np.abs(distance), side="right")


def starts(lengths: Index) -> Index:
    return np.cumsum(lengths) - lengths


def ranges(start: Index, end: Index) -> tuple[Index, Index]:
    """Every (i, j) with start[i] <= j < end[i], in order."""
    lengths = end - start
    owner = np.repeat(np.arange(len(lengths)), lengths)
    return owner, np.arange(len(owner)) + (start - starts(lengths))[owner]


def join(keys: Index, sorted_keys: Index) -> tuple[Index, Index]:
    """Every (i, j) with keys[i] == sorted_keys[j], in order."""
    return ranges(np.searchsorted(sorted_keys, keys), np.searchsorted(sorted_keys, keys, side="right"))


def link(source: Index, target: Index, num_sources: int, num_targets: int) -> EdgeGraph:
    return EdgeGraph(np.stack([source, target]), num_sources, num_targets)


@dataclass(frozen=True)
class Tensors:
    """A record of tensors, graphs and further records, which moves to a device without waiting for it."""

    def to(self, device: torch.device, non_blocking: bool = True) -> Self:
        if device.type == "cpu":
            return self
        moved = {}
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, Tensor) and device.type == "cuda":
                value = value.pin_memory()
            if hasattr(value, "to"):
                moved[field.name] = value.to(device, non_blocking=non_blocking and device.type == "cuda")
        return replace(self, **moved)


@dataclass(frozen=True)
class Mean(Tensors):
    """The mean of each owner's rows."""

    graph: EdgeGraph
    counts: Tensor  # [owners, 1]

    @classmethod
    def of(cls, row: Index, owner: Index, num_rows: int, num_owners: int) -> "Mean":
        counts = np.bincount(owner, minlength=num_owners).astype(np.float32)
        return cls(link(row, owner, num_rows, num_owners), torch.from_numpy(counts[:, None]))

    def __call__(self, x: Tensor) -> Tensor:
        return edge_sum(x, self.graph) / self.counts
