"""The encoders' input."""

from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from docgraph.graphs.indexing import Index, Mean, Tensors, ranges, starts
from docgraph.graphs.layout import Layout
from docgraph.vocabulary import Vocabulary

COREFERENCE_ROWS = 32  # later entities of a document wrap around and share the rows of earlier ones


def _pieces(tokens: list[str], vocabulary: Vocabulary) -> tuple[Index, Index]:
    """All pieces in a row, and the word of each."""
    words = list(map(vocabulary.pieces, tokens))
    counts = np.fromiter(map(len, words), np.int64, len(words))
    return np.fromiter(chain.from_iterable(words), np.int64), np.repeat(np.arange(len(words)), counts)


@dataclass(frozen=True)
class Sequences(Tensors):
    """For the BiLSTM, which reads each document padded at its end: once forwards and once reversed."""

    pieces: Tensor
    word_mean: Mean  # pieces -> words
    types: Tensor  # [W] 0 outside mentions
    numbers: Tensor  # [W] likewise
    grids: Tensor  # [2, longest, B] the word that each direction reads at each step
    places: Tensor  # [2, W] where each word is in its flattened grid

    @classmethod
    def of(cls, layout: Layout, tokens: list[str], vocabulary: Vocabulary) -> "Sequences":
        pieces, word = _pieces(tokens, vocabulary)
        entity = layout.word_entity()
        types = np.append(layout.entity_type + 1, 0)[entity]
        numbers = np.append(layout.entity_number % COREFERENCE_ROWS + 1, 0)[entity]
        lengths = layout.lengths
        document, step = ranges(np.zeros_like(lengths), lengths)
        places = np.stack([step, lengths[document] - 1 - step]) * len(lengths) + document
        grids = np.zeros((2, lengths.max(), len(lengths)), np.int64)
        np.put_along_axis(grids.reshape(2, -1), places, np.arange(len(tokens)), axis=1)
        word_mean = Mean.of(np.arange(len(pieces)), word, len(pieces), len(tokens))
        return cls(torch.from_numpy(pieces), word_mean, *map(torch.from_numpy, (types, numbers, grids, places)))


@dataclass(frozen=True)
class Windows(Tensors):
    """For a transformer: windows that overlap by half or more. A piece is read where it is nearest the middle."""

    pieces: Tensor  # [windows, longest]
    mask: Tensor  # the same; false for padding
    word_mean: Mean  # flattened windows -> words

    @classmethod
    def of(cls, layout: Layout, tokens: list[str], vocabulary: Vocabulary, window: int) -> "Windows":
        pieces, word = _pieces(tokens, vocabulary)
        room = window - len(vocabulary.opening) - len(vocabulary.closing)
        lengths = np.diff(np.searchsorted(word, layout.offsets), append=len(pieces))
        longest = min(window, -(-(window - room + lengths.max()) // 16) * 16)  # few shapes, so few compiled products
        rows: list[list[int]] = []
        places = []
        for offset, length in zip(starts(lengths), lengths, strict=True):
            size = min(room, length)
            first = np.append(np.arange(0, length - size, max(room // 2, 1)), length - size)
            middle = first + (size - 1) / 2
            nearest = np.searchsorted((middle[1:] + middle[:-1]) / 2, np.arange(length))
            column = len(vocabulary.opening) + np.arange(length) - first[nearest]
            places.append((len(rows) + nearest) * longest + column)
            rows += [[*vocabulary.opening, *pieces[at : at + size], *vocabulary.closing] for at in offset + first]
        mask = np.arange(longest) < np.array([len(row) for row in rows])[:, None]
        grid = np.zeros(mask.shape, np.int64)
        grid[mask] = list(chain.from_iterable(rows))
        word_mean = Mean.of(np.concatenate(places), word, grid.size, len(tokens))
        return cls(torch.from_numpy(grid), torch.from_numpy(mask), word_mean)
