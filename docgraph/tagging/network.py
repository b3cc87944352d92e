"""Tokens to tags: a BiLSTM over each sentence."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from docgraph import ops
from docgraph.document import Document
from docgraph.models import Recipe
from docgraph.models.vocabulary import Vocabulary
from docgraph.nn import Dropout, Linear
from docgraph.tagging import spelling
from docgraph.tagging.lexicon import MARKS, Lexicon
from docgraph.tagging.spans import room, sentence_lengths

GRAM_ROWS, GRAM_WIDTH = 1 << 14, 48
SHAPE_ROWS, SHAPE_WIDTH = 512, 24


@dataclass(frozen=True)
class Settings(Recipe):
    model: str = "tagger"
    terms: str = "mesh"  # the lexicon in the package, "none", or a file of your own
    vector_width: int = 48
    width: int = 64
    epochs: int = 12
    lr: float = 4e-3
    decay: bool = True
    masking: float = 0.3  # chance that a document's chemicals are replaced by others from the lexicon
    weak_share: int = 2  # weak documents read beside each annotated one, if there are any


class Words(NamedTuple):
    """W tokens, which are V distinct words. With its marks, each is one of R distinct rows of the LSTM's input."""

    pieces: Tensor  # of all words in a row...
    piece_starts: Tensor  # [V]
    grams: Tensor  # ...and likewise
    gram_starts: Tensor  # [V]
    shapes: Tensor  # [V]
    row_word: Tensor  # [R]
    row_marks: Tensor  # [R] its row of `marks`
    marks: Tensor  # [patterns, 1 + MARKS] whether no space comes before it, and which names it is part of
    rows: Tensor  # [W]
    sentences: ops.Sequences

    @classmethod
    def of(
        cls,
        documents: Sequence[Document],
        vocabulary: Vocabulary,
        lexicon: Lexicon,
        listed: np.ndarray | None = None,
    ) -> "Words":
        """`listed` says which sentences are searched for names; by default all are."""
        tokens = list(chain.from_iterable(document.tokens for document in documents))
        words = list(dict.fromkeys(tokens))
        word = np.fromiter(map(dict(zip(words, range(len(words)), strict=True)).get, tokens), np.int64, len(tokens))
        lengths = sentence_lengths(documents)

        hashes, scales = spelling.hashed(spelling.normalised(words))
        marks = 2 * lexicon.marks(hashes[word], scales[word], room(documents))
        if listed is not None:
            marks *= np.repeat(listed, lengths)
        spans = np.concatenate([np.asarray(document.spans, np.int64) for document in documents])
        marks[1:] += spans[2::2] == spans[1:-1:2]
        patterns, pattern = np.unique(marks, return_inverse=True)
        distinct, rows = np.unique(pattern * len(words) + word, return_inverse=True)

        pieces = list(map(vocabulary.pieces, words))
        piece_counts = np.fromiter(map(len, pieces), np.int64, len(words))
        grams, gram_counts = spelling.grams(list(map(str.lower, words)), GRAM_ROWS)
        arrays = (
            np.fromiter(chain.from_iterable(pieces), np.int64),
            np.cumsum(piece_counts) - piece_counts,
            grams,
            np.cumsum(gram_counts) - gram_counts,
            spelling.bucket(spelling.hashed(spelling.shapes(words))[0], SHAPE_ROWS),
            distinct % len(words),
            distinct // len(words),
            (patterns[:, None] >> np.arange(1 + MARKS) & 1).astype(np.float32),
            rows,
        )
        return cls._make([*map(torch.from_numpy, arrays), ops.Sequences(lengths)])


class Network(nn.Module):
    def __init__(self, recipe: Settings, table: Tensor, num_types: int) -> None:
        super().__init__()
        self.table: Tensor
        self.register_buffer("table", table.float())
        self.grams = nn.Parameter(0.1 * torch.randn(GRAM_ROWS, GRAM_WIDTH))
        self.shapes = nn.Parameter(0.1 * torch.randn(SHAPE_ROWS, SHAPE_WIDTH))
        self.marks = nn.Parameter(0.4 * torch.randn(1 + MARKS, SHAPE_WIDTH))
        self.lstm = nn.LSTM(table.shape[1] + GRAM_WIDTH + SHAPE_WIDTH, recipe.width, bidirectional=True)
        # The second set of tags is for weak documents, whose labels follow conventions of their own.
        self.tags = Linear(2 * recipe.width, 2 * (1 + 4 * num_types))
        self.tags.bias.data[:: 1 + 4 * num_types] = 4  # most tokens are outside
        self.dropout = Dropout(recipe.dropout)

    def forward(self, words: Words) -> Tensor:
        """Logits [W, 2, tags]."""
        known = F.embedding_bag(words.pieces, self.table, words.piece_starts)  # [V, vector width]
        spelt = F.embedding_bag(words.grams, self.grams, words.gram_starts) * 3  # a mean of many rows learns slowly
        form = (
            self.shapes[words.shapes[words.row_word]] + (words.marks @ self.marks)[words.row_marks]
        )  # [R, SHAPE_WIDTH]
        if self.training:  # so that each of a word's views must be able to do without the other
            known, spelt = (view * F.dropout(view.new_ones(len(view), 1), 0.3) for view in (known, spelt))
        x = torch.cat([torch.cat([known, spelt], 1).index_select(0, words.row_word), form], 1)
        states = ops.bilstm(self.dropout(x), words.sentences, [*self.lstm.parameters()], words.rows, known.shape[1])
        return self.tags(self.dropout(states)).unflatten(1, (2, -1))
