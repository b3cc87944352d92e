"""The graphs of the edge-aware gated convolution: checked and sorted once, on the host, for any number of calls."""

import copy
import operator
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from docgraph.ops import native
from docgraph.ops.native import LIMIT


class EdgeGraph:
    """Directed edges from `num_sources` rows to `num_targets` rows.

    `edge_index` is [2, E], as in PyG: sources, then targets, in any order. A duplicate edge counts twice. Whatever an
    operator takes or returns for each edge is in this order. The graph is built on the CPU; `to` moves it.
    """

    @native.on_host
    def __init__(self, edge_index: Tensor | ArrayLike, num_sources: int, num_targets: int):
        self.num_sources, self.num_targets = operator.index(num_sources), operator.index(num_targets)
        if not (0 <= self.num_sources <= LIMIT and 0 <= self.num_targets <= LIMIT):
            raise ValueError(f"num_sources and num_targets must lie in [0, 2^31), not {num_sources} and {num_targets}")
        edges = native.pairs(edge_index, "edge_index", self.num_sources, self.num_targets)
        self.num_edges = edges.shape[1]
        if self.num_edges > LIMIT:
            raise ValueError(f"a graph holds fewer than 2^31 edges, not {self.num_edges}; split the batch")
        index = native.compiled(sort_edges)(edges=edges, sources=self.num_sources, targets=self.num_targets)
        self._index = torch.from_numpy(index)

    @property
    def source(self) -> Tensor:
        """[E], int64: a copy of `edge_index[0]`."""
        return self._index[: self.num_edges].long()

    @property
    def target(self) -> Tensor:
        """[E], int64: a copy of `edge_index[1]`."""
        return self._index[self.num_edges : 2 * self.num_edges].long()

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        """This graph on `device`, in one copy. With `non_blocking` the host does not wait for it."""
        return self._with_index(*native.transfer([self._index], device, non_blocking))

    def _with_index(self, index: Tensor) -> Self:
        moved = copy.copy(self)
        moved._index = index
        return moved


class SlotGraph:
    """Edges [2, E] among `num_nodes` nodes, and the edge [S] of each slot (in GCGCN, one sentence of one edge).

    `ends` joins slot s to its edge's source (as edge 2s) and target (as edge 2s + 1). `pool` joins it to its edge.
    """

    @native.on_host
    def __init__(self, edge_index: Tensor | ArrayLike, slot_edge: Tensor | ArrayLike, num_nodes: int):
        edges = native.indices(edge_index, "edge_index", (2, None), num_nodes)
        owner = native.indices(slot_edge, "slot_edge", (None,), edges.shape[1])
        slots = np.arange(len(owner))
        self.ends = EdgeGraph(np.array([slots.repeat(2), edges.T.take(owner, 0).ravel()]), len(slots), num_nodes)
        self.pool = EdgeGraph(np.array([slots, owner]), len(slots), edges.shape[1])
        # [2S]: for each edge of `ends`, the number of slots among which eq. 5 takes its mean.
        self._divisors = torch.from_numpy(np.bincount(owner).astype(np.int32).take(owner).repeat(2))

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        """This graph on `device`, in one copy. With `non_blocking` the host does not wait for it."""
        moved = copy.copy(self)
        tensors = [self.ends._index, self.pool._index, self._divisors]
        ends, pool, moved._divisors = native.transfer(tensors, device, non_blocking)
        moved.ends, moved.pool = self.ends._with_index(ends), self.pool._with_index(pool)
        return moved


def sort_edges(*, edges: NDArray[np.int64], sources: int, targets: int) -> NDArray[np.int32]:
    """What `Edges` in csrc/edge_conv.h reads. It is one array, so that it is one copy and one argument.

    After `edges` come, by target and then by source: the other ends [E], the edges' numbers [E] and offsets [rows + 1].
    """
    parts = [*edges]
    for own, other, rows in [(edges[1], edges[0], targets), (edges[0], edges[1], sources)]:
        order = own.argsort(kind="stable")
        parts += [other[order], order, np.bincount(own + 1, minlength=rows + 1).cumsum()]
    return np.concatenate(parts, dtype=np.int32)
