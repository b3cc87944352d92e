"""Relational graph convolutions."""

from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from docgraph.ops import EdgeGraph, TypedGraph, aggregate, edge_sum, gated_update

Index = NDArray[np.int64]
_NONE = np.zeros((2, 0), np.int64)


@dataclass(frozen=True)
class Links:
    """The undirected edges of one type."""

    edges: Index = field(default_factory=lambda: _NONE)  # [2, E] each edge once
    members: Index = field(default_factory=lambda: _NONE)  # [2, E] (member, hub); a member has one hub
    groups: Index = field(default_factory=lambda: _NONE)  # [2, E] (node, group): complete subgraphs...
    excluded: Index = field(default_factory=lambda: _NONE)  # [2, E] ...less these edges


class RelationalGraph:
    """A graph laid out so that a layer multiplies as few rows as it can.

    All members of a hub (a sentence's words, an entity's mentions) get the same message from it. So the hub has
    one row for them all, under a further type that shares the matrix, and `deliver` copies the product to each.
    """

    graph: TypedGraph
    matrices: tuple[int, ...]  # for each type of `graph`, the edge type whose weights it uses
    matrix_index: Tensor  # the same, on the device
    deliver: EdgeGraph  # rows -> the nodes that are updated
    only: Tensor | None  # those nodes, unless all are

    def __init__(self, types: list[Links], num_nodes: int, only: Index | None = None) -> None:
        nodes = num_nodes
        updated = np.arange(nodes) if only is None else only
        place = np.full(nodes, -1)
        place[updated] = np.arange(len(updated))
        matrices = list(range(len(types)))
        edges = [np.hstack([links.edges, links.edges[::-1], links.members]) for links in types]
        edges = [part.compress(place[part[1]] >= 0, axis=1) for part in edges]
        excluded = [np.hstack([links.excluded, links.excluded[::-1]]) for links in types]
        shared = [number for number, links in enumerate(types) if links.members.size]
        edges += [np.tile(np.unique(types[number].members[1]), (2, 1)) for number in shared]
        group_type: list[int] = []
        node, group = [], []
        for number, links in enumerate(types):
            node.append(links.groups[0])
            group.append(links.groups[1] + len(group_type))
            group_type += [number] * (links.groups[1].max(initial=-1) + 1)
        graph = TypedGraph(
            np.hstack(edges),
            _types(edges),
            nodes,
            len(edges),
            group_index=np.stack([np.hstack(node), np.hstack(group)]),
            group_type=np.array(group_type, np.int64),
            excluded_index=np.hstack(excluded),
            excluded_type=_types(excluded),
        )
        row_node, ends = graph.row_node.numpy(), np.cumsum(graph.rows_per_type)[len(types) - 1 :]
        rows, receivers = [np.arange(ends[0])], [row_node[: ends[0]]]
        for number, start, end in zip(shared, ends[:-1], ends[1:], strict=True):
            member, hub = types[number].members
            rows.append(start + np.searchsorted(row_node[start:end], hub))
            receivers.append(member)
        row, receiver = np.hstack(rows), place[np.hstack(receivers)]
        deliver = EdgeGraph(np.stack([row, receiver])[:, receiver >= 0], len(row_node), len(updated))
        matrices += shared
        chosen = None if only is None else torch.from_numpy(only)
        self.graph, self.matrices, self.matrix_index = graph, tuple(matrices), torch.tensor(matrices)
        self.deliver, self.only = deliver, chosen

    def updated(self, h: Tensor) -> Tensor:
        """[nodes, d] -> [updated nodes, d]."""
        return h if self.only is None else h.index_select(0, self.only)


def _types(edges: list[Index]) -> Index:
    return np.repeat(np.arange(len(edges)), [part.shape[1] for part in edges])


class WRGCNConv(nn.Module):
    """One weighted, gated relational graph convolution (eq. 2-4)."""

    def __init__(self, width: int, types: int, weighted: bool = True) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(types), requires_grad=weighted)
        self.matrices = nn.Parameter(torch.empty(types, width, width).uniform_(-(width**-0.5), width**-0.5))
        self.own = nn.Linear(width, width, bias=False)
        self.gate_update, self.gate_state = nn.Linear(width, width), nn.Linear(width, width, bias=False)

    def update(self, h: Tensor, tier: RelationalGraph) -> Tensor:
        """Eq. 2 without its activation: [nodes, d] -> [updated nodes, d]."""
        rows = aggregate(h, tier.graph, self.alpha.index_select(0, tier.matrix_index))  # [rows, d], type by type
        matrices = self.matrices.unbind()
        messages = [
            part @ matrices[t] for part, t in zip(rows.split(tier.graph.rows_per_type), tier.matrices, strict=True)
        ]
        return torch.addmm(edge_sum(torch.cat(messages), tier.deliver), tier.updated(h), self.own.weight.T)

    def forward(self, h: Tensor, tier: RelationalGraph) -> Tensor:
        u, h = self.update(h, tier), tier.updated(h)
        gate = torch.addmm(self.gate_update(u), h, self.gate_state.weight.T)  # eq. 3, before the sigmoid
        return gated_update(gate, u, h)  # eq. 4
