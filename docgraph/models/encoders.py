"""Words to vectors in context, by the papers' BiLSTM. transformer.py has the other encoder."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from docgraph.models.batch import Index, Layout
from docgraph.models.network import tag_table
from docgraph.models.recipe import TAG_WIDTH, Recipe
from docgraph.models.vocabulary import Vocabulary
from docgraph.nn import Dropout, Linear, Mean
from docgraph.ops import Sequences, bilstm

COREFERENCE_ROWS = 32  # later entities of a document wrap around and share the rows of earlier ones


class Tags(NamedTuple):
    """Words that are alike in vector, type and number share one of U rows."""

    types: Tensor  # [U] 0 outside mentions
    numbers: Tensor  # [U] likewise
    rows: Tensor  # [W]
    documents: Sequences


def ranks(layout: Layout) -> Index:
    """[N] each entity's place among those of its type in its document: the most mentioned first, then the earliest.

    The graphs take means, which cannot count, so this is how they learn which entities a document is about.
    """
    rivals = layout.entity_type * len(layout.documents) + layout.entity_document
    order = np.lexsort((-layout.entity_mentions, rivals))
    return np.argsort(order) - np.searchsorted(rivals[order], rivals)


class Reader(nn.Module):
    """The BiLSTM, over any word vectors and their tags: DHG sections 3.1-3.2, GCGCN eq. 1."""

    def __init__(self, recipe: Recipe, inputs: int, num_types: int) -> None:
        super().__init__()
        self.augmented, self.ranked, width = "augmentation" not in recipe.without, recipe.ranked, recipe.width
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

    def tags(self, layout: Layout, alike: Index) -> tuple[Tags, Index]:
        """alike [W] is the first word with each word's vector. Also gives a word for each of the U rows."""
        entity = layout.word_entity()
        types = np.append(layout.entity_type + 1, 0)[entity]
        numbers = np.append((ranks(layout) if self.ranked else layout.entity_number) % COREFERENCE_ROWS + 1, 0)[entity]
        keys = (types * (COREFERENCE_ROWS + 1) + numbers) * len(alike) + alike
        _, word, rows = np.unique(keys, return_index=True, return_inverse=True)
        tensors = map(torch.from_numpy, (types[word], numbers[word], rows))
        return Tags._make([*tensors, Sequences(layout.lengths)]), word

    def read(self, x: Tensor, tags: Tags) -> Tensor:
        """[U, inputs] -> [W, d]."""
        frozen = 0 if x.requires_grad else x.shape[1]
        if self.augmented:
            x = torch.cat([x, self.types.index_select(0, tags.types), self.numbers.index_select(0, tags.numbers)], 1)
        rows: Tensor | None = tags.rows
        if self.training or not self.lstm:  # dropout makes each word's input its own
            x, rows = self.dropout(x.index_select(0, tags.rows)), None  # [W, inputs]
        if self.lstm:
            x = bilstm(x, tags.documents, [*self.lstm.parameters()], rows, frozen)  # [W, 2d]
        return self.dropout(self.project(x))  # DHG eq. 5


class LSTMEncoder(Reader):
    """A word's vector is the mean of its pieces' rows in a table."""

    def __init__(self, recipe: Recipe, table: Tensor, num_types: int) -> None:
        super().__init__(recipe, table.shape[1], num_types)
        self.table: Tensor
        if recipe.vectors == "random":
            self.table = nn.Parameter(table.clone())
        else:
            self.register_buffer("table", table.to(torch.float16, copy=True))

    def inputs(self, layout: Layout, tokens: list[str], vocabulary: Vocabulary) -> tuple[Tensor, Mean, Tags]:
        seen: dict[str, int] = {}
        first = np.fromiter(map(seen.setdefault, tokens, range(len(tokens))), np.int64, len(tokens))
        tags, word = self.tags(layout, first)
        pieces, row = vocabulary.word_by_word([tokens[number] for number in word.tolist()])
        return torch.from_numpy(pieces), Mean(np.arange(len(pieces)), row, len(pieces), len(word)), tags

    def forward(self, words: tuple[Tensor, Mean, Tags]) -> Tensor:
        pieces, mean, tags = words
        return self.read(mean(self.table.index_select(0, pieces).to(self.project.weight.dtype)), tags)
