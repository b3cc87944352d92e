"""Sequences that lie end to end: checked and sorted once, on the host, for any number of calls."""

import copy
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from docgraph.ops import native

LIMIT = 2**31 - 1  # the kernels index with int32


class Sequences:
    """Rows in sequences of the given `lengths`, one after another. They are built on the CPU; `to` moves them."""

    def __init__(self, lengths: Tensor | ArrayLike):
        sizes = native.indices(lengths, "lengths", (None,), LIMIT)
        self.lengths, self.num_rows = sizes.tolist(), int(sizes.sum())
        if self.num_rows > LIMIT:
            raise ValueError(f"sequences hold fewer than 2^31 rows, not {self.num_rows}; split the batch")
        order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]  # the longest first
        starts = (sizes.cumsum() - sizes)[order]
        self.running = np.bincount(sizes)[:0:-1].cumsum()[::-1].copy()  # [longest] the sequences that reach each step
        # torch's packed form holds each sequence's first row, then each one's second, and so on.
        step = np.arange(len(self.running)).repeat(self.running)
        rank = np.arange(self.num_rows) - (self.running.cumsum() - self.running)[step]
        packed, places = starts[rank] + step, np.empty((2, self.num_rows), np.int64)
        places[:, packed] = np.arange(self.num_rows), rank * len(self.running) + step
        spans = np.stack([starts, sizes[order]], 1)
        self._index = torch.from_numpy(np.concatenate([packed, places.ravel(), spans.ravel()], dtype=np.int32))

    @property
    def packed(self) -> Tensor:
        """[2, N]: the row at each place of the packed form, and the place of each row."""
        return self._index[: 2 * self.num_rows].view(2, -1)

    @property
    def padded(self) -> Tensor:
        """[N]: the place of each row in a flattened [B, longest]."""
        return self._index[2 * self.num_rows : 3 * self.num_rows]

    @property
    def spans(self) -> Tensor:
        """[B, 2]: the first row and the length of each sequence that is not empty, the longest first."""
        return self._index[3 * self.num_rows :].view(-1, 2)

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        """These sequences on `device`, in one copy. With `non_blocking` the host does not wait for it."""
        moved = copy.copy(self)
        [moved._index] = native.transfer([self._index], device, non_blocking)
        return moved

    def check(self, x: Tensor, name: str) -> None:
        if x.shape[:1] != (self.num_rows,):
            raise ValueError(f"the sequences have {self.num_rows} rows, but {name} has shape {list(x.shape)}")
        if x.device != self._index.device:
            raise ValueError(f"{name} is on {x.device} and the sequences on {self._index.device}: call sequences.to")
