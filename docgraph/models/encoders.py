"""Words to vectors in context: a BiLSTM or a BERT-like transformer."""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from docgraph.errors import InputError
from docgraph.models.batch import Index, Layout, ranges, starts
from docgraph.models.network import tag_table
from docgraph.models.recipe import TAG_WIDTH, Recipe
from docgraph.models.vocabulary import Vocabulary
from docgraph.nn import Dropout, Linear, Mean

COREFERENCE_ROWS = 32  # later entities of a document wrap around and share the rows of earlier ones


def _pieces(tokens: list[str], vocabulary: Vocabulary) -> tuple[Index, Index]:
    """All pieces in a row, and the word of each."""
    words = list(map(vocabulary.pieces, tokens))
    counts = np.fromiter(map(len, words), np.int64, len(words))
    return np.fromiter(chain.from_iterable(words), np.int64), np.repeat(np.arange(len(words)), counts)


class Sequences(NamedTuple):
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
        word_mean = Mean(np.arange(len(pieces)), word, len(pieces), len(tokens))
        return cls(torch.from_numpy(pieces), word_mean, *map(torch.from_numpy, (types, numbers, grids, places)))


class Windows(NamedTuple):
    """For a transformer: windows that overlap by half or more. A piece is read where it is nearest the middle."""

    pieces: Tensor  # [windows, longest]
    mask: Tensor  # the same; 0 for padding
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
        word_mean = Mean(np.concatenate(places), word, grid.size, len(tokens))
        return cls(torch.from_numpy(grid), torch.from_numpy(mask.astype(np.int64)), word_mean)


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
        # Two one-way LSTMs on a padded batch equal a BiLSTM on a packed one, and are four times as fast on a CPU.
        self.lstms = nn.ModuleList(nn.LSTM(inputs, width) for _ in range(0 if "lstm" in recipe.without else 2))
        self.project = Linear(2 * width if self.lstms else inputs, width)
        self.dropout = Dropout(recipe.dropout)

    def inputs(self, layout: Layout, tokens: list[str], vocabulary: Vocabulary) -> Sequences:
        return Sequences.of(layout, tokens, vocabulary)

    def forward(self, words: Sequences) -> Tensor:
        x = words.word_mean(self.table.index_select(0, words.pieces).to(self.project.weight.dtype))
        if self.augmented:
            x = torch.cat([x, self.types.index_select(0, words.types), self.numbers.index_select(0, words.numbers)], 1)
        x = self.dropout(x)  # [W, inputs]
        states = []
        for lstm, grid, places in zip(self.lstms, words.grids, words.places, strict=False):
            with torch.autocast(x.device.type, enabled=False):  # torch's mixed LSTM fails on a CPU without bfloat16
                padded, _ = lstm(x.index_select(0, grid.flatten()).unflatten(0, grid.shape))  # [longest, B, d]
            states.append(padded.flatten(0, 1).index_select(0, places))
        return self.dropout(self.project(torch.cat(states, 1) if states else x))  # [W, d], DHG eq. 5


class TransformerEncoder(nn.Module):
    """A word is the mean of its pieces, projected to the graph's width."""

    def __init__(self, recipe: Recipe, transformer: Any) -> None:
        super().__init__()
        self.transformer = transformer.requires_grad_()
        transformer.pooler = None
        transformer.set_attn_implementation("eager")  # in bfloat16, torch's fused CPU attention is the slower one
        config = transformer.config
        # RoBERTa's positions start after its padding index.
        reserved = getattr(getattr(transformer, "embeddings", None), "padding_idx", -1) + 1
        self.window = min(config.max_position_embeddings - reserved, 512)
        self.project = Linear(config.hidden_size, recipe.width)
        self.dropout = Dropout(recipe.dropout)
        frozen: list[nn.Module] = []
        if recipe.frozen_layers:
            stacks = [
                m for m in transformer.modules() if isinstance(m, nn.ModuleList) and len(m) >= recipe.frozen_layers
            ]
            if not stacks:
                raise InputError(f"{recipe.encoder} has fewer than {recipe.frozen_layers} layers: lower frozen_layers")
            frozen = [transformer.embeddings, *stacks[0][: recipe.frozen_layers]]
        for module in frozen:
            module.requires_grad_(False)
        self.without_dropout = frozen if recipe.encoder_dropout else [transformer]  # always where nothing learns

    def train(self, mode: bool = True) -> "TransformerEncoder":
        super().train(mode)
        for module in self.without_dropout:
            module.eval()
        return self

    def inputs(self, layout: Layout, tokens: list[str], vocabulary: Vocabulary) -> Windows:
        return Windows.of(layout, tokens, vocabulary, self.window)

    def forward(self, words: Windows) -> Tensor:
        states = [  # a few windows at a time, so that a long document needs little memory
            self.project(self.transformer(input_ids=pieces, attention_mask=mask).last_hidden_state)
            for pieces, mask in zip(words.pieces.split(16), words.mask.split(16), strict=True)
        ]
        return self.dropout(words.word_mean(torch.cat(states).flatten(0, 1)))  # [W, d]


def pretrained(name: str) -> tuple[Tokenizer, Any]:
    """A hub model's or folder's tokenizer, set up for one word at a time, and its transformer."""
    from transformers import AutoModel, AutoTokenizer, logging

    logging.set_verbosity_error()  # or it lists the pre-training head's weights, which we do not need
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, add_prefix_space=True).backend_tokenizer
        transformer = AutoModel.from_pretrained(name, dtype=torch.float32)
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(f"cannot load the encoder {name}: give lstm, a hub name or a folder ({cause})") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer, transformer


def untrained(config: dict[str, Any]) -> Any:
    """A transformer of a given shape, to load weights into. It needs no network."""
    from transformers import AutoConfig, AutoModel

    return AutoModel.from_config(AutoConfig.for_model(**config), dtype=torch.float32)
