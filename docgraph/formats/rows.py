"""One record per relation: JSON Lines, and tables for spreadsheets."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from typing import Any

from docgraph.document import Document, Entity, Prediction
from docgraph.formats.characters import Characters, is_docred

COLUMNS = (
    "document",
    "head",
    "tail",
    "relation",
    "score",
    "head_name",
    "tail_name",
    "head_type",
    "tail_type",
    "sentences",
    "sentence_texts",
    "evidence",
    "evidence_texts",
)
BYTE_ORDER_MARK = "\ufeff"  # without it, Excel reads UTF-8 in the system's code page
MAX_CELL = 32_000  # in UTF-16 units; a spreadsheet's cell holds 32,767
encode = json.JSONEncoder(ensure_ascii=False).encode


def records(document: Document, predictions: list[Prediction]) -> Iterator[dict[str, Any]]:
    characters = Characters(document)
    spell = int if is_docred(document) else str

    def mentions(entity: Entity) -> list[dict[str, Any]]:
        spans = dict.fromkeys(characters.offsets(mention.start, mention.end) for mention in entity.mentions)
        return [{"start": start, "end": end, "text": characters.text[start:end]} for start, end in spans]

    for p in predictions:
        yield {
            "document": document.id,
            "head": spell(p.head.id),
            "tail": spell(p.tail.id),
            "relation": p.relation,
            "score": round(p.score, 6),
            "head_name": p.head.name,
            "tail_name": p.tail.name,
            "head_type": p.head.type,
            "tail_type": p.tail.type,
            "sentences": p.sentences,
            "sentence_texts": [characters.line(number) for number in p.sentences],
            "evidence": p.evidence,
            "evidence_texts": [characters.line(number) for number in p.evidence],
            "head_mentions": mentions(p.head),
            "tail_mentions": mentions(p.tail),
        }


def render_jsonl(document: Document, predictions: list[Prediction]) -> str:
    return "".join(encode(record) + "\n" for record in records(document, predictions))


def render_table(document: Document, predictions: list[Prediction], delimiter: str) -> str:
    return table(([record[column] for column in COLUMNS] for record in records(document, predictions)), delimiter)


def table(rows: Iterable[Iterable[Any]], delimiter: str) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(map(cell, row) for row in rows)
    return text.getvalue()


def cell(value: Any) -> str:
    """One line that fits a spreadsheet's cell, and that it will not take for a formula."""
    parts = value if isinstance(value, list | tuple) else [value]
    text = " ".join(" ".join(map(str, parts)).split())  # spaces part a list: "1,2" is a number in half the world
    if 2 * len(text) > MAX_CELL and len(units := text.encode("utf-16-le")) > 2 * MAX_CELL:
        text = units[: 2 * MAX_CELL].decode("utf-16-le", "ignore").rsplit(" ", 1)[0] + " [cut to fit a cell]"
    return "'" + text if text.startswith(("=", "+", "-", "@")) else text
