"""One self-contained page: the summary, and each document's sentences beside its relations. See report.html."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple, TextIO

from docgraph.document import Document, Entity, Prediction
from docgraph.formats.characters import Characters
from docgraph.formats.summary import Fact, Summary, pmid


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
    evidence: tuple[int, ...]


@cache
def macros() -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("docgraph.formats", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals["pmid"] = pmid
    return environment.get_template("report.html").module


def render_article(document: Document, rows: list[Row], facts: list[Fact], undirected: bool) -> str:
    """`facts` are those of the predicted rows, and join each to the summary."""
    numbers = {entity.id: number for number, entity in enumerate(document.entities)}
    return str(macros().article(document.id, sentences(document), zip_longest(rows, facts), numbers, undirected))


def write_report(
    articles: Iterable[str], file: TextIO, summary: Summary, totals: Mapping[str, int], gold: bool, undirected: bool
) -> None:
    """`summary` and `totals` are read once the articles have all come, which wait in the summary's database."""
    summary.database.execute("CREATE TABLE articles (html)")
    for article in articles:
        summary.database.execute("INSERT INTO articles VALUES (?)", (article,))
    file.write(macros().opening(totals, gold))
    file.writelines(macros().row(row, undirected) for row in summary.rows())
    file.write(macros().middle())
    file.writelines(html for (html,) in summary.database.execute("SELECT html FROM articles ORDER BY rowid"))
    file.write(macros().closing())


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
    """The predictions, and then the gold relations that they miss."""

    def fact(head: str, tail: str, relation: str) -> tuple[str, ...]:
        return *(sorted((head, tail)) if undirected else (head, tail)), relation.casefold()

    gold = {fact(r.head, r.tail, r.type): r for r in document.relations} if compare else {}
    rows = []
    for p in predictions:
        verdict = "right" if gold.pop(fact(p.head.id, p.tail.id, p.relation), None) else "wrong"
        rows.append(Row(p.head, p.tail, p.relation, p.score, verdict if compare else "", p.evidence))
    entities = {entity.id: entity for entity in document.entities}
    return rows + [
        Row(entities.get(r.head, r.head), entities.get(r.tail, r.tail), r.type, None, "missed", r.evidence)
        for r in gold.values()
    ]
