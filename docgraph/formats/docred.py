"""DocRED's JSON: sentences of tokens, entities as `vertexSet`, and labels by index into it."""

import json
from collections.abc import Iterable
from itertools import accumulate, chain
from sys import intern
from typing import Any, TextIO

from docgraph.document import Document, Entity, Mention, Relation
from docgraph.errors import InputError
from docgraph.formats.characters import Result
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

    entities = [parse_entity(i, vertex, starts) for i, vertex in enumerate(get_list(record, "vertexSet", list))]
    evidence: dict[tuple[str, str, str], set[int]] = {}
    for label in get(record, "labels", list, []):
        head, tail = get(label, "h", int), get(label, "t", int)
        if not (0 <= head < len(entities) and 0 <= tail < len(entities)):
            raise InputError(f"a label joins entities {head} and {tail}; use indices below {len(entities)}")
        fact = entities[head].id, entities[tail].id, intern(get(label, "r", str))
        cited = get_list(label, "evidence", int, [])
        evidence.setdefault(fact, set()).update(renumbered[i] for i in cited if i in renumbered)
    return Document(
        get(record, "title", str),
        tokens,
        borders,
        by_first_mention(entities),
        tuple(Relation(*fact, tuple(sorted(evidence[fact]))) for fact in sorted(evidence)),
        labelled=record.get("labels") is not None,
    )


def parse_entity(index: int, vertex: list[Any], starts: list[int]) -> Entity:
    if not vertex:
        raise InputError(f"entity {index} has no mention; give it one")
    typed = []
    for mention in vertex:
        sentence, span = get(mention, "sent_id", int), get_list(mention, "pos", int)
        length = starts[sentence + 1] - starts[sentence] if 0 <= sentence < len(starts) - 1 else 0
        if len(span) != 2 or not 0 <= span[0] < span[1] <= length:
            raise InputError(
                f"entity {index} has a mention at {span!r:.40} of sentence {sentence}, which has {length} tokens; "
                "correct 'pos' or 'sent_id'"
            )
        start, end = starts[sentence] + span[0], starts[sentence] + span[1]
        typed.append((start, end, intern(get(mention, "name", str)), get(mention, "type", str).strip()))
    typed.sort()
    # A span that is listed under two names stays twice, since Ign F1 looks every name up.
    mentions = tuple(Mention(*place) for place in dict.fromkeys(mention[:3] for mention in typed))
    return Entity(intern(str(index)), intern(typed[0][3]), mentions)


def write_submission(results: Iterable[Result], file: TextIO) -> None:
    opening = "["
    for document, predictions in results:
        if document.text:
            raise InputError(
                f"document {document.id!r:.40} is not in DocRED's format, and .json is DocRED's submission format; "
                "write .jsonl instead"
            )
        for p in predictions:
            fact = {"title": document.id, "h_idx": int(p.head.id), "t_idx": int(p.tail.id), "r": p.relation}
            file.write(f"{opening}\n{json.dumps(fact)}")
            opening = ","
    file.write("[]\n" if opening == "[" else "\n]\n")
