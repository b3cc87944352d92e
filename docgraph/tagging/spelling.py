"""Strings as numbers, many at a time. Saved taggers depend on every rule and constant here."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]
Index = NDArray[np.int64]

BASE = np.uint64(0x9E3779B97F4A7C15)  # of polynomial hashes modulo 2^64, whose high bits are the good ones
GREEK = {code: unicodedata.name(chr(code)).split()[-1].lower() for code in range(0x3B1, 0x3CA)}
BRITISH = ("ae", "e"), ("oe", "e"), ("our", "or"), ("sulph", "sulf")
FOREIGN = re.compile(r"[^\x00-\x7f]+")
MARKS = re.compile(r"[^\w\n]+|_")
SHAPES = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789", 26 * "A" + 26 * "a" + 10 * "0")


def plain(names: Sequence[str]) -> list[str]:
    """Each name in lower case and American spelling, with Greek letters spelt out, no accents and spaces for marks."""
    text = "\n".join([name.replace("\n", " ") for name in names])
    text = FOREIGN.sub(_unaccented, text).lower()
    for british, american in BRITISH:
        text = text.replace(british, american)
    return MARKS.sub(" ", text).split("\n") if names else []


def _unaccented(match: re.Match[str]) -> str:
    letters = unicodedata.normalize("NFKD", match[0].replace("\u2122", "")).lower().translate(GREEK)  # no "TM"
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def normalised(names: Sequence[str]) -> list[str]:
    """What two spellings of a name share: "MK-801", "MK 801" and "mk801" are one."""
    return [name.replace(" ", "") for name in plain(names)]


def shapes(words: Sequence[str]) -> list[str]:
    """ "Aaaa" for "Cisplatin", "AA000" for "MK8011"."""
    text = "\n".join(words).translate(SHAPES)
    for mark in "Aa0":
        text = re.sub(4 * mark + "+", 3 * mark, text)
    return text.split("\n")


def hashed(strings: Sequence[str]) -> tuple[Hashes, Hashes]:
    """Each string's hash and scale: the hash of a + b is hash(a) + scale(a) * hash(b). The empty string's is 0."""
    codes, lengths = _codes(strings)
    powers = np.cumprod(np.append(np.uint64(1), np.full(lengths.max(initial=0), BASE)), dtype=np.uint64)
    ends = np.cumsum(lengths)
    places = np.arange(len(codes)) - np.repeat(ends - lengths, lengths)
    sums = np.append(np.uint64(0), np.cumsum(codes * powers[places + 1]))
    return sums[ends] - sums[ends - lengths], powers[lengths]


def grams(words: Sequence[str], rows: int) -> tuple[Index, Index]:
    """Table rows for each run of four characters in "<word>", and for the word; and how many each word has."""
    codes, lengths = _codes([f"<{word}>\0\0\0" for word in words])
    runs = codes.copy()
    for shift in 1, 2, 3:
        runs[:-shift] = runs[:-shift] * BASE + codes[shift:]
    ends = np.cumsum(lengths)
    runs[ends - 4] = hashed(words)[0]  # in place of ">" and the padding
    kept = np.ones(len(codes), bool)
    kept[ends - 1] = kept[ends - 2] = kept[ends - 3] = False
    return bucket(runs[kept], rows), lengths - 3


def bucket(hashes: Hashes, rows: int) -> Index:
    return ((hashes * BASE) >> np.uint64(32)).astype(np.int64) % rows


def _codes(strings: Sequence[str]) -> tuple[Hashes, Index]:
    codes = np.frombuffer("".join(strings).encode("utf-32-le", "surrogatepass"), "<u4")
    return codes.astype(np.uint64), np.fromiter(map(len, strings), np.int64, len(strings))
