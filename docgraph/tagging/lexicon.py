"""A vocabulary such as MeSH, in a form that loads without parsing: its names are sorted hashes."""

import gzip
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from docgraph.errors import InputError
from docgraph.tagging.spelling import Hashes, Index, hashed, plain

Term = tuple[str, str, str]  # type, id, name

LONGEST = 8  # tokens in a name that is sought in running text
GROUPS = 6  # of concepts that the network tells apart
MARKS = 4 * GROUPS  # a token is a whole name, or its first, an inner or its last token
MOST_TYPES = 100
GUESSED = "Disease"  # a disease has many wordings, but a drug that is spelt a little otherwise is another drug
SUPPLEMENTARY = re.compile(r"C\d{6,9}")  # MeSH's records of rare things, beside its descriptors


def bare(id: str) -> str:
    return id[5:] if id[:5].upper() == "MESH:" else id


def read_terms(path: Path) -> list[Term]:
    """Rows of type, id and name with tabs between, plain or gzip. An id's first name is its preferred one."""
    terms = []
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                fields = [field.strip() for field in line.strip().split("\t")]
                if len(fields) == 3 and all(fields):
                    terms.append((fields[0], bare(fields[1]), fields[2]))
                elif any(fields):
                    raise InputError(f"{path}, line {number}: write a term as 'type id name', with tabs between")
    except (OSError, EOFError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: cannot be read ({error}); give a table of terms in UTF-8") from error
    if terms and [field.lower() for field in terms[0]] == ["type", "id", "name"]:
        del terms[0]
    if not 0 < len(types := {type for type, _, _ in terms}) <= MOST_TYPES:
        raise InputError(f"{path}: its first column has {len(types)} types; give terms of 1 to {MOST_TYPES} types")
    return terms


class Lexicon:
    """Concepts are numbered by id. An entry holds a name's hash in its high bits and its concept in the low ones."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.types: tuple[str, ...] = tuple(arrays["types"].tolist())
        self.kinds = arrays["kinds"]  # each concept's index into types, plus their number if it is supplementary
        self.ids, self.names = arrays["ids"], Lines(arrays["names"])
        self.wordings = Lines(arrays["wordings"])  # "id\tplain name", for training a guesser
        self.entries = np.cumsum(arrays["gaps"].T.copy().view("<u8"), dtype=np.uint64)
        self.low = _low_bits(len(self.kinds))
        bits = max(len(self.entries).bit_length() + 3, 18)
        self.sieve, self.shift = np.zeros(1 << bits, bool), np.uint64(64 - bits)  # spares nine searches in ten
        self.sieve[self.entries >> self.shift] = True

    @classmethod
    def of(cls, terms: Iterable[Term]) -> Self:
        """A name of several concepts goes to the one that prefers it, and else to the one listed first."""
        terms = list(terms)
        preferred = {id: (type, name) for type, id, name in reversed(terms)}
        types, ids = sorted({type for type, _ in preferred.values()}), sorted(preferred)
        number = {id: place for place, id in enumerate(ids)}
        terms.sort(key=lambda term: preferred[term[1]][1] != term[2])
        names = plain([name for _, _, name in terms])
        keys = hashed([name.replace(" ", "") for name in names])[0] & ~_low_bits(len(ids))
        entries = keys | np.array([number[id] for _, id, _ in terms], np.uint64)
        wordings = {
            f"{id}\t{' '.join(sorted(name.split()))}"  # the guesser does not read the order of words
            for (type, id, _), name in zip(terms, names, strict=True)
            if type == GUESSED and not SUPPLEMENTARY.fullmatch(id)
        }
        kinds = [types.index(preferred[id][0]) + len(types) * bool(SUPPLEMENTARY.fullmatch(id)) for id in ids]
        arrays = {
            "types": np.array(types, str),
            "kinds": np.array(kinds, np.uint8),
            "ids": np.array([id.encode() for id in ids], bytes),
            "names": Lines.pack(preferred[id][1] for id in ids),
            "wordings": Lines.pack(sorted(wordings)),
            "gaps": _gaps(entries[keys > 0][np.unique(keys[keys > 0], return_index=True)[1]]),
        }
        return cls(arrays)

    def arrays(self) -> dict[str, np.ndarray]:
        texts = {name: np.frombuffer(getattr(self, name).data, np.uint8) for name in ("names", "wordings")}
        return {
            "types": np.array(self.types, str),
            "kinds": self.kinds,
            "ids": self.ids,
            "gaps": _gaps(self.entries),
            **texts,
        }

    def number(self, id: str) -> int | None:
        key = id.encode(errors="replace")
        place = int(self.ids.searchsorted(np.array(key, self.ids.dtype)))  # in another dtype, all ids would be copied
        return place if place < len(self.ids) and self.ids[place] == key else None

    def type_of(self, id: str) -> str | None:
        number = self.number(id)
        return None if number is None else self._type(number)

    def _type(self, number: int) -> str:
        return self.types[self.kinds.item(number) % len(self.types)]

    def short_names(self, type: str) -> list[str]:
        """The preferred names of this type that are short enough for running text."""
        fits = (self.kinds % len(self.types) == self.types.index(type)) & (np.diff(self.names.starts) < 24)
        return [self.names[number] for number in np.flatnonzero(fits).tolist()]

    def find(self, names: Sequence[str]) -> list[tuple[str, str] | None]:
        """The type and id of each normalised name."""
        found: list[tuple[str, str] | None] = [None] * len(names)
        for place, concept in zip(*(part.tolist() for part in self._search(hashed(names)[0])), strict=True):
            found[place] = self._type(concept), self.ids.item(concept).decode()
        return found

    def marks(self, hashes: Hashes, scales: Hashes, room: Index) -> Index:
        """MARKS bits for each token, given its hash and scale and how many tokens its sentence has from it on."""
        marks = np.zeros(len(hashes), np.int64)
        window, scale, worded = hashes, scales, hashes > 0
        for length in range(1, min(LONGEST, len(hashes)) + 1):
            fitting = np.flatnonzero((room >= length)[: len(window)] & worded[: len(window)] & worded[length - 1 :])
            found, concept = self._search(window[fitting])
            first, shift = fitting[found], 4 * (self.kinds[concept].astype(np.int64) % GROUPS)
            for step, mark in enumerate([1] if length == 1 else [2, *[4] * (length - 2), 8]):
                marks[first + step] |= mark << shift
            window, scale = window[:-1] + scale[:-1] * hashes[length:], scale[:-1] * scales[length:]
        return marks

    def _search(self, hashes: Hashes) -> tuple[Index, Index]:
        """Which of the hashes are names, and of which concepts."""
        places = np.flatnonzero(self.sieve[(hashes >> self.shift).view(np.int64)])
        places = places[np.argsort(hashes[places])]  # searches in order stay in the cache
        keys = hashes[places] & ~self.low
        entries = self.entries.take(np.searchsorted(self.entries, keys), mode="clip")
        same = entries & ~self.low == keys
        return places[same], (entries[same] & self.low).astype(np.int64)


def _low_bits(concepts: int) -> np.uint64:
    return np.uint64((1 << concepts.bit_length()) - 1)


def _gaps(entries: Hashes) -> NDArray[np.uint8]:
    """[8, entries]: the steps between them, a byte at a time, which compress by a quarter."""
    return np.diff(entries, prepend=np.uint64(0)).astype("<u8").view(np.uint8).reshape(-1, 8).T.copy()


class Lines:
    """The lines of a text, each decoded when it is asked for."""

    def __init__(self, text: NDArray[np.uint8]) -> None:
        self.data, self.starts = text.tobytes(), np.append(0, np.flatnonzero(text == ord("\n")) + 1)

    @staticmethod
    def pack(lines: Iterable[str]) -> NDArray[np.uint8]:
        return np.frombuffer("".join(f"{line}\n" for line in lines).encode(), np.uint8)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, number: int) -> str:
        return self.data[self.starts.item(number) : self.starts.item(number + 1) - 1].decode()
