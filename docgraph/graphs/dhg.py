"""DHG's two graphs (sections 3.3 and 3.4)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from docgraph.graphs.indexing import Index, Mean, Tensors
from docgraph.graphs.layout import Layout
from docgraph.nn.relational import Links, RelationalGraph
from docgraph.recipes import Recipe

STRUCTURE = ("wwa", "wwd", "wsf", "ssa", "ssc")
REASONING = ("mmo", "mmr", "mef", "eec")


def _neighbours(nodes: Index, document: Index) -> Index:
    """Edges between consecutive nodes of a document."""
    return np.stack([nodes[:-1], nodes[1:]])[:, document[:-1] == document[1:]]


def _structure(layout: Layout, first: int) -> dict[str, Links]:
    """Over words and then sentences, numbered from `first`."""
    words = first + np.arange(len(layout.tokens))
    sentences = first + len(words) + np.arange(len(layout.sentence_start))
    word_document = layout.sentence_document[layout.word_sentence]
    heads = np.hstack([document.heads or np.full(len(document.tokens), -1) for document in layout.documents])
    adjacent = _neighbours(sentences, layout.sentence_document)
    return {
        "wwa": Links(edges=_neighbours(words, word_document)),
        "wwd": Links(edges=np.stack([words, first + layout.offsets[word_document] + heads])[:, heads >= 0]),
        "wsf": Links(members=np.stack([words, sentences[layout.word_sentence]])),
        "ssa": Links(edges=adjacent),
        "ssc": Links(groups=np.stack([sentences, layout.sentence_document]), excluded=adjacent),
    }


def _reasoning(layout: Layout) -> dict[str, Links]:
    """Over mentions and then entities."""
    mentions = np.arange(len(layout.mention_entity))
    entities = len(mentions) + np.arange(len(layout.entities))
    return {
        "mmo": Links(groups=np.stack([mentions, layout.mention_sentence])),
        "mmr": Links(groups=np.stack([mentions, layout.mention_entity])),
        "mef": Links(members=np.stack([mentions, entities[layout.mention_entity]])),
        "eec": Links(groups=np.stack([entities, layout.entity_document])),
    }


def edge_types(recipe: Recipe) -> tuple[list[str], list[str]]:
    """The names of the edge types in the structure tier and in the reasoning tier."""
    absent = recipe.without if recipe.reads_parses else (*recipe.without, "wwd")
    structure, reasoning = ([name for name in tier if name not in absent] for tier in (STRUCTURE, REASONING))
    return ([], structure + reasoning) if "dual-tier" in absent else (structure, reasoning)


@dataclass(frozen=True)
class DHGGraph(Tensors):
    sentence_start: Tensor  # [S]
    structure: RelationalGraph | None  # words, sentences
    reasoning: RelationalGraph  # mentions, entities; without the dual tier, words and sentences follow
    # Of the last structure layer only the words of mentions are read, so it updates no other node.
    last_structure: RelationalGraph | None = None
    mention_mean: Mean | None = None  # those words -> mentions

    @classmethod
    def of(cls, layout: Layout, recipe: Recipe) -> "DHGGraph":
        lower = len(layout.tokens) + len(layout.sentence_start)
        upper = len(layout.mention_entity) + len(layout.entities)
        structure, reasoning = edge_types(recipe)
        sentence_start = torch.from_numpy(layout.sentence_start)
        links = _structure(layout, 0 if structure else upper) | _reasoning(layout)
        if structure:
            types, (mention, word) = [links[name] for name in structure], layout.mention_words
            read, row = np.unique(word, return_inverse=True)
            tiers = RelationalGraph(types, lower), RelationalGraph([links[name] for name in reasoning], upper)
            mean = Mean.of(row, mention, len(read), len(layout.mention_entity))
            return cls(sentence_start, *tiers, RelationalGraph(types, lower, only=read), mean)
        # None of the nine types joins the two halves, so in one graph a mention is affiliated to its sentence too.
        sentence = upper + len(layout.tokens) + layout.mention_sentence
        links["wsf"] = Links(members=np.hstack([links["wsf"].members, np.stack([np.arange(len(sentence)), sentence])]))
        return cls(sentence_start, None, RelationalGraph([links[name] for name in reasoning], upper + lower))
