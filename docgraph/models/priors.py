"""What the training set says of a pair's ids: an opt-in input of the context head, in neither paper.

Masking keeps a network from learning names by heart, and so from learning what is known of them. These counts tell it.
"""

import hashlib
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from docgraph.models.batch import Index, Layout
from docgraph.models.labels import gold
from docgraph.schema import Schema


class Priors(nn.Module):
    """For a pair, its head and its tail: how many training documents gave it no relation, and how many each one."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.schema, self.outcomes = schema, 1 + len(schema.relations)
        self.width = 3 * self.outcomes
        self.table = np.zeros((0, 1 + self.outcomes), np.int64)  # a key and its counts, sorted; it stays on the host

    def get_extra_state(self) -> Tensor:
        return torch.from_numpy(self.table)

    def set_extra_state(self, state: Tensor) -> None:
        self.table = state.cpu().numpy()

    def learn(self, layouts: Iterable[Layout]) -> None:
        """Count these documents, in place of any earlier ones."""
        keys, votes, _ = zip(*(self._votes(layout, self._keys(layout)) for layout in layouts), strict=True)
        known, row = np.unique(np.concatenate(keys), return_inverse=True)
        counts = np.zeros((len(known), self.outcomes), np.int64)
        np.add.at(counts, row, np.concatenate(votes))
        self.table = np.column_stack([known, counts])

    def features(self, layout: Layout) -> Tensor:
        """[P, width]. In training a document's own votes are taken out: it must look as a new one would."""
        keys = self._keys(layout)
        first, after = (np.searchsorted(self.table[:, 0], keys, side) for side in ("left", "right"))
        counts = np.zeros((len(keys), self.outcomes), np.float32)
        counts[first < after] = self.table[first[first < after], 1:]
        if self.training:
            _, votes, own = self._votes(layout, keys)
            counts -= votes[own]
        return torch.from_numpy(np.log1p(counts.clip(0)).reshape(-1, self.width))

    def _keys(self, layout: Layout) -> Index:
        """[3P] hashes of each pair, of its head as a head and of its tail as a tail. Undirected, the roles are one."""
        names = (f"{entity.type.casefold()} {entity.id}".encode(errors="replace") for entity in layout.entities)
        hashes = np.frombuffer(b"".join(hashlib.blake2b(name, digest_size=8).digest() for name in names), "<i8")
        head, tail = hashes[layout.pair_head], hashes[layout.pair_tail] * (1 if self.schema.undirected else 3)
        return np.stack([head + tail, head, tail], axis=1).ravel()

    def _votes(self, layout: Layout, keys: Index) -> tuple[Index, NDArray[np.bool_], Index]:
        """A document votes once on each of its keys: V keys, their votes [V, outcomes], and the vote of each key."""
        document = layout.entity_document[layout.pair_head].repeat(3)
        voted, vote = np.unique(np.stack([keys, document], axis=1), axis=0, return_inverse=True)
        related = np.zeros((len(voted), self.outcomes - 1), bool)
        np.logical_or.at(related, vote.ravel(), gold(layout, self.schema).repeat(3, axis=0) > 0)
        return voted[:, 0], np.column_stack([~related.any(1), related]), vote.ravel()
