"""DocRED's JSON: sentences of tokens, entities as `vertexSet`, and labels by index into it."""

import json
from collections.abc import Iterable
from itertools import accumulate, chain, zip_longest
from sys import intern
from typing import Any, TextIO

from docgraph.document import Document, Entity, Mention, Prediction, Relation
from docgraph.errors import InputError
from docgraph.formats.offsets import SLIPS
from docgraph.formats.records import get, get_list
from docgraph.formats.text import by_first_mention


def parse(record: Any) -> Document:
    sentences = get_list(record, "sents", list)
    try:
        tokens = tuple(map(intern, chain.from_iterable(sentences)))
    except TypeError:
        raise InputError("'sents' holds a token that is no string; give each sentence as a list of strings") from None
    starts = list(accumulate(map(len, sentences), initial=0))
    borders = tuple(dict.fromkeys(starts))  # an empty sentence is dropped, which renumbers the evidence after it
    numbers = {start: number for number, start in enumerate(borders)}
    renumbered = {i: numbers[starts[i]] for i, sentence in enumerate(sentences) if sentence}

    vertices = get_list(record, "vertexSet", list)
    entities, passed_over = parse_entities(vertices, starts, tokens)
    evidence: dict[tuple[str, str, str], set[int]] = {}
    for label in labels_of(record):
        try:
            head, tail, type = get(label, "h", int), get(label, "t", int), get(label, "r", str)
            cited = get_list(label, "evidence", int, [])
        except InputError:
            head = -1
        if 0 <= head < len(vertices) and 0 <= tail < len(vertices):
            fact = intern(str(head)), intern(str(tail)), intern(type)
            evidence.setdefault(fact, set()).update(renumbered[i] for i in cited if i in renumbered)
        else:
            passed_over.append(("relation", "without an 'r' and two indices into 'vertexSet'"))
    return Document(
        get(record, "title", str),
        tokens,
        borders,
        by_first_mention(entities),
        tuple(Relation(*fact, tuple(sorted(evidence[fact]))) for fact in sorted(evidence)),
        passed_over=tuple(sorted(passed_over)),
        labelled=record.get("labels") is not None,
    )


def labels_of(record: dict[str, Any]) -> list[Any]:
    """Hugging Face's `datasets` writes a list for each field, in place of an object for each label."""
    columns = record.get("labels")
    if not isinstance(columns, dict):
        return get(record, "labels", list, [])
    names = ("head", "tail", "relation_id") if "head" in columns else ("h", "t", "r")
    rows = zip_longest(*(get(columns, name, list) for name in names), get(columns, "evidence", list, []))
    return [dict(zip(("h", "t", "r", "evidence"), row, strict=True)) for row in rows]


def parse_entities(
    vertices: list[list[Any]], starts: list[int], tokens: tuple[str, ...]
) -> tuple[list[Entity], list[tuple[str, str]]]:
    """The entities that have a readable mention, and what was passed over."""
    entities, errors = [], []
    spans: list[tuple[int, int, str]] = []
    for index, vertex in enumerate(vertices):
        typed = []
        for mention in vertex:
            try:
                typed.append(parse_mention(mention, starts))
            except InputError as error:
                errors.append(f"entity {index} has a bad mention: {error}")
        if not vertex:
            errors.append(f"entity {index} has no mention; give it one")
        if typed:
            typed.sort()
            # A span that is listed under two names stays twice, since Ign F1 looks every name up.
            places = dict.fromkeys(mention[:3] for mention in typed)
            entities.append(Entity(intern(str(index)), intern(typed[0][3]), tuple(Mention(*at) for at in places)))
            spans += places
    if len(errors) > len(spans):
        raise InputError(errors[0])
    check_names(spans, tokens)
    return entities, [("mention", "that could not be read")] * len(errors)


def parse_mention(mention: Any, starts: list[int]) -> tuple[int, int, str, str]:
    sentence, span = get(mention, "sent_id", int), get_list(mention, "pos", int)
    length = starts[sentence + 1] - starts[sentence] if 0 <= sentence < len(starts) - 1 else 0
    if len(span) != 2 or not 0 <= span[0] < span[1] <= length:
        raise InputError(
            f"it is at {span!r:.40} of sentence {sentence}, which has {length} tokens; correct 'pos' or 'sent_id', "
            "counting from 0 and ending after the last token"
        )
    start, end = starts[sentence] + span[0], starts[sentence] + span[1]
    return start, end, intern(get(mention, "name", str)), get(mention, "type", str).strip()


def check_names(spans: list[tuple[int, int, str]], tokens: tuple[str, ...]) -> None:
    """Refuse positions that lead to most names only once they are moved by one."""

    def matches(a: int, b: int) -> int:
        return sum("".join(tokens[start + a : end + b]) == name.replace(" ", "") for start, end, name in spans)

    if 2 * matches(0, 0) < len(spans):
        for slip, habit in SLIPS.items():
            if 2 * matches(*slip) > len(spans):
                raise InputError(f"the positions in 'pos' seem to {habit}; count from 0, and end after the last token")


def render(document: Document, predictions: list[Prediction]) -> str:
    """The document's items in the list that a submission is."""
    if document.text:
        raise InputError(
            f"document {document.id!r:.40} is not in DocRED's format, and .json is DocRED's submission format; "
            "write .jsonl instead"
        )
    facts = (
        {
            "title": document.id,
            "h_idx": int(p.head.id),
            "t_idx": int(p.tail.id),
            "r": p.relation,
            "evidence": p.evidence,
        }
        for p in predictions
    )
    return ",\n".join(map(json.dumps, facts))


def write_submission(rendered: Iterable[str], file: TextIO) -> None:
    opening = "["
    for items in filter(None, rendered):
        file.write(f"{opening}\n{items}")
        opening = ","
    file.write("[]\n" if opening == "[" else "\n]\n")
