"""How large a document may be. Below these limits, prediction fits in 4 GB."""

import numpy as np

from docgraph.document import Document
from docgraph.errors import InputError

LIMITS = {
    "tokens": 50_000,
    "entities": 1_000,
    "mentions": 20_000,
    "slots (ordered pairs of mentions in the same or adjacent sentences)": 400_000,
    "pairs of a mention and a word in the same or adjacent sentences": 4_000_000,
}


def check(document: Document) -> None:
    for size, (name, limit) in zip(_sizes(document), LIMITS.items(), strict=True):
        if size > limit:
            raise InputError(f"document {document.id} has {size:,} {name}, and the limit is {limit:,}: split it")


def share(document: Document) -> float:
    """The largest share of any limit that the document takes."""
    return max(size / limit for size, limit in zip(_sizes(document), LIMITS.values(), strict=True))


def _sizes(document: Document) -> tuple[int, ...]:
    first_words = [mention.start for entity in document.entities for mention in entity.mentions]
    borders = np.array(document.borders)
    mentions = np.bincount(np.searchsorted(borders, first_words, side="right"), minlength=len(borders) + 1)
    words = np.diff(borders, prepend=0, append=borders[-1])  # both with an empty sentence at either end
    nearby = [int(mentions[1:-1] @ (count[:-2] + count[1:-1] + count[2:])) for count in (mentions, words)]
    return len(document.tokens), len(document.entities), len(first_words), *nearby
