"""PubTator: each document's text and mentions, with the predictions as its relation lines."""

import re
from collections.abc import Iterable, Iterator
from typing import TextIO

from docgraph.document import Document
from docgraph.output.layout import Layout, Result

BREAK = re.compile(r"[\t-\r\x1c-\x1e\x85\u2028\u2029]")  # what would end a field or a line


def write_pubtator(results: Iterable[Result], file: TextIO) -> None:
    for document, predictions in results:
        id = flat(document.id).replace("|", "_")
        lines = [document.source] if document.source else list(converted(document, id))
        lines += [row(id, p.relation, p.head.id, p.tail.id) for p in predictions]
        file.write("\n".join(lines) + "\n\n")


def converted(document: Document, id: str) -> Iterator[str]:
    """The lines of a document that came in another format. Its first sentence stands as the title."""
    layout = Layout(document)
    text = flat(layout.text)
    # Offsets count one space between title and abstract, so the cut must fall on one.
    ends = (layout.sentence(number)[1] for number in range(len(document.borders) - 1))
    cut = next((end for end in ends if text[end : end + 1] == " "), len(text))
    yield f"{id}|t|{text[:cut]}"
    yield f"{id}|a|{text[cut + 1 :]}"
    mentions = {(*layout.offsets(m.start, m.end), e.type, e.id) for e in document.entities for m in e.mentions}
    for start, end, type, entity in sorted(mentions):
        yield row(id, str(start), str(end), text[start:end], type, entity)


def row(*fields: str) -> str:
    return "\t".join(map(flat, fields))


def flat(text: str) -> str:
    """One space for each tab or line break, which keeps every offset."""
    return BREAK.sub(" ", text)
