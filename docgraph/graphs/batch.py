"""All that a model reads of some documents."""

from dataclasses import dataclass

import numpy as np

from docgraph.graphs.dhg import DHGGraph
from docgraph.graphs.gcgcn import GCGCNGraph
from docgraph.graphs.indexing import Mean, Tensors
from docgraph.graphs.layout import Layout
from docgraph.graphs.pairs import Meetings, Pairs
from docgraph.graphs.words import Sequences, Windows
from docgraph.recipes import Recipe


@dataclass(frozen=True)
class Batch(Tensors):
    words: Sequences | Windows
    mention_mean: Mean  # words -> mentions
    entity_mean: Mean  # mentions -> entities
    graph: DHGGraph | GCGCNGraph
    pairs: Pairs
    meetings: Meetings | None

    @classmethod
    def of(cls, layout: Layout, words: Sequences | Windows, recipe: Recipe) -> "Batch":
        mention, word = layout.mention_words
        mentions = len(layout.mention_entity)
        return cls(
            words,
            Mean.of(word, mention, len(layout.tokens), mentions),
            Mean.of(np.arange(mentions), layout.mention_entity, mentions, len(layout.entities)),
            DHGGraph.of(layout, recipe) if recipe.model == "dhg" else GCGCNGraph.of(layout, recipe),
            Pairs.of(layout),
            Meetings.of(layout) if recipe.context_head else None,
        )
