"""DHG: Zhang et al., "Document-level Relation Extraction with Dual-tier Heterogeneous Graph", COLING 2020.

An encoder reads the words (eq. 5). A graph of words and sentences models the structure (eq. 6), a graph of mentions and
entities reasons (eq. 7), and the head scores each pair of entities (eq. 8-9). A layer of either graph is `WRGCNConv`:

    u_i = W_0 h_i + sum over edge types t of alpha_t * mean(W_t h_j for the neighbours j of type t)     eq. 2
    g_i = sigmoid(W_g [u_i; h_i])                                                                       eq. 3
    h_i = g_i * tanh(u_i) + (1 - g_i) * h_i                                                             eq. 4
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from docgraph.models.batch import Batch, Index, Layout
from docgraph.models.network import Network
from docgraph.models.recipe import PLAIN, Recipe
from docgraph.nn import Dropout, Linear, Links, Mean, RelationalGraph, WRGCNConv, segment_max
from docgraph.schema import Schema

# An edge type's name opens with the nodes that it joins: word, sentence, mention, entity.
STRUCTURE = ("wwa", "wwd", "wsf", "ssa", "ssc")
REASONING = ("mmo", "mmr", "mef", "eec")
PUBLISHED = {  # (with an LSTM, corpus, split): F1 overall, within sentences and across them
    (True, "cdr", "dev"): (64.9, 69.3, 54.5),
    (True, "cdr", "test"): (64.7, 68.6, 54.1),
    (False, "cdr", "test"): (65.9, 70.1, 54.6),
    (True, "gda", "test"): (82.2, 85.4, 52.4),
    (False, "gda", "test"): (83.1, 85.6, 58.8),
}
ON_CDR: dict[str, dict[str, Any]] = {  # chosen on its dev set; a smaller corpus needs more steps than these give
    "default": dict(
        ranked=True, epochs=8, batch_size=16, lr=2e-3, muon_lr=6e-3, warmup=0.05, decay=True, masking=0.3, average=0.98
    ),
    "best": dict(priors=True, masking=0.8),  # its ids are MeSH's, and so mean the same in every document
}


@dataclass(frozen=True)
class Settings(Recipe):
    ABLATIONS = (  # table 2
        *("lstm", "dual-tier", "weights", "shortcut", "augmentation"),
        *("wwa", "wwd", "ssa", "ssc", "mmo", "mmr", "eec"),
    )
    model: str = "dhg"
    parser: str = "stanza:genia"
    structure_layers: int = 2  # 0 leaves a tier out
    reasoning_layers: int = 2

    @property
    def reads_parses(self) -> bool:
        return super().reads_parses and self.structure_layers > 0 and "wwd" not in self.without

    def adapted(self, name: str, corpus: str | None) -> Self:
        recipe = super().adapted(name, corpus)
        if corpus == "docred":  # Wikipedia text, where names tell much
            return replace(recipe, masking=0.0, parser=recipe.parser.removesuffix(":genia"))
        if corpus == "cdr" and self.encoder == "lstm":
            return replace(recipe, **ON_CDR.get(name, {}))
        return replace(recipe, vectors="random", lr=1e-4) if (name, corpus) == ("paper", "gda") else recipe

    def published(self, corpus: str | None, split: str) -> dict[str, Any] | None:
        f1 = PUBLISHED.get((self.encoder == "lstm", corpus or "", split))
        if not f1 or self.without or (self.structure_layers, self.reasoning_layers) != (2, 2):
            return None
        scores = {"f1": f1[0], "intra": {"f1": f1[1]}, "inter": {"f1": f1[2]}}
        return {"filtered": scores} if corpus == "cdr" else scores


_SMALL = Settings(context_head=True, width=128, vector_width=80, parser="none", epochs=14, lr=1e-3)
RECIPES: dict[str, Recipe] = {
    "default": Settings(),
    # The paper gives no batch_size, dropout, clip or encoder_lr: those are ours.
    "paper": Settings(epochs=50, lr=3e-4, **PLAIN),
    "best": replace(_SMALL, vector_width=200, members=3),
    "small": _SMALL,
}


def structure_links(layout: Layout, first: int = 0) -> dict[str, Links]:
    """Section 3.3, over words and then sentences, numbered from `first`."""
    words = first + np.arange(len(layout.tokens))
    sentences = first + len(words) + np.arange(len(layout.sentence_start))
    word_document = layout.sentence_document[layout.word_sentence]
    heads = np.hstack([document.heads or np.full(len(document.tokens), -1) for document in layout.documents])
    adjacent = _consecutive(sentences, layout.sentence_document)
    return {
        "wwa": Links(edges=_consecutive(words, word_document)),
        "wwd": Links(edges=np.stack([words, first + layout.offsets[word_document] + heads])[:, heads >= 0]),
        "wsf": Links(members=np.stack([words, sentences[layout.word_sentence]])),
        "ssa": Links(edges=adjacent),
        "ssc": Links(groups=np.stack([sentences, layout.sentence_document]), excluded=adjacent),
    }


def reasoning_links(layout: Layout) -> dict[str, Links]:
    """Section 3.4, over mentions and then entities."""
    mentions = np.arange(len(layout.mention_entity))
    entities = len(mentions) + np.arange(len(layout.entities))
    return {
        "mmo": Links(groups=np.stack([mentions, layout.mention_sentence])),
        "mmr": Links(groups=np.stack([mentions, layout.mention_entity])),
        "mef": Links(members=np.stack([mentions, entities[layout.mention_entity]])),
        "eec": Links(groups=np.stack([entities, layout.entity_document])),
    }


def _consecutive(nodes: Index, document: Index) -> Index:
    return np.stack([nodes[:-1], nodes[1:]])[:, document[:-1] == document[1:]]


class Graph(NamedTuple):
    sentence_start: Tensor  # [S]
    structure: list[RelationalGraph]  # for each layer
    mention_mean: Mean  # the words that the last of them updates -> mentions
    reasoning: RelationalGraph


class DHG(Network):
    recipes: ClassVar = RECIPES

    def __init__(self, recipe: Settings, schema: Schema) -> None:
        super().__init__(recipe, schema)
        d, absent = recipe.width, {*recipe.without, *["wwd"] * (not recipe.reads_parses)}
        lower, upper = ([name for name in tier if name not in absent] for tier in (STRUCTURE, REASONING))
        self.single_tier = "dual-tier" in absent
        self.lower_types, self.upper_types = ([], lower + upper) if self.single_tier else (lower, upper)

        def tier(types: list[str], layers: int) -> nn.ModuleList:
            return nn.ModuleList(WRGCNConv(d, len(types), "weights" not in absent) for _ in range(layers) if types)

        self.structure = tier(self.lower_types, recipe.structure_layers)
        self.shortcut = Linear(2 * d, d) if self.structure and "shortcut" not in absent else None
        self.reasoning = tier(self.upper_types, recipe.reasoning_layers)
        self.dropout = Dropout(recipe.dropout)

    def graph(self, layout: Layout) -> Graph:
        words, mentions = len(layout.tokens), len(layout.mention_entity)
        lower, upper = words + len(layout.sentence_start), mentions + len(layout.entities)
        links = structure_links(layout, upper if self.single_tier else 0) | reasoning_links(layout)
        if self.single_tier:  # no edge type joins the two halves, so a mention is affiliated to its sentence too
            bridge = np.stack([np.arange(mentions), upper + words + layout.mention_sentence])
            links["wsf"], upper = Links(members=np.hstack([links["wsf"].members, bridge])), upper + lower

        mention, word = layout.mention_words
        read, row = np.unique(word, return_inverse=True)  # after the last layer, no other word is read
        structure = RelationalGraph.narrowing([links[n] for n in self.lower_types], lower, read, len(self.structure))
        reasoning = RelationalGraph([links[name] for name in self.upper_types], upper)
        mean = Mean(row, mention, len(read), mentions)
        return Graph(torch.from_numpy(layout.sentence_start), structure, mean, reasoning)

    def forward(self, words: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        graph: Graph = batch.graph
        lower = torch.cat([words, segment_max(words, graph.sentence_start)])  # [W + S, d]
        mentions = batch.mention_mean(words)  # [M, d]
        if self.structure:
            for layer, edges in zip(self.structure, graph.structure, strict=True):
                lower = layer(lower, edges)  # eq. 6
            informed = graph.mention_mean(lower)  # the shortcut is linear, so it may follow this mean
            mentions = informed if self.shortcut is None else self.shortcut(torch.cat([mentions, informed], 1))
        mentions = self.dropout(mentions)

        entities = batch.entity_mean(mentions)  # [N, d]
        nodes = torch.cat([mentions, entities, lower] if self.single_tier else [mentions, entities])
        for layer in self.reasoning:
            nodes = layer(nodes, graph.reasoning)  # eq. 7
        return mentions, self.dropout(nodes.narrow(0, len(mentions), len(entities)))
