"""The context head: an opt-in addition to either model's score, in neither paper."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from docgraph.models.batch import BUCKETS, Layout, bucket, link, ranges
from docgraph.nn import Dropout, Linear
from docgraph.ops import EdgeGraph, edge_softmax, edge_sum

WIDTH = 128
ENTITY_FEATURES = 6


class Meetings(NamedTuple):
    """K meetings: a mention of a pair's head and one of its tail, in the same sentence or in adjacent ones."""

    prefixes: EdgeGraph  # words -> for each mention, its sentence's words before it, those up to its end, and all
    between: EdgeGraph  # three of those -> the words from the one mention to the other, both included...
    shares: Tensor  # [3K, 1] ...with these weights, for their mean
    mentions: Tensor  # [2, K] the head's and the tail's
    distance: Tensor  # [K] the bucket in words, for a tail in the sentence before, the same, or the next
    pairs: Tensor  # [2, P] the head and the tail
    to_pair: EdgeGraph  # meetings -> pairs
    to_head: EdgeGraph  # pairs -> entities
    to_tail: EdgeGraph
    entity_features: Tensor  # [N, ENTITY_FEATURES]
    pair_features: Tensor  # [P, 2 + given] its meetings within and across sentences, then what the caller gave


def meetings(layout: Layout, given: Tensor) -> Meetings:
    entity, start, end = layout.mention_entity, layout.mention_start, layout.mention_end
    mentions, pairs, entities = len(entity), len(layout.pair_cell), len(layout.entities)
    place = layout.mention_sentence + layout.entity_document[entity]  # with a gap between documents
    order = np.argsort(place, kind="stable")
    head, tail = ranges(np.searchsorted(place[order], place - 1), np.searchsorted(place[order], place + 2))
    pair = layout.pair(entity[head], entity[order[tail]])
    head, tail, pair = head[pair >= 0], order[tail][pair >= 0], pair[pair >= 0]
    step, number = place[tail] - place[head], np.arange(len(pair))
    counts = np.stack([np.bincount(pair[near], minlength=pairs) for near in (step == 0, step != 0)], axis=1)

    opening, closing = layout.sentence_start[layout.mention_sentence], layout.sentence_end[layout.mention_sentence]
    prefix, word = ranges(np.tile(opening, 3), np.hstack([start, end, closing]))
    first, last = np.where(start[head] < start[tail], head, tail), np.where(end[head] > end[tail], head, tail)
    signs = np.stack([np.full(len(pair), -1), np.ones_like(pair), step != 0])
    return Meetings(
        link(word, prefix, len(layout.tokens), 3 * mentions),
        link(np.hstack([first, mentions + last, 2 * mentions + first]), np.tile(number, 3), 3 * mentions, len(pair)),
        torch.from_numpy((signs / (end[last] - start[first])).astype(np.float32).reshape(-1, 1)),
        torch.from_numpy(np.stack([head, tail])),
        torch.from_numpy((step + 1) * BUCKETS + bucket(start[head] - start[tail])),
        torch.from_numpy(np.stack([layout.pair_head, layout.pair_tail])),
        link(number, pair, len(pair), pairs),
        link(np.arange(pairs), layout.pair_head, pairs, entities),
        link(np.arange(pairs), layout.pair_tail, pairs, entities),
        _entity_features(layout),
        torch.cat([torch.from_numpy(np.log1p(counts).astype(np.float32)), given], 1),
    )


def _entity_features(layout: Layout) -> Tensor:
    """How prominent each entity is, alone and among its rivals: those of its type in its document."""
    mentions, document = layout.entity_mentions, layout.entity_document
    _, rivals = np.unique(layout.entity_type * len(layout.documents) + document, return_inverse=True)
    most = np.zeros(len(mentions), np.int64)
    np.maximum.at(most, rivals, mentions)
    first, last = layout.first_mention, layout.first_mention + mentions - 1
    features = [
        np.log(mentions),
        mentions / most[rivals],
        np.log(np.bincount(rivals)[rivals]),
        layout.sentence_start[layout.mention_sentence[first]] == layout.offsets[document],  # in the title
        (layout.mention_start[first] - layout.offsets[document]) / layout.lengths[document],
        (layout.mention_end[last] - layout.offsets[document]) / layout.lengths[document],
    ]
    return torch.from_numpy(np.stack(features, axis=1).astype(np.float32))


class ContextScore(nn.Module):
    """The papers score a pair from one vector per entity. This adds what is particular to the pair:
    the places where its mentions meet, how prominent its entities are, and the other pairs that they are in.
    """

    def __init__(self, width: int, entity_width: int, given: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.span = Linear(width, WIDTH)
        self.mention = Linear(width, 2 * WIDTH)
        self.distances = nn.Parameter(0.1 * torch.randn(3 * BUCKETS, WIDTH))
        self.meeting = Linear(WIDTH, WIDTH)
        self.entity = Linear(entity_width + ENTITY_FEATURES, 2 * WIDTH)
        self.counts = Linear(2 + given, WIDTH)
        self.pools = nn.ModuleList(Linear(WIDTH, 1, bias=False) for _ in range(3))
        self.rivals = Linear(2 * WIDTH, 2 * WIDTH)
        self.pair = Linear(WIDTH, WIDTH)
        self.output = Linear(WIDTH, outputs, bias=False)
        self.dropout = Dropout(dropout)

    def forward(self, words: Tensor, mentions: Tensor, entities: Tensor, meetings: Meetings) -> Tensor:
        pair = _gather(self.entity(torch.cat([entities, meetings.entity_features], 1)), *meetings.pairs)  # [P, WIDTH]
        pair += self.counts(meetings.pair_features.to(self.counts.weight.dtype))
        pair += self.meeting(self._pool(0, self._meet(words, mentions, meetings), meetings.to_pair))
        pair = pair.relu_()
        rivals = torch.cat([self._pool(1, pair, meetings.to_head), self._pool(2, pair, meetings.to_tail)], 1)
        pair = self.pair(self.dropout(pair))
        pair += _gather(self.rivals(rivals), *meetings.pairs)
        return self.output(self.dropout(pair.relu_()))  # [P, R]

    def _meet(self, words: Tensor, mentions: Tensor, meetings: Meetings) -> Tensor:
        """[K, WIDTH] from the two mentions, the mean of the words from one to the other, and how far apart they are."""
        spans = self.span(words).relu().to(self.span.weight.dtype)  # a difference of sums needs more than bfloat16
        between = edge_sum(edge_sum(spans, meetings.prefixes), meetings.between, meetings.shares).squeeze(1)
        meeting = between + _gather(self.mention(mentions), *meetings.mentions)
        meeting += self.distances.index_select(0, meetings.distance)
        return self.dropout(meeting.relu_())

    def _pool(self, number: int, x: Tensor, graph: EdgeGraph) -> Tensor:
        return edge_sum(x, graph, edge_softmax(self.pools[number](x), graph)).squeeze(1)


def _gather(both: Tensor, head: Tensor, tail: Tensor) -> Tensor:
    """A linear map of [head; tail], from its two halves applied to each row beforehand."""
    as_head, as_tail = both.chunk(2, 1)
    return as_head.index_select(0, head).add_(as_tail.index_select(0, tail))
