"""GCGCN: Zhou et al., "Global Context-enhanced Graph Convolutional Networks for Document-level Relation
Extraction", COLING 2020.

An encoder reads the words (eq. 1). Two entities that share a sentence get an edge, with a vector made from those
sentences (eq. 2-5). One block convolves over these edges (eq. 6-8), a second over all pairs (eq. 9), and the head
scores each pair (eq. 10-13).

A span is a sentence or, by the pronoun rule, two. A context is a span as one entity sees it, and a slot is one span of
one directed edge. C counts contexts, E edges and H heads.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from docgraph.errors import InputError
from docgraph.models.batch import BUCKETS, Batch, Index, Layout, bucket, join, link, ranges, starts
from docgraph.models.network import Network, tag_table
from docgraph.models.recipe import PLAIN, TAG_WIDTH, Recipe
from docgraph.nn import DenseConv, Dropout, EdgeGate, FeatureGraph, Linear, uniform
from docgraph.ops import EdgeGraph, SlotGraph, edge_dot, edge_score, edge_softmax, edge_sum
from docgraph.schema import Schema

SUBLAYERS = HEADS = 4
PRONOUNS = frozenset(["he", "she", "it", "they", "his", "her", "its", "their", "him", "them", "this", "these"])


@dataclass(frozen=True)
class Settings(Recipe):
    # Table 2 and figure 3; and "augmentation", the BiLSTM's type and coreference inputs, which the paper does not have.
    ABLATIONS = ("edges", "gate", "caggc", "maggc", "extend", "dense", "block1", "block2", "augmentation")
    model: str = "gcgcn"
    width: int = 128

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % HEADS:
            raise InputError(f"width is {self.width}: GCGCN's four heads need a multiple of 4")

    @property
    def reads_parses(self) -> bool:
        return False

    def adapted(self, name: str, corpus: str | None) -> Self:
        recipe = super().adapted(name, corpus)
        return replace(recipe, masking=0.5) if corpus in ("cdr", "gda") and name != "paper" else recipe

    def published(self, corpus: str | None, split: str) -> dict[str, Any] | None:
        if (corpus, split) != ("docred", "dev") or set(self.without) - {"augmentation"}:
            return None
        return {"f1": 53.05, "ign_f1": 51.14} if self.encoder == "lstm" else {"f1": 57.35, "ign_f1": 55.43}


_DEFAULT = Settings(
    epochs=12, batch_size=8, lr=2e-3, warmup=0.03, decay=True, clip=250.0, dropout=0.25, masking=0.0, average=0.99
)
_PAPER = Settings(vector_width=100, batch_size=1, lr=5e-6, encoder_lr=5e-6, weight_decay=1e-4, dropout=0.2, **PLAIN)
RECIPES: dict[str, Recipe] = {
    "default": _DEFAULT,
    "paper": replace(_PAPER, without=("augmentation",), epochs=50, clip=250.0),  # it gives no epochs or clip
    "best": replace(_DEFAULT, context_head=True, vector_width=300, dropout=0.3, masking=0.1),
}


class Graph(NamedTuple):
    entity_type: Tensor  # [N]
    word_distance: EdgeGraph  # words -> distance buckets, with an edge for each word of each context
    word_context: EdgeGraph  # the same edges, words -> contexts
    slot_contexts: Tensor  # [2, slots] the source's and the target's
    slots: SlotGraph
    ends: Tensor  # [2, E] entities that share a span
    sparse: FeatureGraph  # those edges
    complete: FeatureGraph  # all pairs of a document, among which those edges have vectors


def entity_graph(layout: Layout, extend: bool) -> Graph:
    """Section 3."""
    words, sentences, entities = len(layout.tokens), len(layout.sentence_start), len(layout.entities)
    extended = _extended(layout) if extend else np.zeros(0, np.int64)
    span_start = np.append(layout.sentence_start, layout.sentence_start[extended - 1])
    span_end = np.append(layout.sentence_end, layout.sentence_end[extended])
    order = np.argsort(layout.mention_start, kind="stable")
    span, mention = ranges(*np.searchsorted(layout.mention_start[order], [span_start, span_end]))
    mention = order[mention]
    keys, context = np.unique(span * entities + layout.mention_entity[mention], return_inverse=True)
    context_span, context_entity = np.divmod(keys, max(entities, 1))

    # Two contexts of a span make a slot. A span of two sentences counts only for entities that share no single one.
    source, target = join(context_span, context_span)
    cell = layout.cell(context_entity[target], context_entity[source])
    plain = context_span[source] < sentences
    together = np.bincount(cell[plain], minlength=len(layout.cell_head)) > 0
    keep = (source != target) & (plain | ~together[cell])
    edge_cell, slot_edge = np.unique(cell[keep], return_inverse=True)
    cells = np.stack([layout.cell_tail, layout.cell_head])
    edges = cells.take(edge_cell, 1)

    start, end = span_start[context_span], span_end[context_span]
    word_context, word = ranges(start, end)
    return Graph(
        torch.from_numpy(layout.entity_type),
        link(word, bucket(_nearest(layout, mention, context, start, end)), words, BUCKETS),
        link(word, word_context, words, len(keys)),
        torch.from_numpy(np.stack([source[keep], target[keep]])),
        SlotGraph(edges, slot_edge, entities),
        torch.from_numpy(edges),
        FeatureGraph(edges, entities),
        FeatureGraph(cells, entities, featured=edge_cell),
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


class WordAttention(nn.Module):
    """Words [W, d] -> slots [slots, d]."""

    def __init__(self, d: int) -> None:
        super().__init__()
        self.distances = tag_table(BUCKETS)
        self.word, self.distance = Linear(d, d), Linear(TAG_WIDTH, d, bias=False)
        self.vector = uniform(d, inputs=d)
        self.source, self.target = Linear(d, d), Linear(d, d, bias=False)  # the two halves of W_wa

    def forward(self, words: Tensor, graph: Graph) -> Tensor:
        scores = edge_score(self.word(words), self.distance(self.distances), self.vector, graph.word_distance)
        attention = edge_softmax(scores[:, None], graph.word_context)  # eq. 2
        contexts = edge_sum(words, graph.word_context, attention).squeeze(1)  # [C, d], eq. 3
        source, target = graph.slot_contexts
        return self.source(contexts).index_select(0, source) + self.target(contexts).index_select(0, target)


class CAGGC(nn.Module):
    """The block on the sparse graph (section 4.2)."""

    def __init__(self, d: int, without: tuple[str, ...]) -> None:
        super().__init__()
        edges = "edges" not in without
        self.gate = EdgeGate(d, "gate" not in without) if edges else None
        # Eq. 6 maps each of its three inputs linearly to one number, so each needs one vector.
        self.node_score = Linear(d, 2, bias=False)
        self.edge_score = Linear(d, 1, bias=False) if edges else None
        self.convolution = DenseConv(d, 1, SUBLAYERS, edges, "dense" not in without)

    def forward(self, nodes: Tensor, slots: Tensor | None, graph: Graph) -> Tensor:
        edges = self.gate(nodes, graph.slots, slots) if self.gate else None  # [E, d], eq. 4-5
        scores = self.node_score(nodes).gather(0, graph.ends.T).sum(1, keepdim=True)  # [E, 1] source's + target's
        scores = scores + self.edge_score(edges) if self.edge_score else scores
        weights = edge_softmax(scores.tanh(), graph.sparse.edges)  # eq. 6
        return self.convolution(nodes, graph.sparse, weights, edges)  # eq. 7-8


class MAGGC(nn.Module):
    """The block on the complete graph (section 4.3)."""

    def __init__(self, d: int, without: tuple[str, ...]) -> None:
        super().__init__()
        edges = "edges" not in without
        self.gate = EdgeGate(d, "gate" not in without) if edges else None
        self.query, self.key = Linear(d, d, bias=False), Linear(d, d, bias=False)
        self.convolution = DenseConv(d, HEADS, SUBLAYERS, edges, "dense" not in without)

    def forward(self, nodes: Tensor, slots: Tensor | None, graph: Graph) -> Tensor:
        edges = self.gate(nodes, graph.slots, slots) if self.gate else None  # [E, d], eq. 4-5
        queries, keys = self.query(nodes).unflatten(1, (HEADS, -1)), self.key(nodes).unflatten(1, (HEADS, -1))
        scores = edge_dot(keys, queries * keys.shape[2] ** -0.5, graph.complete.edges)  # [pairs, H]
        weights = edge_softmax(scores, graph.complete.edges)  # eq. 9
        return self.convolution(nodes, graph.complete, weights, edges)  # eq. 7-8


class GCN(nn.Module):
    """The ablations' stand-in for a block: the mean over the 0/1 adjacency matrix, with no edge vectors."""

    def __init__(self, d: int, without: tuple[str, ...]) -> None:
        super().__init__()
        self.convolution = DenseConv(d, 1, SUBLAYERS, False, "dense" not in without)

    def forward(self, nodes: Tensor, slots: Tensor | None, graph: Graph) -> Tensor:
        alike = edge_softmax(nodes.new_zeros(graph.ends.shape[1], 1), graph.sparse.edges)
        return self.convolution(nodes, graph.sparse, alike)


class GCGCN(Network):
    recipes: ClassVar = RECIPES
    linear_term = True  # eq. 13

    def __init__(self, recipe: Recipe, schema: Schema) -> None:
        super().__init__(recipe, schema)
        d, without = recipe.width, recipe.without
        self.extend, self.entity_width = "extend" not in without, d + TAG_WIDTH
        self.blocks = nn.ModuleList(
            (GCN if name in without else block)(d, without)
            for place, name, block in (("block1", "caggc", CAGGC), ("block2", "maggc", MAGGC))
            if place not in without
        )
        reads_edges = any(isinstance(module, EdgeGate) for module in self.blocks.modules())
        self.attention = WordAttention(d) if reads_edges else None
        self.merge = Linear((1 + len(self.blocks)) * d, d)
        self.types = tag_table(len(schema.entity_types))
        self.dropout = Dropout(recipe.dropout)

    def graph(self, layout: Layout) -> Graph:
        return entity_graph(layout, self.extend)

    def forward(self, words: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        graph: Graph = batch.graph
        mentions = batch.mention_mean(words)  # [M, d]
        nodes = [batch.entity_mean(mentions)]  # each [N, d]
        slots = self.attention(words, graph) if self.attention else None  # [slots, d], eq. 2-3
        for block in self.blocks:
            nodes.append(self.dropout(block(nodes[-1], slots, graph)))
        entities = self.dropout(torch.tanh(self.merge(torch.cat(nodes, 1))))  # eq. 10
        return mentions, torch.cat([entities, self.types.index_select(0, graph.entity_type)], 1)  # eq. 11-12
