"""One self-contained page: each document's sentences beside its relations. The template is report.html."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple, TextIO

from docgraph.document import Document, Entity, Prediction
from docgraph.formats.characters import Characters, Result


class Piece(NamedTuple):
    """A stretch of text in which no mention starts or ends."""

    text: str
    entities: list[Entity]  # those mentioned here, the innermost last


class Row(NamedTuple):
    head: Entity | str  # a bare id, where a gold relation names no entity of the document
    tail: Entity | str
    relation: str
    score: float | None  # None for a missed relation
    verdict: str  # "right", "wrong", "missed", or "" when nothing is compared


def write_report(results: Iterable[Result], file: TextIO, gold: bool = False, undirected: bool = False) -> None:
    """With `gold`, mark the predictions against each labelled document's own relations."""
    import jinja2

    totals: Counter[str] = Counter()  # the template reads it after the last document

    def articles() -> Iterator[dict[str, Any]]:
        for document, predictions in results:
            rows = relations(document, predictions, gold and document.labelled, undirected)
            totals.update(row.verdict for row in rows)
            totals.update(documents=1, relations=len(predictions))
            numbers = {entity.id: number for number, entity in enumerate(document.entities)}
            yield {"id": document.id, "sentences": sentences(document), "rows": rows, "numbers": numbers}

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("docgraph.formats", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.get_template("report.html")
    file.writelines(template.generate(articles=articles(), totals=totals, gold=gold, undirected=undirected))


def sentences(document: Document) -> list[list[Piece]]:
    """Each sentence, cut at every mention's borders, so that mentions may nest and overlap."""
    characters = Characters(document)
    cuts = [set(characters.sentence(number)) for number in range(len(document.borders) - 1)]
    opening: dict[int, list[tuple[int, Entity]]] = defaultdict(list)  # start -> (end, entity)
    for entity in document.entities:
        for mention in entity.mentions:
            start, end = characters.offsets(mention.start, mention.end)
            cuts[bisect_right(document.borders, mention.start) - 1].update((start, end))
            opening[start].append((end, entity))

    def pieces(offsets: set[int]) -> Iterator[Piece]:
        active: list[tuple[int, Entity]] = []
        for start, end in pairwise(sorted(offsets)):
            active += sorted(opening[start], key=lambda mention: -mention[0])
            active = [mention for mention in active if mention[0] > start]
            yield Piece(characters.text[start:end], list({entity.id: entity for _, entity in active}.values()))

    return [list(pieces(offsets)) for offsets in cuts]


def relations(document: Document, predictions: list[Prediction], compare: bool, undirected: bool) -> list[Row]:
    """The predictions, best first, and then the gold relations that they miss."""

    def fact(head: str, tail: str, relation: str) -> tuple[str, ...]:
        return *(sorted((head, tail)) if undirected else (head, tail)), relation.casefold()

    gold = {fact(r.head, r.tail, r.type): r for r in document.relations} if compare else {}
    rows = []
    for p in sorted(predictions, key=lambda p: -p.score):
        verdict = "right" if gold.pop(fact(p.head.id, p.tail.id, p.relation), None) else "wrong"
        rows.append(Row(p.head, p.tail, p.relation, p.score, verdict if compare else ""))
    entities = {entity.id: entity for entity in document.entities}
    return rows + [
        Row(entities.get(r.head, r.head), entities.get(r.tail, r.tail), r.type, None, "missed") for r in gold.values()
    ]
