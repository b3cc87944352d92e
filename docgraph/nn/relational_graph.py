"""The prebuilt graph of the relational convolutions."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from docgraph.ops import EdgeGraph, TypedGraph, native

Index = NDArray[np.int64]
_NONE = np.zeros((2, 0), np.int64)


@dataclass(frozen=True)
class Links:
    """The undirected edges of one type. Stars and complete subgraphs cost less when they are given as such."""

    edges: Index = field(default_factory=lambda: _NONE)  # [2, E] each edge once
    members: Index = field(default_factory=lambda: _NONE)  # [2, E] (member, hub): stars, as of a sentence's words
    groups: Index = field(default_factory=lambda: _NONE)  # [2, E] (node, group): complete subgraphs...
    excluded: Index = field(default_factory=lambda: _NONE)  # [2, E] ...less these edges

    def neighbours(self, chosen: NDArray[np.bool_]) -> Index:
        """At least those of the `chosen` nodes, with repeats."""
        ends, (node, group) = np.concatenate([self.edges, self.members], 1), self.groups
        return np.concatenate([ends[::-1][chosen[ends]], node[np.isin(group, group[chosen[node]])]])

    def among(self, place: Index) -> "Links":
        """With each node numbered by its `place`, or left out where that is negative."""
        pairs = {name: place[getattr(self, name)] for name in ("edges", "members", "excluded")}
        parts = pairs | {"groups": np.array([place[self.groups[0]], self.groups[1]])}
        return Links(**{name: part.compress(part.min(0) >= 0, axis=1) for name, part in parts.items()})


class RelationalGraph:
    """A graph with typed edges, sorted once for any number of layers and steps. It is built on the host; `to` moves it.

    Args:
        types: The edges of each type.
        only: The nodes that a layer updates and returns, in rising order. By default all.

    A layer makes a row for each node and type that has neighbours (`typed`), multiplies the rows by their types'
    matrices, and adds each product to its node (`deliver`). All members of a star would get the same row, their hub's.
    So the hub sends it to an outbox, a further node that stands for them all, and it is multiplied once.
    """

    typed: TypedGraph  # nodes -> rows
    deliver: EdgeGraph  # rows -> updated nodes
    only: Tensor | None

    @native.on_host
    def __init__(self, types: Sequence[Links], num_nodes: int, only: Tensor | ArrayLike | None = None) -> None:
        if not types:
            raise ValueError("a graph needs at least one type of edge")
        updated = np.arange(num_nodes) if only is None else native.indices(only, "only", (None,), num_nodes)
        if only is not None and (updated[1:] <= updated[:-1]).any():
            raise ValueError("only must list its nodes once each, in rising order")
        place = np.full(num_nodes, -1)  # among the updated nodes
        place[updated] = np.arange(len(updated))

        def into_updated(edges: Index) -> Index:
            return edges if only is None else edges.compress(place[edges[1]] >= 0, axis=1)

        # Pairs of (indices [2, E], their type).
        edges, groups, excluded = [(_NONE, 0)], [(_NONE, 0)], [(_NONE, 0)]
        group_type: list[int] = []
        outboxes, copies = 0, [_NONE]  # (outbox, member)
        for kind, links in enumerate(types):
            plain = native.indices(links.edges, "edges", (2, None), num_nodes)
            stars = native.indices(links.members, "members", (2, None), num_nodes)
            grouped = native.pairs(links.groups, "groups", num_nodes, native.LIMIT)
            cut = native.indices(links.excluded, "excluded", (2, None), num_nodes)
            if stars.size and not plain.size and not grouped.size and _members_have_one_neighbour(stars, num_nodes):
                hub, member = into_updated(stars[::-1])
                hubs, outbox = np.unique(hub, return_inverse=True)
                to_outboxes = np.array([hubs, num_nodes + outboxes + np.arange(len(hubs))])
                edges += [(into_updated(stars), kind), (to_outboxes, kind)]
                copies.append(np.array([outboxes + outbox, member]))
                outboxes += len(hubs)
            elif plain.size or stars.size:
                edges.append((into_updated(np.concatenate([plain, plain[::-1], stars, stars[::-1]], 1)), kind))
            if grouped.size and place[grouped[0]].max() < 0:
                continue
            if grouped.size:
                groups.append((np.array([grouped[0], grouped[1] + len(group_type)]), kind))
                group_type += [kind] * int(grouped[1].max() + 1)
            excluded += [(cut, kind), (cut[::-1], kind)]

        excluded_index, excluded_type = _join(excluded)
        self.typed = TypedGraph(
            *_join(edges),
            num_nodes,
            len(types),
            num_targets=num_nodes + outboxes,
            group_index=_join(groups)[0],
            group_type=np.array(group_type, np.int64),
            excluded_index=excluded_index,
            excluded_type=excluded_type,
        )
        row_node, (outbox, member) = self.typed.row_node.numpy(), np.concatenate(copies, 1)
        own_rows, outbox_rows = np.flatnonzero(row_node < num_nodes), np.flatnonzero(row_node >= num_nodes)
        row, node = into_updated(np.concatenate([[own_rows, row_node[own_rows]], [outbox_rows[outbox], member]], 1))
        self.deliver = EdgeGraph(np.array([row, place[node]]), len(row_node), len(updated))
        self.only = None if only is None else torch.from_numpy(updated.copy())

    @classmethod
    @native.on_host
    def from_edges(
        cls, edge_index: Tensor, edge_type: Tensor, num_nodes: int, num_types: int, num_targets: int | None = None
    ) -> Self:
        """From PyG's directed edges [2, E] and their types [E]. With `num_targets`, they lead to other nodes."""
        graph = cls.__new__(cls)
        graph.typed = TypedGraph(edge_index, edge_type, num_nodes, num_types, num_targets=num_targets)
        node = graph.typed.row_node.numpy()
        graph.deliver = EdgeGraph(np.array([np.arange(len(node)), node]), len(node), graph.typed.num_targets)
        graph.only = None
        return graph

    @classmethod
    @native.on_host
    def narrowing(cls, types: Sequence[Links], num_nodes: int, read: Index, layers: int) -> list[Self]:
        """A graph for each of several layers, after which only the nodes in `read` matter, in rising order.

        Each layer updates only the nodes that the next one needs: its own, and their neighbours.
        """
        if layers <= 1:
            return [cls(types, num_nodes, only=read)] if layers else []
        needed = np.zeros(num_nodes, bool)
        needed[read] = True
        needed[np.concatenate([links.neighbours(needed) for links in types])] = True
        place, before = np.where(needed, needed.cumsum() - 1, -1), np.flatnonzero(needed)
        last = cls([links.among(place) for links in types], len(before), only=place[read])
        return [*cls.narrowing(types, num_nodes, before, layers - 1), last]

    def updated(self, x: Tensor) -> Tensor:
        """[nodes, d] -> [updated nodes, d]."""
        return x if self.only is None else x.index_select(0, self.only)

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        """This graph on `device`. With `non_blocking`, the host does not wait for a copy to a GPU."""
        moved = copy.copy(self)
        moved.typed, moved.deliver = self.typed.to(device, non_blocking), self.deliver.to(device, non_blocking)
        if self.only is not None:
            (moved.only,) = native.transfer([self.only], device, non_blocking)
        return moved


def _members_have_one_neighbour(stars: Index, num_nodes: int) -> bool:
    return bool(np.bincount(stars.ravel(), minlength=num_nodes)[stars[0]].max() == 1)


def _join(parts: list[tuple[Index, int]]) -> tuple[Index, Index]:
    """The indices side by side [2, E], and the type of each [E]."""
    indices, kinds = zip(*parts, strict=True)
    return np.concatenate(indices, 1), np.array(kinds).repeat([index.shape[1] for index in indices])
