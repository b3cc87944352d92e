"""The candidate pairs, for the classifier and the context head."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from docgraph.graphs.indexing import Tensors, bucket, link, ranges
from docgraph.graphs.layout import Layout
from docgraph.ops import EdgeGraph

ENTITY_FEATURES = 6


@dataclass(frozen=True)
class Pairs(Tensors):
    sizes: tuple[int, ...]  # [B] entities in each document
    head: Tensor  # [P]
    tail: Tensor  # [P]
    cell: Tensor  # [P] place among all ordered pairs
    distance: Tensor  # [P] bucket of the head's first mention less the tail's

    @classmethod
    def of(cls, layout: Layout) -> "Pairs":
        first = layout.mention_start[layout.first_mention]
        head, tail = layout.pair_head, layout.pair_tail
        arrays = head, tail, layout.pair_cell, bucket(first[head] - first[tail])
        return cls(tuple(layout.sizes.tolist()), *map(torch.from_numpy, arrays))


@dataclass(frozen=True)
class Meetings(Tensors):
    """K meetings: a mention of a pair's head and one of its tail, in the same sentence or in adjacent ones."""

    mentions: Tensor  # [2, K] the head's and the tail's
    span: Tensor  # [2, K] the words from the one to the other, both included
    distance: Tensor  # [K] bucket in words
    step: Tensor  # [K] 0, 1 or 2: the tail's sentence is the one before, the same, or the next
    to_pair: EdgeGraph  # meetings -> pairs
    to_head: EdgeGraph  # pairs -> entities
    to_tail: EdgeGraph
    entity_features: Tensor  # [N, ENTITY_FEATURES]
    pair_features: Tensor  # [P, 2]

    @classmethod
    def of(cls, layout: Layout) -> "Meetings":
        entity, start, end = layout.mention_entity, layout.mention_start, layout.mention_end
        pairs, entities = len(layout.pair_cell), len(layout.entities)
        # A gap between documents keeps one's last sentence away from the next one's first.
        place = layout.mention_sentence + layout.entity_document[entity]
        order = np.argsort(place, kind="stable")
        head, tail = ranges(np.searchsorted(place[order], place - 1), np.searchsorted(place[order], place + 2))
        tail = order[tail]
        pair = layout.pair(entity[head], entity[tail])
        head, tail, pair = head[pair >= 0], tail[pair >= 0], pair[pair >= 0]
        step = place[tail] - place[head] + 1
        span = np.stack([np.minimum(start[head], start[tail]), np.maximum(end[head], end[tail])])
        counts = np.stack([np.bincount(pair[near], minlength=pairs) for near in (step == 1, step != 1)], axis=1)
        return cls(
            torch.from_numpy(np.stack([head, tail])),
            torch.from_numpy(span),
            torch.from_numpy(bucket(start[head] - start[tail])),
            torch.from_numpy(step),
            link(np.arange(len(pair)), pair, len(pair), pairs),
            link(np.arange(pairs), layout.pair_head, pairs, entities),
            link(np.arange(pairs), layout.pair_tail, pairs, entities),
            _entity_features(layout),
            torch.from_numpy(np.log1p(counts).astype(np.float32)),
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
