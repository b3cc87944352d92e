"""Raw documents to annotated ones."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import torch

from docgraph.devices import to_device
from docgraph.document import Document
from docgraph.formats.text import Annotation, raw_document, with_mentions
from docgraph.models.vocabulary import Vocabulary
from docgraph.tagging.context import Found, blames, complete
from docgraph.tagging.lexicon import GUESSED
from docgraph.tagging.linker import Ids, Linker, is_short
from docgraph.tagging.network import Network, Settings, Words
from docgraph.tagging.spans import Span, decode
from docgraph.tagging.spelling import normalised
from docgraph.training.checks import fingerprint

BATCH_TOKENS = 1 << 15
LEAST = 0.7  # the odds that a concept's best mention in a document must have...
NEW = 3.0  # ...and those that a name outside the lexicon needs to get an id


@dataclass(frozen=True)
class History:
    """How a tagger was trained. The fields are those of a relation model's `Checkpoint`."""

    recipe: Settings
    epoch: int = 0
    refit: bool = False
    corpus: str | None = None
    files: dict[str, list[str]] = field(default_factory=dict)
    seen: set[str] = field(default_factory=set)

    def has_seen(self, document: Document) -> bool:
        return fingerprint(document) in self.seen


@dataclass(eq=False, repr=False)
class Tagger:
    """Finds mentions and gives them ids."""

    types: tuple[str, ...]
    vocabulary: Vocabulary
    network: Network
    linker: Linker
    checkpoint: History

    def name(self, id: str) -> str | None:
        """The lexicon's preferred name for an id, with or without "MESH:"."""
        return self.linker.name(id)

    def current(self, id: str, names: Iterable[str] = ()) -> str:
        """The id itself, or the descriptor that replaced a retired MeSH record, which its `names` may lead to."""
        return self.linker.current(id, names)

    def __call__(self, documents: Iterable[Document]) -> list[Document]:
        """The documents with the mentions found in their text, in place of any that they had."""
        tagged: list[Document] = []
        for batch in _batches(map(untagged, documents)):
            tagged += self._linked(batch, list(map(complete, batch, self._spans(batch))))
        return tagged

    @torch.no_grad()
    def _spans(self, documents: Sequence[Document]) -> list[list[Span]]:
        if not any(document.tokens for document in documents):
            return [[] for _ in documents]
        words = Words.of(documents, self.vocabulary, self.linker.lexicon)
        logits = self.network(to_device(words, self.network.table.device))[:, 0]
        return decode(logits.float().cpu().numpy(), documents, self.types)

    def _linked(self, documents: Sequence[Document], found: Sequence[Sequence[Found]]) -> Iterator[Document]:
        ids = self.linker((mention.type, mention.names) for mentions in found for mention in mentions)
        keys = dict(zip(ids, normalised([names[0] for _, names in ids]), strict=True))
        induced = {name: self.linker.induced[key] for name, key in keys.items() if key in self.linker.induced}
        preferred = {id: name for id in set().union(*ids.values(), *induced.values()) if (name := self.name(id))}
        for document, mentions in zip(documents, found, strict=True):
            names = [(mention.type, mention.names) for mention in mentions]
            blamed = {n for n, m in zip(names, mentions, strict=True) if n in induced and blames(document, m)}
            concepts = [tuple(induced[n]) if n in blamed else ids[n] or keys[n] for n in names]
            best: dict[Ids | str, float] = {}
            for mention, concept in zip(mentions, concepts, strict=True):
                best[concept] = max(best.get(concept, 0), mention.odds)
            annotations: list[Annotation] = []
            for mention, concept in zip(mentions, concepts, strict=True):
                if best[concept] >= LEAST:
                    known = concept if isinstance(concept, tuple) else [self._coined(mention, concept, best[concept])]
                    annotations += [(mention.start, mention.end, mention.type, id) for id in known]
            yield with_mentions(document, annotations, preferred)

    def _coined(self, mention: Found, key: str, odds: float) -> str | None:
        """An id for a name that could not be linked, if it seems a concept of its own, like a new drug."""
        kind, name = self.linker.kinds.get(mention.type), mention.names[0]
        new = kind is None or (kind != GUESSED and odds >= NEW and not (is_short(name) and name.isalpha()))
        return f"{mention.type}:{key}" if new else None


def untagged(document: Document) -> Document:
    """The document as it would be had it come without mentions."""
    if not document.annotated:
        return document
    # A sentence that opens in lower case may have been cut there only because a mention starts there.
    starts = (document.spans[2 * border] for border in document.borders[:-1])
    raw = raw_document(document.id, document.text, [start for start in starts if not document.text[start].islower()])
    return replace(raw, relations=document.relations, labelled=document.labelled, passed_over=document.passed_over)


def _batches(documents: Iterable[Document]) -> Iterator[list[Document]]:
    batch, tokens = [], 0
    for document in documents:
        batch.append(document)
        tokens += len(document.tokens)
        if tokens >= BATCH_TOKENS:
            yield batch
            batch, tokens = [], 0
    if batch:
        yield batch
