"""GCGCN's entity graph (section 3).

A span is a sentence or, by the pronoun rule, two. A context is a span as one entity sees it (eq. 2-3), and a slot is
one span of one directed edge (eq. 4-5).
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from docgraph.graphs.indexing import BUCKETS, Index, Tensors, bucket, join, link, ranges, starts
from docgraph.graphs.layout import Layout
from docgraph.ops import EdgeGraph, SlotGraph
from docgraph.recipes import Recipe

PRONOUNS = frozenset(["he", "she", "it", "they", "his", "her", "its", "their", "him", "them", "this", "these"])


@dataclass(frozen=True)
class GCGCNGraph(Tensors):
    entity_type: Tensor  # [N]
    word_distance: EdgeGraph  # words -> distance buckets, with an edge for each word of each context
    word_context: EdgeGraph  # the same edges, words -> contexts
    slot_contexts: Tensor  # [2, slots] the source's and the target's
    slots: SlotGraph
    sparse: EdgeGraph  # entities -> entities that share a span
    incoming: EdgeGraph  # those edges -> their targets
    complete: EdgeGraph  # entities -> all entities of their document
    sparse_in_complete: Tensor  # [E]

    @classmethod
    def of(cls, layout: Layout, recipe: Recipe) -> "GCGCNGraph":
        words, sentences, entities = len(layout.tokens), len(layout.sentence_start), len(layout.entities)
        extended = _extended(layout) if "extend" not in recipe.without else np.zeros(0, np.int64)
        span_start = np.append(layout.sentence_start, layout.sentence_start[extended - 1])
        span_end = np.append(layout.sentence_end, layout.sentence_end[extended])
        order = np.argsort(layout.mention_start, kind="stable")
        span, mention = ranges(*np.searchsorted(layout.mention_start[order], [span_start, span_end]))
        mention = order[mention]
        keys, context = np.unique(span * entities + layout.mention_entity[mention], return_inverse=True)
        context_span, context_entity = np.divmod(keys, max(entities, 1))

        source, target = join(context_span, context_span)
        cell = layout.cell(context_entity[target], context_entity[source])
        plain = context_span[source] < sentences
        together = np.zeros(len(layout.cell_head), bool)
        together[cell[plain]] = True
        keep = (source != target) & (plain | ~together[cell])
        edge_cell, slot_edge = np.unique(cell[keep], return_inverse=True)
        edges = np.stack([layout.cell_tail[edge_cell], layout.cell_head[edge_cell]])

        start, end = span_start[context_span], span_end[context_span]
        word_context, word = ranges(start, end)
        distance = _nearest(layout, mention, context, start, end)
        return cls(
            torch.from_numpy(layout.entity_type),
            link(word, bucket(distance), words, BUCKETS),
            link(word, word_context, words, len(keys)),
            torch.from_numpy(np.stack([source[keep], target[keep]])),
            SlotGraph(edges, slot_edge, entities),
            EdgeGraph(edges, entities, entities),
            link(np.arange(len(edge_cell)), edges[1], len(edge_cell), entities),
            link(layout.cell_tail, layout.cell_head, entities, entities),
            torch.from_numpy(edge_cell),
        )


def _extended(layout: Layout) -> Index:
    """The sentences that hold a pronoun and follow another: each, with the one before, makes one more span."""
    pronouns = [place for place, token in enumerate(layout.tokens) if token.lower() in PRONOUNS]
    sentences = np.unique(layout.word_sentence[pronouns])
    return sentences[layout.sentence_start[sentences] > layout.offsets[layout.sentence_document[sentences]]]


def _nearest(layout: Layout, mention: Index, context: Index, start: Index, end: Index) -> Index:
    """For each word of each context, its signed distance from the nearest mention there; on a tie, the one before."""
    which, word = ranges(start[context], end[context])
    mention, context = mention[which], context[which]
    distance = word - np.clip(word, layout.mention_start[mention], layout.mention_end[mention] - 1)
    rank = np.full((end - start).sum(), np.iinfo(np.int64).max)
    np.minimum.at(rank, (starts(end - start) - start)[context] + word, 2 * np.abs(distance) + (distance < 0))
    return np.where(rank % 2, -(rank // 2), rank // 2)
