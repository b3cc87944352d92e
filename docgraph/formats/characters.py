"""From token positions back to a document's characters."""

from collections.abc import Sequence
from itertools import accumulate

from docgraph.document import Document


def is_docred(document: Document) -> bool:
    """DocRED alone comes as tokens, with no text."""
    return bool(document.tokens) and not document.text


class Characters:
    """A document's text, and where its tokens lie in it. DocRED's text is its tokens with a space between."""

    def __init__(self, document: Document) -> None:
        self.borders = document.borders
        self.text = document.text
        self.spans: Sequence[int] = document.spans
        if is_docred(document):
            self.text = " ".join(document.tokens)
            ends = accumulate(len(token) + 1 for token in document.tokens)
            self.spans = [
                offset
                for token, end in zip(document.tokens, ends, strict=True)
                for offset in (end - 1 - len(token), end - 1)
            ]

    def offsets(self, start: int, end: int) -> tuple[int, int]:
        """The characters that hold tokens[start:end]."""
        return self.spans[2 * start], self.spans[2 * end - 1]

    def sentence(self, number: int) -> tuple[int, int]:
        return self.offsets(self.borders[number], self.borders[number + 1])

    def line(self, number: int) -> str:
        """A sentence's text, on one line."""
        return " ".join(self.text[slice(*self.sentence(number))].split())
