"""Relational graph convolutions. Each is called as in PyG, `(x, edge_index, edge_type)`, or as `(x, graph)`."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from docgraph.nn.basic import Linear, uniform
from docgraph.nn.relational_graph import RelationalGraph
from docgraph.ops import aggregate, dense, edge_sum, gated_update, native, typed_linear


class WRGCNConv(nn.Module):
    """DHG's weighted, gated relational graph convolution (its eq. 2-4): [nodes, width] -> [updated nodes, width]."""

    def __init__(self, width: int, types: int, weighted: bool = True) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(types), requires_grad=weighted)
        self.matrices = uniform(types, width, width, inputs=width)
        self.own = Linear(width, width, bias=False)
        self.gate_update, self.gate_state = Linear(width, width), Linear(width, width, bias=False)

    def forward(self, h: Tensor, edge_index: Tensor | RelationalGraph, edge_type: Tensor | None = None) -> Tensor:
        graph = _graph(edge_index, edge_type, h, h, self.alpha.shape[0])
        x = native.autocast(h)  # once, for all the products; the state that passes through the gate stays as it is
        means = aggregate(x, graph.typed, self.alpha)  # [rows, d], one for each node and type with neighbours
        messages = edge_sum(typed_linear(means, graph.typed, self.matrices), graph.deliver)  # [updated nodes, d]
        state = graph.updated(h)
        x = state if x is h else graph.updated(x)
        u = dense.linear(x, self.own.weight, messages)  # eq. 2, before the tanh
        gate = dense.linear(x, self.gate_state.weight, self.gate_update(u))  # eq. 3, before the sigmoid
        return gated_update(gate, u, state)  # eq. 4


class RGCNConv(nn.Module):
    """R-GCN (Schlichtkrull et al., 2018), with the arguments, parameters and values of PyG's `RGCNConv`.

    out[v] = x[v] @ root + bias + the sum over types r of (the mean of x[u] over v's neighbours u of type r) @ weight[r]

    `aggr` is "mean" or "sum". `is_sorted` changes nothing. In a bipartite graph, `x` is the pair (sources, targets).
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        num_relations: int,
        num_bases: int | None = None,
        num_blocks: int | None = None,
        aggr: str = "mean",
        root_weight: bool = True,
        is_sorted: bool = False,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        source, target = (in_channels, in_channels) if isinstance(in_channels, int) else in_channels
        if unsupported := [f"{k}={v!r}" for k, v in kwargs.items() if (k, v) != ("flow", "source_to_target")]:
            raise ValueError(f"RGCNConv does not support {', '.join(unsupported)}; PyG's own layer may")
        if aggr not in ("mean", "sum", "add"):
            raise ValueError(f"RGCNConv does not support aggr={aggr!r}; choose 'mean' or 'sum'")
        if min(source, target) < 0:
            raise ValueError(f"RGCNConv does not support in_channels={in_channels}; give the width of the input")
        if num_bases is not None and num_blocks is not None:
            raise ValueError("give num_bases or num_blocks, not both")
        if num_blocks is not None and (num_blocks < 1 or source % num_blocks or out_channels % num_blocks):
            raise ValueError(f"num_blocks={num_blocks} must divide both {source} and {out_channels} channels")
        self.in_channels, self.out_channels, self.num_relations = in_channels, out_channels, num_relations
        self.num_bases, self.num_blocks, self.aggr, self.is_sorted = num_bases, num_blocks, aggr, is_sorted
        self._widths = source, target
        shape = (num_blocks, source // num_blocks, out_channels // num_blocks) if num_blocks else (source, out_channels)
        self.weight = nn.Parameter(torch.empty(num_relations if num_bases is None else num_bases, *shape))
        self.comp = None if num_bases is None else nn.Parameter(torch.empty(num_relations, num_bases))
        self.root = nn.Parameter(torch.empty(target, out_channels)) if root_weight else None
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for matrices in (self.weight, self.comp, self.root):
            if matrices is not None:
                bound = math.sqrt(6 / sum(matrices.shape[-2:]))  # Glorot's, for each matrix
                nn.init.uniform_(matrices, -bound, bound)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(
        self, x: Tensor | tuple[Tensor, Tensor], edge_index: Tensor | RelationalGraph, edge_type: Tensor | None = None
    ) -> Tensor:
        source, target = x if isinstance(x, tuple) else (x, x)
        if not all([isinstance(part, Tensor) and part.is_floating_point() for part in (source, target)]):
            raise TypeError(
                "RGCNConv needs floating-point features; for nodes with none, pass an nn.Embedding's weight"
            )
        if source.shape[1:] != self._widths[:1]:
            raise ValueError(f"x must have shape [nodes, {self._widths[0]}], not {list(source.shape)}")
        graph = _graph(edge_index, edge_type, source, target, self.num_relations)
        weight = self.weight if self.comp is None else torch.tensordot(self.comp, self.weight, 1)
        rows = aggregate(source, graph.typed, reduce="mean" if self.aggr == "mean" else "sum")
        out = edge_sum(typed_linear(rows, graph.typed, weight), graph.deliver)
        if self.root is not None:
            out = dense.linear(graph.updated(target), self.root.T, out)
        out = out.to(torch.promote_types(source.dtype, self.weight.dtype))  # under autocast too, as in PyG
        return out if self.bias is None else out + self.bias

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, num_relations={self.num_relations}"


def _graph(edges: Any, edge_type: Tensor | None, source: Tensor, target: Tensor, types: int) -> RelationalGraph:
    """The prebuilt graph that a layer was given, or one of PyG's edges."""
    if not isinstance(edges, RelationalGraph):
        if edge_type is None or not isinstance(edges, Tensor) or edges.layout != torch.strided:
            raise TypeError("expected edge_index [2, E] and edge_type [E] as dense tensors, or a RelationalGraph")
        graph = RelationalGraph.from_edges(edges, edge_type, source.shape[0], types, target.shape[0])
        return graph if source.is_cpu else graph.to(source.device, non_blocking=True)
    if edge_type is not None:
        raise TypeError("a RelationalGraph holds its edges' types: leave out edge_type")
    if edges.typed.num_types != types:
        raise ValueError(f"the layer has {types} types of edge, and the graph {edges.typed.num_types}")
    if edges.only is None and edges.deliver.num_targets != target.shape[0]:
        raise ValueError(f"x has {target.shape[0]} nodes, and the graph {edges.deliver.num_targets}")
    return edges
