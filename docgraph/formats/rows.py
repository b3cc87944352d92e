"""One record per relation: JSON Lines and TSV."""

import csv
import json
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from docgraph.formats.characters import Characters, Result, is_docred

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
)


def records(results: Iterable[Result]) -> Iterator[dict[str, Any]]:
    for document, predictions in results:
        characters = Characters(document)
        spell = int if is_docred(document) else str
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
                "sentence_texts": [one_line(characters.text[slice(*characters.sentence(n))]) for n in p.sentences],
            }


def write_jsonl(results: Iterable[Result], file: TextIO) -> None:
    for record in records(results):
        file.write(json.dumps(record, ensure_ascii=False) + "\n")


def write_tsv(results: Iterable[Result], file: TextIO) -> None:
    writer = csv.DictWriter(file, COLUMNS, dialect="excel-tab", lineterminator="\n")
    writer.writeheader()
    for record in records(results):
        record["sentences"] = " ".join(map(str, record["sentences"]))  # "1,2" is a number in half the world
        record["sentence_texts"] = " ".join(record["sentence_texts"])
        writer.writerow({column: cell(str(value)) for column, value in record.items()})


def one_line(text: str) -> str:
    return " ".join(text.split())


def cell(text: str) -> str:
    """Text that a spreadsheet will not take for a formula."""
    text = one_line(text)
    return "'" + text if text.startswith(("=", "+", "-", "@")) else text
