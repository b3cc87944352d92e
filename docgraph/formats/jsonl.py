"""Our own JSON Lines form: a text, and its mentions by character offset."""

from dataclasses import replace
from typing import Any

from docgraph.document import Document, Relation
from docgraph.formats.records import get
from docgraph.formats.text import check_mention, raw_document, with_mentions


def parse(record: Any) -> Document:
    id, text = get(record, "id", str), get(record, "text", str)
    mentions = []
    for mention in get(record, "mentions", list, []):
        start, end = get(mention, "start", int), get(mention, "end", int)
        if mention.get("text") is not None:
            check_mention(text, start, end, get(mention, "text", str))
        mentions.append((start, end, get(mention, "type", str).strip(), get(mention, "id", str, "").strip()))
    relations = [
        Relation(get(label, "head", str).strip(), get(label, "tail", str).strip(), get(label, "relation", str).strip())
        for label in get(record, "relations", list, [])
    ]
    document = raw_document(id, text, (), relations)
    if record.get("mentions") is not None:
        document = with_mentions(document, mentions)
    return replace(document, labelled=record.get("relations") is not None)
