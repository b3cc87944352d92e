"""Words to vectors in context, by a pretrained BERT-like transformer. It reads windows that overlap by half or more."""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from docgraph.document import Document
from docgraph.errors import InputError
from docgraph.models.batch import Index, Layout
from docgraph.models.encoders import Reader, Tags
from docgraph.models.recipe import Recipe
from docgraph.models.vocabulary import Vocabulary
from docgraph.nn import Dropout, Linear, Mean
from docgraph.ops import Sequences, dense, self_attention

UNPADDED = ("bert", "camembert", "roberta", "xlm-roberta")  # whose layers `_layer` can run
GROUP = 16  # windows read at a time, so that a long document needs little memory
MEMORY = 3 << 30  # bytes of frozen layers' states that training keeps


class Windows(NamedTuple):
    """End to end: T pieces in all."""

    pieces: Tensor  # [T]
    positions: Tensor  # [T]
    sequences: Sequences

    @classmethod
    def of(cls, rows: list[Index]) -> Self:
        positions = np.concatenate([np.arange(len(row)) for row in rows])
        return cls(torch.from_numpy(np.concatenate(rows)), torch.from_numpy(positions), Sequences(list(map(len, rows))))


Words = tuple[list[Windows], Mean, Tags | None]


class Memory(dict[Any, Tensor]):
    """The frozen layers' states of each window. The averaged copy of a model shares it, as it does those layers."""

    size = 0

    def __deepcopy__(self, memo: Any) -> Self:
        return self


class TransformerEncoder(nn.Module):
    """A word is the mean of its pieces, projected to the graph's width or, with `lstm_on_layer`, read by a BiLSTM."""

    def __init__(self, recipe: Recipe, transformer: Any, num_types: int) -> None:
        super().__init__()
        self.transformer, config = transformer.requires_grad_(), transformer.config
        transformer.pooler = None
        for module in transformer.modules():  # ours hold the same state
            module.__class__ = {nn.Linear: Linear, nn.Dropout: Dropout}.get(type(module), type(module))
        self.unpadded = config.model_type in UNPADDED and not config.is_decoder
        # RoBERTa's positions start after its padding index.
        self.first_position = getattr(getattr(transformer, "embeddings", None), "padding_idx", -1) + 1
        self.window = min(config.max_position_embeddings - self.first_position, 512)
        self.reader = Reader(recipe, config.hidden_size, num_types) if recipe.lstm_on_layer else None
        self.project = nn.Identity() if self.reader else Linear(config.hidden_size, recipe.width)
        self.dropout = Dropout(recipe.dropout)
        self.frozen_layers, self.masking = recipe.frozen_layers, recipe.masking
        frozen: list[nn.Module] = []
        if count := recipe.frozen_layers:
            stacks = [m for m in transformer.modules() if isinstance(m, nn.ModuleList) and len(m) >= count]
            if not stacks:
                raise InputError(f"{recipe.encoder} has fewer than {count} layers: lower frozen_layers")
            frozen = [transformer.embeddings, *stacks[0][:count]]
        for module in frozen:
            module.requires_grad_(False)
        self.without_dropout = frozen if recipe.encoder_dropout else [transformer]  # always where nothing learns
        self.memory: Memory | None = None

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.without_dropout:
            module.eval()
        if mode and self.frozen_layers:  # a model that only predicts reads no window twice
            self.memory = Memory()
        return self

    def reuse_states(self, other: Self) -> None:
        """Members compute their frozen layers once between them, unless an earlier run has trained those apart."""
        pairs = zip(self.transformer.parameters(), other.transformer.parameters(), strict=True)
        if all(own.requires_grad or own.equal(theirs) for own, theirs in pairs):
            self.memory = other.memory

    def inputs(self, layout: Layout, tokens: list[str], vocabulary: Vocabulary) -> Words:
        """Each piece is read in the window where it is nearest the middle."""
        opening, closing = (np.array(marks, np.int64) for marks in (vocabulary.opening, vocabulary.closing))
        room = self.window - len(opening) - len(closing)
        rows, words, places, total = [], [], [], 0
        for document, offset in zip(layout.documents, layout.offsets, strict=True):
            pieces, word, place = self._pieces(document, tokens[offset : offset + len(document.tokens)], vocabulary)
            size = min(room, len(pieces))
            first = np.append(np.arange(0, len(pieces) - size, max(room // 2, 1)), len(pieces) - size)
            middle, length = first + (size - 1) / 2, len(opening) + size + len(closing)
            nearest = np.searchsorted((middle[1:] + middle[:-1]) / 2, place)
            words.append(offset + word)
            places.append(total + nearest * length + len(opening) + place - first[nearest])
            rows += [np.concatenate([opening, pieces[at : at + size], closing]) for at in first]
            total += len(first) * length
        groups = [Windows.of(rows[at : at + GROUP]) for at in range(0, len(rows), GROUP)]
        word, tags = np.concatenate(words), None
        if self.reader:
            tags, _ = self.reader.tags(layout, np.arange(len(tokens)))
            word = tags.rows.numpy()[word]
        return groups, Mean(np.concatenate(places), word, total, len(tokens)), tags

    def _pieces(self, document: Document, tokens: list[str], vocabulary: Vocabulary) -> tuple[Index, Index, Index]:
        if getattr(self.transformer.config, "word_by_word", False):  # as checkpoints of format 1 were trained
            pieces, word = vocabulary.word_by_word(tokens)
            return pieces, word, np.arange(len(pieces))
        return vocabulary.running_text(tokens, _spaced(document, tokens))

    def forward(self, words: Words) -> Tensor:
        groups, word_mean, tags = words
        states = [self.project(self._unpadded(group) if self.unpadded else self._padded(group)) for group in groups]
        x = word_mean(torch.cat(states))
        return self.reader.read(x, tags) if self.reader and tags else self.dropout(x)  # [W, d]

    def _padded(self, windows: Windows) -> Tensor:
        """Any transformer, as it was written: [T, hidden]."""
        places, shape = windows.sequences.padded, (len(windows.sequences.lengths), max(windows.sequences.lengths))
        extra = min(-shape[1] % 16, self.window - shape[1])  # few shapes, so few compiled products
        pieces, mask = (
            F.pad(values.new_zeros(shape[0] * shape[1]).index_put_((places,), values).view(shape), (0, extra))
            for values in (windows.pieces, torch.ones_like(windows.pieces))
        )
        states = self.transformer(input_ids=pieces, attention_mask=mask).last_hidden_state
        return states[:, : shape[1]].flatten(0, 1).index_select(0, places)

    def _unpadded(self, windows: Windows) -> Tensor:
        """The same for BERT's own architecture, with no padding and no wait for a GPU."""
        repeats = self.memory is not None and windows.pieces.is_cpu and not (self.training and self.masking)
        x = self._remembered(windows) if repeats else self._frozen(windows)
        for layer in self.transformer.encoder.layer[self.frozen_layers :]:
            x = _layer(layer, x, windows.sequences)
        return x

    def _frozen(self, windows: Windows) -> Tensor:
        """The embeddings and the frozen layers. Autograd records nothing of weights that need no gradient."""
        positions = windows.positions + self.first_position
        x = self.transformer.embeddings(input_ids=windows.pieces[None], position_ids=positions[None])[0]
        for layer in self.transformer.encoder.layer[: self.frozen_layers]:
            x = _layer(layer, x, windows.sequences)
        return x

    def _remembered(self, windows: Windows) -> Tensor:
        """A new window is read alone, so that no bit of its states depends on when it was met: runs resume exactly."""
        assert self.memory is not None
        weight, states = self.transformer.get_input_embeddings().weight, []
        for row in windows.pieces.split(windows.sequences.lengths):
            key = row.numpy().tobytes(), dense.compute_dtype(weight), weight._version
            if (state := self.memory.get(key)) is None:
                state = self._frozen(Windows.of([row.numpy()]))
                if self.memory.size + state.nbytes <= MEMORY:
                    self.memory[key], self.memory.size = state, self.memory.size + state.nbytes
            states.append(state)
        return torch.cat(states)


def _layer(layer: Any, x: Tensor, windows: Sequences) -> Tensor:
    """One of BERT's layers: [T, hidden] -> [T, hidden]."""
    own = layer.attention.self
    heads = (own.num_attention_heads, -1)
    query, key, value = (part(x).unflatten(1, heads) for part in (own.query, own.key, own.value))
    attended = self_attention(query, key, value, windows, own.dropout.p if layer.training else 0.0)
    x = layer.attention.output(attended.flatten(1), x)
    return layer.output(layer.intermediate(x), x)


def _spaced(document: Document, tokens: list[str]) -> list[bool]:
    """Whether each token follows a space: as in the text, and always where training has put two words side by side."""
    spans, own = document.spans, document.tokens
    return [
        n > 0
        and (
            not len(spans)
            or spans[2 * n] > spans[2 * n - 1]
            or ((token, tokens[n - 1]) != (own[n], own[n - 1]) and (tokens[n - 1][-1:] + token[:1]).isalnum())
        )
        for n, token in enumerate(tokens)
    ]
