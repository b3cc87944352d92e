"""A tagger's scores on annotated documents, and a relation model's on what the tagger found."""

from collections.abc import Sequence, Set
from dataclasses import replace
from typing import Any

from docgraph.document import Document, Prediction
from docgraph.errors import InputError
from docgraph.progress import say
from docgraph.tagging.linker import has_id
from docgraph.tagging.spans import places
from docgraph.tagging.tagger import Tagger
from docgraph.training.scores import measure


def annotated(documents: Sequence[Document], name: str, types: Sequence[str] | None = None) -> list[Document]:
    """The annotated documents, once it is certain that they have text, and mentions of these types or of any."""
    if any(document.tokens and not document.text for document in documents):
        raise InputError(f"{name} has tokens but no text, which a tagger reads: give PubTator, BioC or JSON Lines")
    found = {type.casefold() for document in documents for _, _, type in places(document)}
    if not found or (types and found.isdisjoint(type.casefold() for type in types)):
        wanted = f" of the types {', '.join(types)}" if types else ""
        raise InputError(f"{name} has no mentions{wanted} to learn from or to score against: give annotated files")
    if raw := sum(not document.annotated for document in documents):
        say(f"{name}: left out {raw:,} of {len(documents):,} documents that are not annotated")
    return [document for document in documents if document.annotated]


def score(tagger: Tagger, documents: Sequence[Document]) -> dict[str, Any]:
    """Micro scores of exact mentions, and under "ids" of each document's set of ids; and both by "types"."""
    spelling = {type.casefold(): type for type in tagger.types}
    mentions: list[set[tuple]] = []  # gold, then found
    ids: list[set[tuple]] = []
    for side in documents, tagger(documents):
        numbered = list(enumerate(side))
        mentions.append({(spelling.get(type.casefold()), n, *at) for n, d in numbered for *at, type in places(d)})
        entities = [(n, entity) for n, document in numbered for entity in document.entities if has_id(entity)]
        ids.append({(spelling.get(e.type.casefold()), n, tagger.linker.canonical(e)) for n, e in entities})

    def both(types: Sequence[str]) -> dict[str, Any]:
        gold_mentions, found_mentions, gold_ids, found_ids = (
            {item for item in items if item[0] in types} for items in (*mentions, *ids)
        )
        return _compare(gold_mentions, found_mentions) | ({"ids": _compare(gold_ids, found_ids)} if gold_ids else {})

    return both(tagger.types) | {"types": {type: both([type]) for type in tagger.types}}


def _compare(gold: Set[tuple], found: Set[tuple]) -> dict[str, float]:
    return measure(len(gold & found), len(found), len(gold))


def respelt(found: Sequence[Sequence[Prediction]], gold: Sequence[Document], tagger: Tagger) -> list[list[Prediction]]:
    """With each id as the annotated document spells it, which may be with "MESH:", or as a record since retired."""

    def each(predictions: Sequence[Prediction], document: Document) -> list[Prediction]:
        spelling = {tagger.linker.canonical(entity): entity.id for entity in document.entities}
        ends = [[replace(e, id=spelling.get(e.id, e.id)) for e in (p.head, p.tail)] for p in predictions]
        return [replace(p, head=head, tail=tail) for p, (head, tail) in zip(predictions, ends, strict=True)]

    return list(map(each, found, gold))
