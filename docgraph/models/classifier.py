"""The pair classifier of both models."""

import torch
from torch import Tensor, nn

from docgraph.graphs.indexing import BUCKETS
from docgraph.graphs.pairs import Pairs
from docgraph.models.encoders import TAG_WIDTH, tag_table


class PairClassifier(nn.Module):
    """[head; d_ht] W_r [tail; d_th] + b_r (DHG eq. 8-9), and with `linear` a linear term too (GCGCN eq. 11-13).

    The form splits into entity and distance parts, so each entity is projected once, and no pair ever is.
    """

    def __init__(self, width: int, relations: int, linear: bool) -> None:
        super().__init__()
        full = width + TAG_WIDTH
        self.distances = tag_table(BUCKETS)
        # W_r's four blocks, as [head side, R, tail side]: e for entity and d for distance.
        self.ee, self.ed, self.de, self.dd = (
            nn.Parameter(torch.randn(rows, relations, columns) / full)
            for rows in (width, TAG_WIDTH)
            for columns in (width, TAG_WIDTH)
        )
        self.linear = nn.Parameter(torch.randn(2, full, relations) / full) if linear else None
        self.bias = nn.Parameter(torch.zeros(relations))

    def forward(self, entities: Tensor, pairs: Pairs) -> Tensor:
        forth, back = self.distances, self.distances.flip(0)  # [BUCKETS, t]: d_ht, and the d_th that goes with it
        projected = torch.tensordot(entities, self.ee, 1)  # [N, R, d]
        cells = [  # each document's [n * n, R]
            (heads @ tails.T).transpose(1, 2).flatten(0, 1)
            for heads, tails in zip(projected.split(pairs.sizes), entities.split(pairs.sizes), strict=True)
        ]
        scores = torch.cat(cells).index_select(0, pairs.cell)  # [P, R]
        del cells

        by_head = (torch.tensordot(entities, self.ed, 1) @ back.T).transpose(1, 2)  # [N, BUCKETS, R]
        forth_de = torch.tensordot(forth, self.de, 1)  # [BUCKETS, R, d]
        by_tail = (entities @ forth_de.flatten(0, 1).T).unflatten(1, forth_de.shape[:2])  # [N, BUCKETS, R]
        by_distance = (torch.tensordot(forth, self.dd, 1) * back[:, None]).sum(2) + self.bias  # [BUCKETS, R]
        if self.linear is not None:
            of_entity, of_distance = self.linear.split([entities.shape[1], TAG_WIDTH], 1)
            as_head, as_tail = (entities @ of_entity)[:, :, None]
            by_head, by_tail = by_head + as_head, by_tail + as_tail
            by_distance = by_distance + forth @ of_distance[0] + back @ of_distance[1]
        scores = scores + (by_head + by_distance).flatten(0, 1).index_select(0, pairs.head * BUCKETS + pairs.distance)
        return scores + by_tail.flatten(0, 1).index_select(0, pairs.tail * BUCKETS + pairs.distance)
