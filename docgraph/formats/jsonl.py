"""Our own JSON Lines form: a text, and its mentions by character offset if it has been annotated."""

from dataclasses import replace
from typing import Any

from docgraph.document import Document, Relation
from docgraph.errors import InputError
from docgraph.formats import tables
from docgraph.formats.annotations import Annotations, LineError, Mark
from docgraph.formats.ids import whole_id
from docgraph.formats.records import get, plain_name

FOREIGN_KEYS = ("annotations", "denotations", "entities", "ents", "spans")


def parse(record: Any, default_id: str = "") -> Document:
    if not isinstance(record, dict):
        raise InputError(f"found {record!r:.40} where an object with 'text' belongs; correct it")
    record = {plain_name(key): value for key, value in record.items()} | record
    found = Annotations()
    for label in get(record, "relations", list, []):
        try:
            found.relations.append(Relation(*(get(label, key, str).strip() for key in ("head", "tail", "relation"))))  # type: ignore[arg-type]
        except InputError:
            found.passed_over.append(("relation", "without a 'head', a 'tail' and a 'relation'"))
    labelled = record.get("relations") is not None

    if record.get("mentions") is None:
        for key in FOREIGN_KEYS:
            if isinstance(record.get(key), list):
                found.passed_over += [("annotation", f"under {key!r} rather than 'mentions'")] * len(record[key])
        document = tables.parse_fields(record, default_id)
        passed_over = tuple(sorted([*document.passed_over, *found.passed_over]))
        relations = tuple(sorted(set(found.relations)))
        return replace(document, relations=relations, passed_over=passed_over, labelled=labelled)

    for mention in get(record, "mentions", list):
        try:
            start, end, type = get(mention, "start", int), get(mention, "end", int), get(mention, "type", str).strip()
            ids = whole_id(get(mention, "id", str, ""))
            found.marks.append(Mark(start, end, type, ids, get(mention, "text", str, "")))
        except InputError as error:
            found.malformed.append(LineError(str(error)))
    document = found.document(tables.own_id(record) or default_id, get(record, "text", str), (), labelled)
    return replace(document, annotated=True)
