"""The figures of the ready model's card."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import docgraph
from docgraph import Document, Prediction
from docgraph.models.model import Model
from docgraph.training.loop import chunks
from docgraph.training.predict import predict
from docgraph.training.scores import Scorer
from scripts.ready.corpora import Sentence, joined

HELD_OUT = Path(__file__).with_name("held_out.jsonl")
Found = Sequence[Sequence[Prediction]]


def scores(documents: Sequence[Document], found: Found, relation: str) -> dict[str, float]:
    """Strict precision, recall and F1 of one relation."""
    gold = [replace(d, relations=tuple(r for r in d.relations if r.type == relation)) for d in documents]
    return Scorer().score(gold, [[p for p in each if p.relation == relation] for each in found])


def treatments_called_causes(documents: Sequence[Document], found: Found) -> float:
    """In percent of the pairs that are labelled as a treatment alone."""
    called: list[bool] = []
    for document, each in zip(documents, found, strict=True):
        causes, treatments = ({(r.head, r.tail) for r in document.relations if r.type == t} for t in ("CID", "treats"))
        answers = {(p.head.id, p.tail.id) for p in each if p.relation == "CID"}
        called += [pair in answers for pair in treatments - causes]
    return 100 * sum(called) / len(called)


def twenty_at_a_time(documents: Sequence[Document]) -> Iterator[Document]:
    for group in chunks(documents, 20):
        parts = [
            Sentence(
                d.text,
                [(d.spans[2 * m.start], d.spans[2 * m.end - 1], e.type, e.id) for e in d.entities for m in e.mentions],
            )
            for d in group
        ]
        yield joined(group[0].id, parts, [r for document in group for r in document.relations], marked=False)


def figures(model: Model, threshold: float, cdr: Sequence[Document], curated: Sequence[Document]) -> Iterator[str]:
    """The rows of the card's tables: precision, recall and F1, and then shares."""

    def row(name: str, documents: Sequence[Document], found: Found, relation: str = "CID") -> str:
        return "| {} | {precision:.1f} | {recall:.1f} | {f1:.1f} |".format(name, **scores(documents, found, relation))

    long, statements = list(twenty_at_a_time(cdr)), docgraph.read(HELD_OUT)
    yield row("CDR, each abstract alone", cdr, predict(model, cdr, threshold))
    yield row("CDR, twenty abstracts joined", long, predict(model, long, threshold))
    found = predict(model, curated, threshold)
    yield row("ChemDisGene, `CID`", curated, found)
    yield row("ChemDisGene, `treats`", curated, found, "treats")
    yield f"| ChemDisGene: treatments called causes | {treatments_called_causes(curated, found):.1f}% |"
    found = predict(model, statements, threshold)
    causes = [any(r.type == "CID" for r in statement.relations) for statement in statements]
    others = [any(p.relation == "CID" for p in each) for each, cause in zip(found, causes, strict=True) if not cause]
    yield f"| short statements: causes found | {scores(statements, found, 'CID')['recall']:.1f}% |"
    yield f"| short statements: others called causes | {100 * sum(others) / len(others):.1f}% |"
