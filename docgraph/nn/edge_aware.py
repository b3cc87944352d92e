"""Convolutions whose edges carry vectors (GCGCN eq. 4-5 and 7-8). E edges, H heads, K sublayers of width c = d / K."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from docgraph.nn.basic import Linear, prebuilt, uniform
from docgraph.ops import EdgeGraph, SlotGraph, dense, edge_score, edge_softmax, edge_sum, gated_pool, native


class EdgeGate(nn.Module):
    """A vector for each edge (u, v), from any number of slots s on it:

        gate[s, n] = sigmoid(w . tanh(W_k slot[s] + W_q x[n])),  n = u, v
        edge = W [mean of gate[s, u] slot[s]; mean of gate[s, v] slot[s]]

    Without `gated`, a softmax over the edge's slots takes the place of the sigmoid and the mean.
    """

    def __init__(self, width: int, gated: bool = True) -> None:
        super().__init__()
        self.gated = gated
        self.key, self.query = Linear(width, width), Linear(width, width, bias=False)
        self.vector = uniform(width, inputs=width)
        self.output = Linear(2 * width, width)

    def forward(
        self, x: Tensor, edge_index: Tensor | SlotGraph, slots: Tensor, slot_edge: Tensor | None = None
    ) -> Tensor:
        """x [N, d], slots [S, d] and the edge [S] of each -> [E, d]."""
        graph = prebuilt(SlotGraph, x, edge_index, slot_edge, len(x))
        keys, queries = self.key(slots), self.query(x)
        if self.gated:
            pooled = gated_pool(slots, keys, queries, self.vector, graph)  # [E, 2, d]
        else:
            scores = edge_score(keys, queries, self.vector, graph.ends).view(-1, 2)
            pooled = edge_sum(slots, graph.pool, edge_softmax(scores, graph.pool))
        return self.output(pooled.flatten(1))


class FeatureGraph:
    """Edges [2, E], of which all carry a vector, or those numbered in `featured`; any other's is zero."""

    def __init__(self, edge_index: Tensor | ArrayLike, num_nodes: int, featured: ArrayLike | None = None) -> None:
        edges = native.indices(edge_index, "edge_index", (2, None), num_nodes)
        numbers = None if featured is None else native.indices(featured, "featured", (None,), edges.shape[1])
        targets = edges[1] if numbers is None else edges[1, numbers]
        self.edges = EdgeGraph(edges, num_nodes, num_nodes)
        self.incoming = EdgeGraph(np.stack([np.arange(len(targets)), targets]), len(targets), num_nodes)
        self.featured = None if numbers is None else torch.from_numpy(numbers)


class DenseConv(nn.Module):
    """K graph convolutions for each head, each of which reads the input and (if `dense`) all sublayers before it:

    h_k[v] = relu(sum over u -> v of weight[u, v] * (W_k [x; h_1; ...; h_k-1][u] + E_k edge[u, v] + b_k))
    out = W [[h_1; ...; h_K] + x, for each head]
    """

    def __init__(self, width: int, heads: int = 1, sublayers: int = 4, edges: bool = True, dense: bool = True) -> None:
        super().__init__()
        if width % sublayers:
            raise ValueError(f"width is {width}, and must be a multiple of the {sublayers} sublayers")
        c = width // sublayers
        self.heads, self.dense = heads, dense
        self.node = nn.ParameterList(
            uniform(heads, inputs, c, inputs=inputs)
            for inputs in (width + k * c if dense or k == 0 else c for k in range(sublayers))
        )
        self.edge = uniform(heads, width, width, inputs=width) if edges else None  # the K matrices side by side
        self.bias = nn.Parameter(torch.zeros(sublayers, heads, 1, c))
        self.output = Linear(heads * width, width)

    def forward(
        self, x: Tensor, edge_index: Tensor | FeatureGraph, edge_weight: Tensor, edge_attr: Tensor | None = None
    ) -> Tensor:
        """x [N, d], edge_weight [E, H] and edge_attr [E, d] -> [N, d]."""
        if (edge_attr is None) != (self.edge is None):
            raise ValueError("pass edge_attr to a DenseConv made with edges=True, and to no other")
        graph = prebuilt(FeatureGraph, x, edge_index, len(x))
        from_edges: tuple[Tensor, ...] = ()
        if edge_attr is not None and self.edge is not None:  # E_k is linear, so it may follow the sum
            weight = edge_weight if graph.featured is None else edge_weight.index_select(0, graph.featured)
            incoming = edge_sum(edge_attr, graph.incoming, weight)  # [N, H, d]
            from_edges = dense.batched(incoming.transpose(0, 1), self.edge).transpose(0, 1).chunk(len(self.node), 2)
        inputs = x.expand(self.heads, -1, -1)  # [H, N, d + k c]
        outputs: list[Tensor] = []
        for k, (matrix, bias) in enumerate(zip(self.node, self.bias, strict=True)):
            if outputs:
                latest = outputs[-1].transpose(0, 1)
                inputs = torch.cat([inputs, latest], 2) if self.dense else latest
            summed = edge_sum(dense.batched(inputs, matrix, bias).transpose(0, 1), graph.edges, edge_weight)
            outputs.append(torch.relu(summed + from_edges[k] if from_edges else summed))  # [N, H, c]
        return self.output((torch.cat(outputs, 2) + x[:, None]).flatten(1))
