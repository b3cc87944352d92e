"""The context head: an opt-in addition to either model's score, in neither paper."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from docgraph.graphs.indexing import BUCKETS
from docgraph.graphs.pairs import ENTITY_FEATURES, Meetings
from docgraph.models.dropout import Dropout
from docgraph.ops import EdgeGraph, edge_softmax, edge_sum

WIDTH = 128


class ContextHead(nn.Module):
    """The papers score a pair from one vector per entity. This adds what is particular to the pair:
    the places where its mentions meet, how prominent its entities are, and the other pairs that they are in.
    """

    def __init__(self, width: int, entity_width: int, relations: int, dropout: float) -> None:
        super().__init__()
        self.span = nn.Linear(width, WIDTH)
        self.mention = nn.Linear(width, 2 * WIDTH)
        self.distances = nn.Parameter(0.1 * torch.randn(3 * BUCKETS, WIDTH))
        self.meeting = nn.Linear(WIDTH, WIDTH)
        self.entity = nn.Linear(entity_width + ENTITY_FEATURES, 2 * WIDTH)
        self.counts = nn.Linear(2, WIDTH)
        self.pools = nn.ModuleList(nn.Linear(WIDTH, 1, bias=False) for _ in range(3))
        self.rivals = nn.Linear(2 * WIDTH, 2 * WIDTH)
        self.pair = nn.Linear(WIDTH, WIDTH)
        self.output = nn.Linear(WIDTH, relations, bias=False)
        self.dropout = Dropout(dropout)

    def forward(self, words: Tensor, mentions: Tensor, entities: Tensor, meetings: Meetings) -> Tensor:
        ends = meetings.to_head.target, meetings.to_tail.target
        pair = _gather(self.entity(torch.cat([entities, meetings.entity_features], 1)), *ends)  # [P, WIDTH]
        pair += self.counts(meetings.pair_features.to(self.counts.weight.dtype))
        pair += self.meeting(self._pool(0, self._meet(words, mentions, meetings), meetings.to_pair))
        pair = pair.relu_()
        rivals = torch.cat([self._pool(1, pair, meetings.to_head), self._pool(2, pair, meetings.to_tail)], 1)
        pair = self.pair(self.dropout(pair))
        pair += _gather(self.rivals(rivals), *ends)
        return self.output(self.dropout(pair.relu_()))  # [P, R]

    def _meet(self, words: Tensor, mentions: Tensor, meetings: Meetings) -> Tensor:
        """[K, WIDTH] from the two mentions, the mean of the words from one to the other, and how far apart they are."""
        start, end = meetings.span
        spans = self.span(words).relu()
        sums = F.pad(spans.double().cumsum(0), (0, 0, 1, 0))  # float64, or earlier documents would round this one
        meeting = sums.index_select(0, end).sub_(sums.index_select(0, start)).to(spans.dtype) / (end - start)[:, None]
        meeting += _gather(self.mention(mentions), *meetings.mentions)
        meeting += self.distances.index_select(0, meetings.step * BUCKETS + meetings.distance)
        return self.dropout(meeting.relu_())

    def _pool(self, number: int, x: Tensor, graph: EdgeGraph) -> Tensor:
        return edge_sum(x, graph, edge_softmax(self.pools[number](x), graph)).squeeze(1)


def _gather(both: Tensor, head: Tensor, tail: Tensor) -> Tensor:
    """A linear map of [head; tail], from its two halves applied to each row beforehand."""
    as_head, as_tail = both.chunk(2, 1)
    return as_head.index_select(0, head).add_(as_tail.index_select(0, tail))
