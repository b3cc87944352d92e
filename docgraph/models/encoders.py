"""Words to vectors in context, by the papers' BiLSTM. transformer.py has the other encoder."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from docgraph.models.batch import Layout
from docgraph.models.network import tag_table
from docgraph.models.recipe import TAG_WIDTH, Recipe
from docgraph.models.vocabulary import Vocabulary
from docgraph.nn import Dropout, Linear, Mean
from docgraph.ops import Sequences, bilstm

COREFERENCE_ROWS = 32  # later entities of a document wrap around and share the rows of earlier ones


class Words(NamedTuple):
    """Words that are alike in token, type and number share one of U rows."""

    pieces: Tensor
    piece_mean: Mean  # pieces -> rows
    types: Tensor  # [U] 0 outside mentions
    numbers: Tensor  # [U] likewise
    rows: Tensor  # [W]
    documents: Sequences


class LSTMEncoder(nn.Module):
    """DHG sections 3.1-3.2, GCGCN eq. 1."""

    def __init__(self, recipe: Recipe, table: Tensor, num_types: int) -> None:
        super().__init__()
        self.table: Tensor
        if recipe.vectors == "random":
            self.table = nn.Parameter(table.clone())
        else:
            self.register_buffer("table", table.to(torch.float16, copy=True))
        self.augmented = "augmentation" not in recipe.without
        inputs, width = table.shape[1], recipe.width
        if self.augmented:
            self.types, self.numbers = tag_table(num_types + 1), tag_table(COREFERENCE_ROWS + 1)
            inputs += 2 * TAG_WIDTH
        self.lstm = None if "lstm" in recipe.without else nn.LSTM(inputs, width, bidirectional=True)
        self.project = Linear(2 * width if self.lstm else inputs, width)
        self.dropout = Dropout(recipe.dropout)

    def train(self, mode: bool = True) -> Self:
        if self.lstm:
            self.lstm.flatten_parameters()  # cuDNN wants one block of weights, and a copy of a model has eight
        return super().train(mode)

    def inputs(self, layout: Layout, tokens: list[str], vocabulary: Vocabulary) -> Words:
        entity = layout.word_entity()
        types = np.append(layout.entity_type + 1, 0)[entity]
        numbers = np.append(layout.entity_number % COREFERENCE_ROWS + 1, 0)[entity]
        seen: dict[str, int] = {}
        first = np.fromiter(map(seen.setdefault, tokens, range(len(tokens))), np.int64, len(tokens))
        keys = (types * (COREFERENCE_ROWS + 1) + numbers) * len(tokens) + first
        _, word, rows = np.unique(keys, return_index=True, return_inverse=True)
        pieces, row = vocabulary.word_by_word([tokens[number] for number in word.tolist()])
        mean = Mean(np.arange(len(pieces)), row, len(pieces), len(word))
        arrays = dict(pieces=pieces, types=types[word], numbers=numbers[word], rows=rows)
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        return Words(**tensors, piece_mean=mean, documents=Sequences(layout.lengths))

    def forward(self, words: Words) -> Tensor:
        x = words.piece_mean(self.table.index_select(0, words.pieces).to(self.project.weight.dtype))
        if self.augmented:
            x = torch.cat([x, self.types.index_select(0, words.types), self.numbers.index_select(0, words.numbers)], 1)
        rows: Tensor | None = words.rows
        if self.training or not self.lstm:  # dropout makes each word's input its own
            x, rows = self.dropout(x.index_select(0, words.rows)), None  # [W, inputs]
        if self.lstm:
            frozen = 0 if self.table.requires_grad else self.table.shape[1]
            x = bilstm(x, words.documents, [*self.lstm.parameters()], rows, frozen)  # [W, 2d]
        return self.dropout(self.project(x))  # [W, d], DHG eq. 5
