"""Our own JSON Lines form: a text, and its mentions by character offset."""

from dataclasses import replace
from typing import Any

from docgraph.document import Document, Relation
from docgraph.formats.records import get
from docgraph.formats.text import build_document, check_mention


def parse(record: Any) -> Document:
    id, text = get(record, "id", str), get(record, "text", str)
    mentions = []
    for mention in get(record, "mentions", list):
        start, end = get(mention, "start", int), get(mention, "end", int)
        if mention.get("text") is not None:
            check_mention(text, start, end, get(mention, "text", str))
        mentions.append((start, end, get(mention, "type", str).strip(), get(mention, "id", str, "").strip()))
    relations = [
        Relation(get(label, "head", str).strip(), get(label, "tail", str).strip(), get(label, "relation", str).strip())
        for label in get(record, "relations", list, [])
    ]
    return replace(build_document(id, text, mentions, relations), labelled=record.get("relations") is not None)
