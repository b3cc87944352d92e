"""From raw text and character offsets to a Document. Trained models depend on how this file cuts and splits."""

import re
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, replace
from functools import partial
from itertools import accumulate, chain, pairwise
from sys import intern
from typing import Any

from docgraph.document import Document, Entity, Mention, Relation
from docgraph.errors import InputError
from docgraph.formats.ids import SPECIES, whole_id
from docgraph.formats.offsets import check_words
from docgraph.formats.records import convert

Annotation = tuple[int, int, str, str | None]  # start and end in characters, type, id

TOKEN = re.compile(r"(\d+\.\d+|[\w\u0300-\u036f]+|\S)")  # the range holds the combining accents
ASCII_TOKEN = re.compile(r"([A-Za-z_]\w*|\d+\.\d+|\w+|[^\s\x1c-\x1f])", re.ASCII)  # the same, and faster
STOP = re.compile(  # a mark with its closing quotes, or a blank line; then the next word
    r"""[.!?\n](?:(?<!\n)[)\]"'\u2019\u201d]{0,3}\s|(?<=\n)[ \t\r]*\n)\s*(?=(\S{1,30}))"""
)
SENTENCE_ENDS = set(".!?)]\"'\u2019\u201d")
LAST_WORD = re.compile(r"(?:[^\W\d_]\.)*\w*$")
ABBREVIATIONS = {"al", "approx", "cf", "dr", "e.g", "eq", "fig", "figs", "i.e", "mrs", "prof", "st", "viz", "vs"}
BEFORE_A_NUMBER = {"ca", "no", "nos", "pp", "ref", "refs", "vol"}
MAX_CHARACTERS = 1_000_000  # of a text, and of its mentions together; the other limits are known only after tokenising


def build_document(
    id: str | int,
    text: str,
    mentions: Iterable[Sequence[Any]],
    relations: Iterable[Relation | Sequence[Any]] = (),
    breaks: Iterable[int] = (),
) -> Document:
    """Tokenise `text` around its mentions, given as (start, end, type, id), and group these into entities.

    A mention with no id is only counted, in `unlinked`. A relation is a Relation or (head, tail, type). A sentence
    starts at each offset in `breaks`, unless a mention runs across it.
    """
    if not isinstance(text, str):
        raise InputError(f"the text is {text!r:.40}; give it as a string")
    annotations = list(map(as_annotation, items(mentions, "mentions")))
    check_words(text, {annotation[:2] for annotation in annotations}, 2)
    offsets = [convert(offset, int, "a break is") for offset in items(breaks, "breaks")]
    raw = raw_document(convert(id, str, "the id is"), text, offsets, map(as_relation, items(relations, "relations")))
    return replace(with_mentions(raw, annotations), labelled=True)


def items(values: Any, what: str, form: Sequence[str] = ()) -> list[Any]:
    """A caller's list or tuple, of any length or with the fields of `form`."""
    if type(values) is tuple or (isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)):
        found = list(values)
        if not form or len(found) == len(form):
            return found
    shape = f"({', '.join(form)})" if form else "a list"
    raise InputError(f"found {values!r:.60} for {what}; give {shape}")


def as_annotation(mention: Any) -> Annotation:
    start, end, type, id = items(mention, "a mention", ("start", "end", "type", "id"))
    ids = None if id is None or id != id else whole_id(convert(id, str, "a mention's id is"))  # NaN, from pandas
    start, end = convert(start, int, "a mention's start is"), convert(end, int, "a mention's end is")
    return start, end, str(convert(type, str, "a mention's type is")), str(ids[0]) if ids else None


def as_relation(relation: Any) -> Relation:
    known = isinstance(relation, Relation)
    fields = astuple(relation)[:3] if known else items(relation, "a relation", ("head", "tail", "type"))
    head, tail, type = (convert(field, str, "a relation holds").strip() for field in fields)
    return Relation(head, tail, type, tuple(relation.evidence) if known else ())


def join_passages(passages: Iterable[str]) -> tuple[str, list[int]]:
    """Their text with one space between, and where each starts in it."""
    passages = list(passages)
    return " ".join(passages), list(accumulate((len(passage) + 1 for passage in passages), initial=0))[:-1]


def raw_document(id: str, text: str, breaks: Iterable[int] = (), relations: Iterable[Relation] = ()) -> Document:
    """Tokens and sentences alone: a document for a tagger. A sentence starts at each offset in `breaks`."""
    check_size("text", len(text))
    relations = tuple(sorted(set(relations)))
    pieces = (ASCII_TOKEN if text.isascii() else TOKEN).split(text)  # white space and tokens in turn
    edges = array("I", list(accumulate(map(len, pieces[:-1]))))
    tokens, spans, borders = cut(text, tuple(map(intern, pieces[1::2])), edges, [*breaks, *sentence_starts(text)])
    return Document(
        id,
        tokens,
        tuple(sorted({0, len(tokens), *borders})),
        (),
        relations,
        text=text,
        spans=spans,
        annotated=False,
        labelled=bool(relations),
    )


def with_mentions(
    document: Document, mentions: Iterable[Annotation], names: Mapping[str, str] | None = None
) -> Document:
    """A raw document with these mentions, grouped into entities. `names` gives the preferred name of an id."""
    text, mentions = document.text, set(mentions)
    check_size("mentions", sum([abs(end - start) for start, end, _, _ in mentions]))
    linked, unlinked = [], []
    offsets: list[int] = []
    for start, end, type, key in mentions:
        name = text[start:end].strip()
        if not name or start < 0 or not 0 < end <= len(text):
            raise InputError(
                f"the mention at {start}-{end} covers no word of the text's {len(text)} characters; correct its offsets"
            )
        if key:
            linked.append((intern(name), key, type))
            offsets += start, end
        else:
            unlinked.append((start, end, intern(type)))
    count = len(offsets)
    offsets += [document.spans[2 * border] for border in document.borders[:-1]]
    tokens, spans, numbers = cut(text, document.tokens, document.spans, offsets)
    placed = sorted(zip(numbers[:count:2], numbers[1:count:2], linked, strict=True))

    borders = {0, len(tokens), *numbers[count:]}
    reached = 0  # keeps overlapping mentions linear
    for first, last, (name, _, _) in placed:
        if first >= reached and tokens[first - 1] in SENTENCE_ENDS and name[0].islower():
            since, start = spans[2 * max(0, first - 4)], spans[2 * first]  # from the mark, past its closing quotes
            if start in sentence_starts(text, since, start):
                borders.add(first)
        if last - first > 1 and last > reached:
            borders.difference_update(range(max(first + 1, reached), last))
            reached = last

    return replace(
        document,
        tokens=tokens,
        borders=tuple(sorted(borders)),
        entities=group_entities(placed, spans, names or {}),
        spans=spans,
        unlinked_spans=tuple(sorted(unlinked)),
        annotated=True,
        source="",
    )


def check_size(what: str, size: int) -> None:
    if size > MAX_CHARACTERS:
        raise InputError(f"{size:,} characters of {what}, and the limit is {MAX_CHARACTERS:,}: split the document")


def cut(
    text: str, tokens: tuple[str, ...], spans: Sequence[int], offsets: list[int]
) -> tuple[tuple[str, ...], Sequence[int], list[int]]:
    """The tokens and their spans once none runs across an offset, and the number of the token after each offset."""
    places = list(map(partial(bisect_left, spans), offsets))
    if any([place % 2 and spans[place] != offset for place, offset in zip(places, offsets, strict=True)]):  # seldom
        cuts = sorted({0, len(text), *(offset for offset in offsets if 0 < offset < len(text))})
        found = [token for start, end in pairwise(cuts) for token in TOKEN.finditer(text, start, end)]
        tokens = tuple(map(intern, map(re.Match.group, found)))
        spans = array("I", chain.from_iterable(map(re.Match.span, found)))
        places = list(map(partial(bisect_left, spans), offsets))
    return tokens, spans, [(place + 1) // 2 for place in places]


def sentence_starts(text: str, since: int = 0, mention: int | None = None) -> Iterator[int]:
    """In all of the text, or up to a mention, which may start a sentence in lower case as no other word does."""
    for stop in STOP.finditer(text, since, len(text.rstrip()) if mention is None else mention + 1):
        at, following = stop.start(), stop[1]
        if text[at] == "\n":  # a blank line
            yield stop.end()
            continue
        before = text[max(0, at - 12) : at]
        word = before.rpartition(" ")[2]
        if not word.isalnum():
            word = LAST_WORD.findall(before)[0]
        first = following[0]
        abbreviated = word.lower() in ABBREVIATIONS or (word.lower() in BEFORE_A_NUMBER and first.isdigit())
        if abbreviated and not word.isupper():  # "cf." goes on, but "CF." is a disease
            starts = False
        elif "." in word:  # "i.v. MK-801" goes on, "i.v. The" does not
            starts = first.isupper() and following[1:2].islower()
        elif len(word) == 1 and word.isalpha():  # "E. coli" goes on, "vitamin D. PTH" does not
            starts = first.isupper()
        elif first.islower():  # names keep their case at the start of a sentence: "mRNA", "p53", "cis-platin"
            starts = stop.end() == mention or any(c.isupper() or c.isdigit() for c in following)
        else:
            starts = first not in ".,;:)]"
        if starts:
            yield stop.end()


def group_entities(
    placed: list[tuple[int, int, tuple[str, str, str]]], spans: Sequence[int], names: Mapping[str, str]
) -> tuple[Entity, ...]:
    """One entity per id and type, from (start, end, (text, id, type)) in text order.

    Databases number independently, so gene 9606 is not species 9606. Where types share an id, the first mentioned
    keeps it and the others become "Type:id". Species yield first, since relations seldom name them.
    """
    groups: dict[tuple[str, str], tuple[str, dict[tuple[int, int], Mention]]] = {}
    for start, end, (name, key, type) in placed:
        _, mentions = groups.setdefault((key, type.casefold()), (type, {}))
        mentions[start, end] = Mention(start, end, name, spans[2 * start], spans[2 * end - 1])
    given = {key for key, _ in groups}
    entities: dict[str, Entity] = {}
    for (key, _), (type, mentions) in sorted(groups.items(), key=lambda item: item[0][1] in SPECIES):
        unique = key
        while unique in entities or (unique != key and unique in given):
            unique = f"{type}:{unique}"
        entities[unique] = Entity(intern(unique), intern(type), tuple(mentions.values()), names.get(key))
    return by_first_mention(entities.values())


def by_first_mention(entities: Iterable[Entity]) -> tuple[Entity, ...]:
    """Files often list related entities first, so their own order would give the labels away."""
    return tuple(sorted(entities, key=lambda entity: (entity.mentions[0].start, entity.mentions[0].end, entity.id)))
