"""From a file's mentions and relations to a Document. An odd one is passed over and counted; many are an error."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple

from docgraph.document import Document, Relation
from docgraph.errors import InputError
from docgraph.formats.ids import id_from_text
from docgraph.formats.offsets import check_words, is_near, is_quoted
from docgraph.formats.text import Annotation, check_size, raw_document, with_mentions

Span = tuple[int, int]


class Mark(NamedTuple):
    """A mention as its file gives it."""

    start: int
    end: int
    type: str
    ids: tuple[str, ...] | None  # none if the file says that it has none, and None if it does not say
    quote: str = ""
    line: int = 0
    passage: tuple[int, int, int] | None = None  # BioC: its offset in the file, and its start and end in the text


class LineError(InputError):
    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


@dataclass
class Annotations:
    """What a reader finds in one document."""

    marks: list[Mark] = field(default_factory=list)
    malformed: list[LineError] = field(default_factory=list)  # one for each mention that could not be made a mark
    relations: list[Relation] = field(default_factory=list)
    links: list[tuple[int, int, str]] = field(default_factory=list)  # relations between two marks, by their index
    passed_over: list[tuple[str, str]] = field(default_factory=list)

    def document(self, id: str, text: str, breaks: Iterable[int], labelled: bool, source: str = "") -> Document:
        raw = raw_document(id, text, breaks)
        spans = self.place(text)
        passed_over = self.passed_over + [("mention", "that could not be read")] * len(self.malformed)
        passed_over += [("mention", "that the text does not have at those offsets")] * (len(self.marks) - len(spans))

        by_text = all(mark.ids is None for mark in self.marks)
        ids = {i: (id_from_text(text[a:b]),) if by_text else self.marks[i].ids or () for i, (a, b) in spans.items()}
        mentions: list[Annotation] = [
            (start, end, self.marks[i].type, key) for i, (start, end) in spans.items() for key in ids[i] or (None,)
        ]
        document = with_mentions(raw, mentions)
        if len(document.tokens) > len(raw.tokens):  # a converter may have quoted whatever wrong offsets led to
            check_words(text, set(spans.values()), 5)

        relations = set(self.relations)
        if by_text and spans:
            relations = {replace(r, head=id_from_text(r.head), tail=id_from_text(r.tail)) for r in relations}
        if self.links:  # an id that two types share has become "Type:id" for one of them
            final = {(e.id.removeprefix(f"{e.type}:"), e.type.casefold()): e.id for e in document.entities}
            for *ends, type in self.links:
                heads, tails = (
                    [final.get((key, self.marks[i].type.casefold()), key) for key in ids.get(i, ())] for i in ends
                )
                relations.update(Relation(head, tail, type) for head in heads for tail in tails)
                if not (heads and tails):
                    passed_over.append(("relation", "of a mention that was passed over"))
        return replace(
            document,
            relations=tuple(sorted(relations)),
            passed_over=tuple(sorted(passed_over)),
            annotated=bool(self.marks or self.malformed),
            labelled=labelled,
            source=source,
        )

    def place(self, text: str) -> dict[int, Span]:
        """The characters of each mark that can be trusted, by its index. Raises if the offsets as a whole cannot."""
        spans = [span_of(mark) if mark.passage else mark[:2] for mark in self.marks]
        check_size("mentions", sum([max(0, min(end, len(text)) - start) for start, end in spans]))
        if not text.isascii() and (misses := self.misquoted(text, spans)):  # NCBI's C++ tools count UTF-8 bytes
            table = list(accumulate((len(c.encode(errors="surrogatepass")) for c in text), initial=0))
            spans_by_byte = [span_of(mark, table) for mark in self.marks]
            if self.misquoted(text, spans_by_byte) < misses:
                spans = spans_by_byte

        good, bad, shifted = {}, [], 0
        for index, (mark, (start, end)) in enumerate(zip(self.marks, spans, strict=True)):
            found = text[start:end]
            _, first, last = mark.passage or (0, 0, len(text))
            inside = first <= start < last and start < end <= len(text) and not found.isspace()
            if inside and (found == mark.quote or not mark.quote or is_quoted(text, start, end, mark.quote)):
                good[index] = start, end
            elif mark.quote and is_near(text, start, end, mark.quote):
                shifted += 1
                bad.append(index)
            elif not mark.quote or start < len(text):  # else it marks text that was left out, as bulk files do
                bad.append(index)

        if not all(mark.quote for mark in self.marks):
            check_words(text, {span for mark, span in zip(self.marks, spans, strict=True) if not mark.quote}, 2, True)
        if len(bad) + len(self.malformed) > len(good) or (shifted > 1 and 5 * shifted >= len(self.marks)):
            raise self.malformed[0] if len(self.malformed) > len(bad) else misplaced(text, self.marks[bad[0]])
        return good

    def misquoted(self, text: str, spans: Iterable[Span]) -> int:
        return sum(bool(m.quote) and text[a:b] != m.quote for m, (a, b) in zip(self.marks, spans, strict=True))


def span_of(mark: Mark, table: Sequence[int] = ()) -> Span:
    """Its place in the text. With a table of the bytes before each character, its offsets count bytes."""
    offset, first, _ = mark.passage or (0, 0, 0)
    if table:
        shift = table[first] - offset
        return bisect_left(table, mark.start + shift), bisect_left(table, mark.end + shift)
    return mark.start + first - offset, mark.end + first - offset


def misplaced(text: str, mark: Mark) -> LineError:
    start, end = span_of(mark)
    if mark.quote:
        problem = f"offsets {mark.start}-{mark.end} hold {text[start:end][:60]!r}, not {mark.quote[:60]!r}"
    else:
        problem = f"the mention at {mark.start}-{mark.end} covers no word of the text"
    return LineError(f"{problem}; correct the offsets, counting characters from 0", mark.line)
