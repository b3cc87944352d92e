"""A bilinear score for pairs of nodes."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from docgraph.nn.basic import prebuilt
from docgraph.ops import EdgeGraph, dense, edge_dot, edge_sum, native


class PairGraph:
    """Pairs [2, P] of (head, tail), and the distance bucket [P] of each."""

    def __init__(self, edge_index: Tensor | ArrayLike, bucket: Tensor | ArrayLike, nodes: int, buckets: int) -> None:
        head, tail = native.indices(edge_index, "edge_index", (2, None), nodes)
        bucket = native.indices(bucket, "edge_bucket", head.shape, buckets)
        self.pairs = EdgeGraph(np.stack([tail, head]), nodes, nodes)
        rows = np.hstack([2 * head * buckets + bucket, (2 * tail + 1) * buckets + bucket])  # of [nodes, 2, buckets]
        self.ends = EdgeGraph(np.stack([rows, np.tile(np.arange(len(head)), 2)]), 2 * nodes * buckets, len(head))


class PairBilinear(nn.Module):
    """[x_head; d] W_r [x_tail; d'] + b_r for each pair and output r, and with `linear` a linear term too.

    d embeds the pair's bucket, and d' the mirrored one. The form splits into node and distance parts, so each node is
    projected once, and no pair ever is.
    """

    def __init__(self, width: int, outputs: int, buckets: int, distance_width: int, linear: bool = False) -> None:
        super().__init__()
        full = width + distance_width
        self.distances = nn.Parameter(0.4 * torch.randn(buckets, distance_width))
        # W_r's four blocks, as [head side, R, tail side]: e for the node and d for the distance.
        self.ee, self.ed, self.de, self.dd = (
            nn.Parameter(torch.randn(rows, outputs, columns) / full)
            for rows in (width, distance_width)
            for columns in (width, distance_width)
        )
        self.linear = nn.Parameter(torch.randn(2, full, outputs) / full) if linear else None
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor, edge_index: Tensor | PairGraph, edge_bucket: Tensor | None = None) -> Tensor:
        """x [N, d] -> [P, R]."""
        (nodes, width), buckets, outputs = x.shape, len(self.distances), len(self.bias)
        graph = prebuilt(PairGraph, x, edge_index, edge_bucket, nodes, buckets)
        projected = dense.linear(x, self.ee.view(width, -1).T).view(nodes, outputs, width)
        scores = edge_dot(x, projected, graph.pairs)  # [P, R]

        forth, back = self.distances, self.distances.flip(0)  # [buckets, t]: d, and the d' that goes with it
        as_head = (self.ed @ back.T).transpose(1, 2)  # [d, buckets, R]
        as_tail = (forth @ self.de.flatten(1)).view(buckets, outputs, width).permute(2, 0, 1)
        alone = ((forth @ self.dd.flatten(1)).view(buckets, outputs, -1) * back[:, None]).sum(2) + self.bias
        maps = torch.stack([as_head, as_tail], 1)  # [d, 2, buckets, R]
        if self.linear is not None:
            of_node, of_distance = self.linear.split([width, forth.shape[1]], 1)
            maps = maps + of_node.transpose(0, 1)[:, :, None]
            alone = alone + torch.cat([forth, back], 1) @ of_distance.flatten(0, 1)
        by_end = dense.linear(x, maps.flatten(1).T, (alone / 2).repeat(2, 1).flatten())  # each end brings half
        return scores + edge_sum(by_end.view(-1, outputs), graph.ends)
