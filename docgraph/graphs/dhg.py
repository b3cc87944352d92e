"""DHG's two graphs (sections 3.3 and 3.4)."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from docgraph.graphs.indexing import Index, Mean, Tensors, link
from docgraph.graphs.layout import Layout
from docgraph.ops import EdgeGraph, TypedGraph
from docgraph.recipes import Recipe

STRUCTURE = ("wwa", "wwd", "wsf", "ssa", "ssc")
REASONING = ("mmo", "mmr", "mef", "eec")
_NONE = np.zeros((2, 0), np.int64)


@dataclass(frozen=True)
class Links:
    """The undirected edges of one type."""

    edges: Index = field(default_factory=lambda: _NONE)  # [2, E] each edge once
    members: Index = field(default_factory=lambda: _NONE)  # [2, E] (member, hub); a member has one hub
    groups: Index = field(default_factory=lambda: _NONE)  # [2, E] (node, group): complete subgraphs...
    excluded: Index = field(default_factory=lambda: _NONE)  # [2, E] ...less these edges


@dataclass(frozen=True)
class Tier(Tensors):
    """A graph laid out so that a layer multiplies as few rows as it can.

    All members of a hub (a sentence's words, an entity's mentions) get the same message from it. So the hub has
    one row for them all, under a further type that shares the matrix, and `deliver` copies the product to each.
    """

    graph: TypedGraph
    matrices: tuple[int, ...]  # for each type of `graph`, the edge type whose weights it uses
    matrix_index: Tensor  # the same, on the device
    deliver: EdgeGraph  # rows -> the nodes that are updated
    only: Tensor | None  # those nodes, unless all are

    @classmethod
    def of(cls, types: list[Links], nodes: int, only: Index | None = None) -> "Tier":
        updated = np.arange(nodes) if only is None else only
        place = np.full(nodes, -1)
        place[updated] = np.arange(len(updated))
        matrices = list(range(len(types)))
        edges = [np.hstack([links.edges, links.edges[::-1], links.members]) for links in types]
        edges = [part.compress(place[part[1]] >= 0, axis=1) for part in edges]
        excluded = [np.hstack([links.excluded, links.excluded[::-1]]) for links in types]
        shared = [number for number, links in enumerate(types) if links.members.size]
        edges += [np.tile(np.unique(types[number].members[1]), (2, 1)) for number in shared]
        group_type: list[int] = []
        node, group = [], []
        for number, links in enumerate(types):
            node.append(links.groups[0])
            group.append(links.groups[1] + len(group_type))
            group_type += [number] * (links.groups[1].max(initial=-1) + 1)
        graph = TypedGraph(
            np.hstack(edges),
            _types(edges),
            nodes,
            len(edges),
            group_index=np.stack([np.hstack(node), np.hstack(group)]),
            group_type=np.array(group_type, np.int64),
            excluded_index=np.hstack(excluded),
            excluded_type=_types(excluded),
        )
        row_node, ends = graph.row_node.numpy(), np.cumsum(graph.rows_per_type)[len(types) - 1 :]
        rows, receivers = [np.arange(ends[0])], [row_node[: ends[0]]]
        for number, start, end in zip(shared, ends[:-1], ends[1:], strict=True):
            member, hub = types[number].members
            rows.append(start + np.searchsorted(row_node[start:end], hub))
            receivers.append(member)
        row, receiver = np.hstack(rows), place[np.hstack(receivers)]
        deliver = link(row[receiver >= 0], receiver[receiver >= 0], len(row_node), len(updated))
        matrices += shared
        chosen = None if only is None else torch.from_numpy(only)
        return cls(graph, tuple(matrices), torch.tensor(matrices), deliver, chosen)

    def updated(self, h: Tensor) -> Tensor:
        """[nodes, d] -> [updated nodes, d]."""
        return h if self.only is None else h.index_select(0, self.only)


def _types(edges: list[Index]) -> Index:
    return np.repeat(np.arange(len(edges)), [part.shape[1] for part in edges])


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
    structure: Tier | None  # words, sentences
    reasoning: Tier  # mentions, entities; without the dual tier, words and sentences follow
    # Of the last structure layer only the words of mentions are read, so it updates no other node.
    last_structure: Tier | None = None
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
            tiers = Tier.of(types, lower), Tier.of([links[name] for name in reasoning], upper)
            mean = Mean.of(row, mention, len(read), len(layout.mention_entity))
            return cls(sentence_start, *tiers, Tier.of(types, lower, only=read), mean)
        # None of the nine types joins the two halves, so in one graph a mention is affiliated to its sentence too.
        sentence = upper + len(layout.tokens) + layout.mention_sentence
        links["wsf"] = Links(members=np.hstack([links["wsf"].members, np.stack([np.arange(len(sentence)), sentence])]))
        return cls(sentence_start, None, Tier.of([links[name] for name in reasoning], upper + lower))
