"""What one sentence cannot show: abbreviations follow their long forms, and a name found once is marked everywhere."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import compress, count, pairwise
from typing import NamedTuple

from docgraph.document import Document
from docgraph.tagging.abbreviations import definitions
from docgraph.tagging.linker import Names, is_short
from docgraph.tagging.spans import Span

SURE = 1.5  # the odds from which a name is marked elsewhere too...
LONGEST = 6  # ...if it has no more tokens than this
COVER = 0.5  # the share of a long form that a mention must cover
LETTER = re.compile(r"[^\W\d_]")
BLAME = re.compile(r"induc|caus|toxic|adverse|side.effect|associat|related|due to|develop|follow|after|during", re.I)


class Found(NamedTuple):
    start: int  # in characters
    end: int
    type: str
    names: Names  # to link it by
    odds: float


def complete(document: Document, spans: list[Span]) -> list[Found]:
    """The document's mentions, from the network's."""
    tokens, offsets = document.tokens, document.spans
    spans = [span for span in spans if LETTER.search(_text(document, span.start, span.end))]
    sure = {tokens[s.start : s.end]: s for s in spans if s.odds > SURE and s.end - s.start <= LONGEST}
    meanings, foreign = _defined(document, spans, sure)
    found = []
    for start, end, type, odds in _spread(document, spans, sure):
        name = _text(document, start, end)
        if name in foreign:
            continue
        names = meanings.get(name) or meanings.get(name[:-1] if name[-1] == "s" else name + "s") or (name,)
        if names == (name,) and end - start > 1 and not meanings.keys().isdisjoint(tokens[start:end]):  # "acute MI"
            names = " ".join(meanings.get(token, (token,))[0] for token in tokens[start:end]), name
        found.append(Found(offsets[2 * start], offsets[2 * end - 1], type, names, odds))
    return found


def blames(document: Document, mention: Found) -> bool:
    """Whether the words around a disease suggest that something brought it on."""
    return bool(BLAME.search(document.text, max(mention.start - 60, 0), mention.end + 40))


def _text(document: Document, start: int, end: int) -> str:
    return document.text[document.spans[2 * start] : document.spans[2 * end - 1]]


def _defined(
    document: Document, spans: list[Span], sure: dict[tuple[str, ...], Span]
) -> tuple[dict[str, Names], set[str]]:
    """What each abbreviation stands for, and those that stand for no mention. The others are added to `sure`."""
    text, tokens, offsets = document.text, document.tokens, document.spans
    ending = {offsets[2 * span.end - 1]: span for span in spans}
    meanings: dict[str, Names] = {}
    foreign = set()
    for long_start, long_end, short_start, short_end in definitions(text):
        short, long, span = text[short_start:short_end], text[long_start:long_end], ending.get(long_end)
        if short in meanings:
            continue
        code = () if is_short(short) and short.isalpha() else (short,)  # "MK-801" is a name in its own right
        if span and long_end - offsets[2 * span.start] > COVER * len(long):
            meanings[short] = long, _text(document, span.start, span.end), *code
            if offsets[2 * span.start] < long_start:
                meanings[short] = meanings[short][1], long, *code
            sure[tokens[bisect_left(offsets, short_start + 1) // 2 : (bisect_left(offsets, short_end) + 1) // 2]] = span
        else:
            meanings[short] = long, *code
            if not code:
                foreign.add(short)
    for span, inside in pairwise(spans):  # "amrubicin (SM-5887)" and "testosterone (T)" define a name too
        brackets = "".join(tokens[span.end : inside.start] + tokens[inside.end : inside.end + 1])
        if brackets in ("()", "[]", "(,", "(;") and span.type == inside.type:
            pair = _text(document, span.start, span.end), _text(document, inside.start, inside.end)
            for name, other in pair, pair[::-1]:
                if name not in meanings or name in foreign:
                    meanings[name] = (other, name) if is_short(name) and not is_short(other) else (name, other)
                    foreign.discard(name)
    return meanings, foreign


def _spread(document: Document, spans: list[Span], sure: dict[tuple[str, ...], Span]) -> Iterator[Span]:
    """The spans, and each other place where a sure name stands. It replaces the fragments of it that were found."""
    tokens = document.tokens
    owner: list[Span | None] = [None] * len(tokens)
    for start, end, type, odds in spans:
        known = sure.get(tokens[start:end])
        owner[start:end] = [Span(start, end, known.type if known else type, odds)] * (end - start)
    longest = {name[0]: len(name) for name in sorted(sure, key=len) if len(name) > 1 or len(name[0]) > 1}
    for start in compress(count(), map(longest.__contains__, tokens)):
        first = owner[start]
        if first and first.start < start:
            continue
        for end in range(min(start + longest[tokens[start]], len(tokens)), first.end if first else start, -1):
            last = owner[end - 1]
            if (known := sure.get(tokens[start:end])) and (last is None or last.end == end):
                owner[start:end] = [Span(start, end, known.type, known.odds)] * (end - start)
                break
    return iter(dict.fromkeys(filter(None, owner)))
