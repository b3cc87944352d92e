"""What would make a score mislead: missing labels, labels that a model cannot reach, and documents that it has seen."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Sequence

from docgraph import limits
from docgraph.document import Document
from docgraph.errors import InputError
from docgraph.progress import say
from docgraph.schema import Schema

MANY_UNREACHABLE = 0.2  # of the gold relations
LARGELY_SEEN = 0.5  # of the documents
SAME_NAME = 0.25  # the least share of recurring ids that keep a name: 0.64 in CDR, 0.59 in BioRED, 0.00 in DocRED
BOTH_ORDERS = 0.15  # the share of labels in the rarer order: see `looks_undirected`


def fingerprint(document: Document) -> str:
    """The same for one text under any id, mentions, spacing, punctuation and letter case."""
    letters = re.sub(r"\W", "", "".join(document.tokens)).casefold()
    return hashlib.blake2b(letters.encode(errors="replace"), digest_size=6).hexdigest()


def labelled(documents: Sequence[Document], name: str) -> list[Document]:
    """Without the documents that have no place for relations, which would count as all-negative."""
    if not any(document.relations or document.unread_relations for document in documents):
        raise InputError(f"{name} has no relations to learn from or to score against: give labelled files")
    for (what, why), count in Counter(cause for document in documents for cause in document.passed_over).items():
        say(f"{name}: passed over {count:,} {what}{'s' * (count > 1)} {why}")
    return _without(documents, lambda document: not document.labelled, name, "with no `relations` key")


def held_out(documents: Sequence[Document], seen: Callable[[Document], bool], name: str) -> list[Document]:
    """Without the documents that the model is trained on, and with each of the others once."""
    count = sum(map(seen, documents))
    if count > LARGELY_SEEN * len(documents):
        raise InputError(
            f"{name} is not held out, as the model is trained on {count:,} of its {len(documents):,} documents: "
            "give other documents (a refitted run has a `selection` folder, which never learnt from dev)"
        )
    distinct = list(dict.fromkeys(documents))
    if len(distinct) < len(documents):
        say(f"{name}: {len(documents) - len(distinct):,} of its documents are repeats, and count once")
    return _without(distinct, seen, name, "that the model is trained on")


def reachable(documents: Sequence[Document], schema: Schema, name: str) -> None:
    """Count the gold relations that no prediction can match, and refuse if they are many."""
    pairs = {(head.casefold(), tail.casefold()) for head, tail in schema.pairs}
    causes: Counter[str] = Counter()
    examples: dict[str, str] = {}
    for document in documents:
        limits.check(schema.restrict(document))
        kind = {entity.id: entity.type for entity in document.entities}
        for r in document.relations:
            ends = kind.get(r.head, "").casefold(), kind.get(r.tail, "").casefold()
            if r.type.casefold() not in schema.relation_number:
                cause = f"have a type that the model lacks (it has {_some(schema.relations)})"
            elif r.head not in kind or r.tail not in kind:
                cause = "name no entity of their document (look for a prefix such as MESH: on one side only)"
            elif not all(map(schema.knows, ends)):
                cause = f"join an entity of a type that the model lacks (it has {_some(schema.entity_types)})"
            elif r.head == r.tail:
                cause = "join an entity to itself"
            elif ends in pairs or (schema.undirected and ends[::-1] in pairs):
                continue
            elif ends[::-1] in pairs:
                cause = "have head and tail the other way round than in training (swap them, or train --undirected)"
            else:
                cause = "join two types of entity that are never related in training"
            causes[cause] += 1
            examples.setdefault(cause, f"{r.head!r:.40} {r.type:.40} {r.tail!r:.40} in document {document.id:.40}")
    total = sum(len(document.relations) for document in documents)
    lines = [
        f"{name}: {n:,} of {total:,} relations {cause}, such as {examples[cause]}" for cause, n in causes.most_common()
    ]
    if causes.total() > MANY_UNREACHABLE * total:
        raise InputError(f"{lines[0]}: correct the labels, since no model could find these")
    for line in lines:
        say(f"{line}; they cannot be found")


def shared_ids(documents: Sequence[Document]) -> None:
    """Refuse priors on ids that are each document's own numbers: their order in a file can give the labels away."""
    latest: dict[tuple[str, str], set[str]] = {}
    kept = []
    for document in documents:
        for entity in document.entities:
            key, names = (entity.type.casefold(), entity.id), {mention.text.casefold() for mention in entity.mentions}
            if key in latest:
                kept.append(not names.isdisjoint(latest[key]))
            latest[key] = names
    if sum(kept) < SAME_NAME * len(kept):
        raise InputError(
            "priors need ids that mean the same in every document, as MeSH's do, and most training ids name "
            "something else each time: pass --set priors=false"
        )


def looks_undirected(documents: Sequence[Document]) -> bool:
    """Whether a relation often joins the same two types of entity in either order, which no direction explains."""
    count: Counter[tuple[str, str, str]] = Counter()
    for document in documents:
        kind = {entity.id: entity.type.casefold() for entity in document.entities}
        count.update(
            (r.type.casefold(), kind[r.head], kind[r.tail])
            for r in document.relations
            if r.head in kind and r.tail in kind and kind[r.head] != kind[r.tail]
        )
    rarer = sum(min(times, count[relation, tail, head]) for (relation, head, tail), times in count.items()) / 2
    return rarer >= 5 and rarer > BOTH_ORDERS * count.total()


def _without(documents: Sequence[Document], unfit: Callable[[Document], bool], name: str, why: str) -> list[Document]:
    flags = list(map(unfit, documents))
    if ids := [document.id for document, flag in zip(documents, flags, strict=True) if flag]:
        say(f"{name}: left out {len(ids):,} of {len(documents):,} documents {why}: {_some(ids, 100)}")
    return [document for document, flag in zip(documents, flags, strict=True) if not flag]


def _some(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")
