"""Mentions as tags, and back. Tag 0 is outside; type k has 4k + 1 to 4k + 4: a whole mention, its first, an inner
and its last token."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from docgraph.document import Document
from docgraph.tagging.spelling import Index

LONGEST = 32  # tokens in a mention
UNLIKELY = -3  # no mention is sought that starts with lower odds


class Span(NamedTuple):
    start: int  # in tokens
    end: int
    type: str
    odds: float  # the log odds of its tags against "outside", per token


def places(document: Document) -> set[tuple[int, int, str]]:
    """The characters and type of each mention, with an id or without."""
    spans = document.spans
    linked = {(spans[2 * m.start], spans[2 * m.end - 1], e.type) for e in document.entities for m in e.mentions}
    return linked | set(document.unlinked_spans)


def encode(document: Document, types: Sequence[str]) -> Index:
    """A tag for each token. Of mentions that overlap, the longest counts."""
    tags, number = np.zeros(len(document.tokens), np.int64), {type.casefold(): k for k, type in enumerate(types)}
    starts, ends = document.spans[::2], document.spans[1::2]
    for start, end, type in sorted(places(document), key=lambda place: (place[0] - place[1], place)):
        first, last = bisect_right(ends, start), bisect_left(starts, end)
        if type.casefold() in number and not tags[first:last].any():
            tags[first:last] = 4 * number[type.casefold()] + np.array(
                [1] if last - first == 1 else [2, *[3] * (last - first - 2), 4]
            )
    return tags


def room(documents: Sequence[Document]) -> Index:
    """For each token, how many its sentence has from it on."""
    lengths = sentence_lengths(documents)
    return np.repeat(np.cumsum(lengths), lengths) - np.arange(lengths.sum())


def sentence_lengths(documents: Sequence[Document]) -> Index:
    steps: np.ndarray = np.diff(np.array([border for document in documents for border in document.borders], np.int64))
    return steps[steps > 0]  # the others lead to the next document


def decode(logits: np.ndarray, documents: Sequence[Document], types: Sequence[str]) -> list[list[Span]]:
    """From logits [tokens, tags], each document's likeliest set of mentions that do not overlap."""
    ratios = logits[:, 1:] - logits[:, :1]  # against "outside"
    whole, first, inner, last = (ratios[:, place::4] for place in range(4))  # each [tokens, types]
    start, kind = np.nonzero(np.maximum(whole, first) > UNLIKELY)
    window = np.minimum(start[:, None] + np.arange(LONGEST), len(logits) - 1), kind[:, None]
    gain = inner[window]  # [starts, LONGEST], which becomes the odds of the mention of each length
    gain[:, 0] = first[start, kind]
    gain = np.concatenate([whole[start, kind][:, None], gain.cumsum(1)[:, :-1] + last[window][:, 1:]], 1)
    row, extra = np.nonzero((gain > 0) & (np.arange(LONGEST) < room(documents)[start, None]))
    order = np.argsort(start[row] + extra, kind="stable")
    row, extra = row[order], extra[order]
    start, end, kind, gain = start[row], start[row] + extra + 1, kind[row], gain[row, extra]
    chosen = _best_apart(start, end, gain.tolist())
    start, end, kind, odds = start[chosen], end[chosen], kind[chosen], (gain / (end - start))[chosen]

    firsts = np.cumsum([0, *(len(document.tokens) for document in documents)])
    owner = np.searchsorted(firsts, start, side="right") - 1
    columns = (column.tolist() for column in (owner, start - firsts[owner], end - firsts[owner], kind, odds))
    found: list[list[Span]] = [[] for _ in documents]
    for number, begin, stop, type, value in zip(*columns, strict=True):
        found[number].append(Span(begin, stop, types[type], value))
    return found


def _best_apart(start: Index, end: Index, gains: list[float]) -> list[int]:
    """Of intervals sorted by their ends, those that gain the most together without overlapping."""
    earlier, best = np.searchsorted(end, start, side="right").tolist(), [0.0]  # best[n]: of the first n
    for before, gain in zip(earlier, gains, strict=True):
        best.append(max(best[-1], best[before] + gain))
    chosen, count = [], len(gains)
    while count:
        count -= 1
        if best[count + 1] > best[count]:
            chosen.append(count)
            count = earlier[count]
    return chosen[::-1]
