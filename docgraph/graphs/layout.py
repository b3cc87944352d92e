"""Where everything in a batch of documents is, as flat arrays. It never looks at gold relations."""

from collections.abc import Iterable, Sequence

import numpy as np

from docgraph.document import Document
from docgraph.graphs.indexing import Index, join, ranges, starts
from docgraph.schema import Schema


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
