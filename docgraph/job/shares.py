"""How the input is cut: into shares of whole files for the processes of torchrun, and those into chunks for workers.

The cuts depend on the input alone. So every batch, and with it every bit of a score, is the same however many
processes there are.
"""

import os
import pickle
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from docgraph.errors import InputError
from docgraph.formats.files import split
from docgraph.formats.records import Record

SMALL_FILE = 8_192  # bytes: too few documents to fill a batch


class Chunk(NamedTuple):
    share: int
    records: list[tuple[str, Record | InputError]]  # each after its file's path


def size(path: str) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else SMALL_FILE


def shares(paths: list[str]) -> list[list[str]]:
    """A file each, or about 128 small ones. Their names place the cuts, so that a new file changes only one share."""
    groups: list[list[str]] = []
    joinable = False
    for path in paths:
        small = size(path) < SMALL_FILE
        if not (small and joinable and zlib.crc32(os.fsencode(os.path.basename(path))) % 128):
            groups.append([])
        groups[-1].append(path)
        joinable = small
    return groups


def chunks(numbered: Iterable[tuple[int, list[str]]], characters: int) -> Iterator[Chunk]:
    """The shares' records, about so many characters at a time. Every share gives a chunk."""
    for number, paths in numbered:
        chunk, total = Chunk(number, []), 0
        for path in paths:
            for record in split(path):
                if total >= characters:
                    yield chunk
                    chunk, total = Chunk(number, []), 0
                chunk.records.append((path, record))
                total += 200 + (
                    len(pickle.dumps(record.content)) if isinstance(record, Record) else 0
                )  # empty ones take room too
        yield chunk
