"""A batch of documents as flat arrays. It numbers everything straight through, and never looks at gold relations."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from docgraph.document import Document
from docgraph.nn import Mean
from docgraph.ops import EdgeGraph
from docgraph.schema import Schema

Index = NDArray[np.int64]
BUCKETS = 21
_BUCKET_STARTS = 2 ** np.arange(BUCKETS // 2)


def bucket(distance: Index) -> Index:
    """Signed log2 buckets: 0, 1, 2-3, 4-7, ... 512 and more. The bucket of -x is BUCKETS - 1 - bucket(x)."""
    return BUCKETS // 2 + np.sign(distance) * np.searchsorted(_BUCKET_STARTS, np.abs(distance), side="right")


def starts(lengths: Index) -> Index:
    return np.cumsum(lengths) - lengths


def ranges(start: Index, end: Index) -> tuple[Index, Index]:
    """Every (i, j) with start[i] <= j < end[i], in order."""
    lengths = end - start
    owner = np.repeat(np.arange(len(lengths)), lengths)
    return owner, np.arange(len(owner)) + (start - starts(lengths))[owner]


def join(keys: Index, sorted_keys: Index) -> tuple[Index, Index]:
    """Every (i, j) with keys[i] == sorted_keys[j], in order."""
    return ranges(np.searchsorted(sorted_keys, keys), np.searchsorted(sorted_keys, keys, side="right"))


def link(source: Index, target: Index, num_sources: int, num_targets: int) -> EdgeGraph:
    return EdgeGraph(np.stack([source, target]), num_sources, num_targets)


def _array(values: Iterable[int]) -> Index:
    return np.fromiter(values, np.int64)


class Layout:
    """B documents, W words, S sentences, M mentions (grouped by entity), N entities and P candidate pairs."""

    def __init__(self, documents: Sequence[Document], schema: Schema) -> None:
        self.documents = documents
        self.tokens = [token for document in documents for token in document.tokens]  # [W]
        self.entities = [entity for document in documents for entity in document.entities]  # [N]
        self.lengths = _array(len(document.tokens) for document in documents)  # [B]
        self.sizes = _array(len(document.entities) for document in documents)  # [B]
        self.offsets = starts(self.lengths)  # [B] each document's first word
        numbers = np.arange(len(documents))

        self.sentence_document = np.repeat(numbers, _array(len(document.borders) - 1 for document in documents))
        shift = self.offsets[self.sentence_document]
        self.sentence_start = shift + _array(border for document in documents for border in document.borders[:-1])
        self.sentence_end = shift + _array(border for document in documents for border in document.borders[1:])
        self.word_sentence, _ = ranges(self.sentence_start, self.sentence_end)

        self.entity_document, self.entity_number = ranges(np.zeros_like(self.sizes), self.sizes)
        self.entity_type = _array(schema.type_number[entity.type.casefold()] for entity in self.entities)
        self.entity_mentions = _array(len(entity.mentions) for entity in self.entities)
        self.first_mention = starts(self.entity_mentions)

        self.mention_entity = np.repeat(np.arange(len(self.entities)), self.entity_mentions)
        shift = self.offsets[self.entity_document[self.mention_entity]]
        self.mention_start = shift + _array(mention.start for entity in self.entities for mention in entity.mentions)
        self.mention_end = shift + _array(mention.end for entity in self.entities for mention in entity.mentions)
        self.mention_sentence = self.word_sentence[self.mention_start]
        self.mention_words = ranges(self.mention_start, self.mention_end)  # (mention, word)

        # A cell is an ordered pair of entities of one document; the candidates are some of the cells.
        self.cell_head, self.cell_tail = head, tail = join(self.entity_document, self.entity_document)
        allowed = np.zeros((len(schema.entity_types),) * 2, bool)
        for head_type, tail_type in schema.pairs:
            allowed[schema.type_number[head_type.casefold()], schema.type_number[tail_type.casefold()]] = True
        head_kind, tail_kind = self.entity_type[head], self.entity_type[tail]
        distinct = (head < tail) | (head_kind != tail_kind) if schema.undirected else head != tail
        self.pair_cell = np.flatnonzero(allowed[head_kind, tail_kind] & distinct)
        self.pair_head, self.pair_tail = head[self.pair_cell], tail[self.pair_cell]

    def cell(self, head: Index, tail: Index) -> Index:
        return starts(self.sizes[self.entity_document])[head] + self.entity_number[tail]

    def pair(self, head: Index, tail: Index) -> Index:
        """The number of each candidate pair, or -1 where two entities of a document make none."""
        numbers = np.full(len(self.cell_head), -1)
        numbers[self.pair_cell] = np.arange(len(self.pair_cell))
        return numbers[self.cell(head, tail)]

    def word_entity(self) -> Index:
        """[W] the earliest entity that each word mentions, or N."""
        mention, word = self.mention_words
        entity = np.full(len(self.tokens), len(self.entities))
        np.minimum.at(entity, word, self.mention_entity[mention])
        return entity


class Batch(NamedTuple):
    """All that a model reads of a layout. Its encoder, network and head each prepare their own part, on the host."""

    words: Any  # from the encoder's `inputs`
    graph: Any  # from `Network.graph`
    pairs: Any  # from `Head.inputs`
    mention_mean: Mean  # words -> mentions
    entity_mean: Mean  # mentions -> entities
