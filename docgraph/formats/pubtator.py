"""PubTator: `id|t|title`, `id|a|abstract`, then tab-separated lines of mentions and relations."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from sys import intern
from typing import TextIO

from docgraph.document import Document, Relation
from docgraph.errors import InputError
from docgraph.formats.characters import Characters, Result
from docgraph.formats.records import Record, checked_encoding
from docgraph.formats.text import Annotation, build_document, check_mention, raw_document

Line = tuple[int, str]  # its number and its text

PASSAGE = re.compile(r"([^|\t]+)\|([taTA])\|(.*)")
OFFSET = re.compile(r"[0-9]{1,10}")
VARIANT = re.compile("variant|mutation|snp", re.IGNORECASE)
BREAK = re.compile(r"[\t-\r\x1c-\x1e\x85\u2028\u2029]")  # what would end a field or a line
NO_ID = {"", "-", "-1", "None"}


def split(lines: Iterable[str], name: str) -> Iterator[Record]:
    return (Record(f"{name}, ", parse, block) for block in blocks(lines))


def blocks(lines: Iterable[str]) -> Iterator[list[Line]]:
    """Each document's lines. Blank lines may be missing or astray, so they only count where the id changes."""
    block: list[Line] = []
    id, after_blank = "", False
    for number, line in enumerate(lines, 1):
        line = line.lstrip("\ufeff ").rstrip("\n")  # files joined with cat have byte-order marks inside
        if not line.strip():
            after_blank = True
            continue
        passage = PASSAGE.match(line)
        owner = (passage[1] if passage else line.partition("\t")[0]).strip()
        if block and ((passage and passage[2] in "tT") or (owner != id and (passage or after_blank))):
            yield block
            block = []
        if not block:
            id = owner
        block.append((number, line))
        after_blank = False
    if block:
        yield block


def parse(block: list[Line]) -> Document:
    """One document from its lines. An error starts with "line N"."""
    number, line = block[0]
    head = PASSAGE.match(line)
    if not head or head[2] not in "tT":
        raise InputError(f"line {number}: found {line[:40]!r}; start each document with 'ID|t|title'")
    id, title = head[1].strip(), head[3]
    body = PASSAGE.match(block[1][1]) if len(block) > 1 else None
    abstract, rest = (body[3].rstrip(), block[2:]) if body else ("", block[1:])

    # Spaces after a title are an editor's or the text's own; only the offsets can tell.
    try:
        return annotate(id, title.rstrip(), abstract, rest, number)
    except InputError:
        if title == title.rstrip():
            raise
        return annotate(id, title, abstract, rest, number)


def annotate(id: str, title: str, abstract: str, lines: list[Line], first: int) -> Document:
    text = f"{title} {abstract}" if abstract else title
    source = [f"{id}|t|{title}", f"{id}|a|{abstract}"]
    mentions: list[Annotation] = []
    relations = []
    try:
        for number, line in lines:  # noqa: B007 (the error names it)
            fields = [field.strip() for field in line.rstrip().split("\t")]
            if fields[0] != id or len(fields) < 4:
                raise InputError(
                    f"found {line[:40]!r}; write a mention as 'ID start end text type id' and a relation as "
                    "'ID type id id', with tabs between and this document's ID"
                )
            if len(fields) <= 5 and fields[1][:1].isalpha():
                relations.append(Relation(intern(fields[2]), intern(fields[3]), intern(fields[1])))
            else:
                mentions += parse_mention(fields, text)
                source.append(line.rstrip(" "))
        number = first
        document = (
            build_document(id, text, mentions, relations, [len(title)])
            if mentions
            else raw_document(id, text, [len(title)], relations)
        )
        return checked_encoding(replace(document, source="\n".join(source)))
    except InputError as error:
        raise InputError(f"line {number}, document {id!r:.40}: {error}") from None


def parse_mention(fields: list[str], text: str) -> list[Annotation]:
    if len(fields) < 5 or not (OFFSET.fullmatch(fields[1]) and OFFSET.fullmatch(fields[2]) and fields[4]):
        raise InputError("a malformed mention; write it as 'ID start end text type id', with tabs between")
    start, end = int(fields[1]), int(fields[2])
    check_mention(text, start, end, fields[3])
    return split_ids(start, end, fields[4], fields[5] if len(fields) > 5 else "")


def split_ids(start: int, end: int, type: str, ids: str) -> list[Annotation]:
    """One mention for each part of a composite id. In a variant's id, "|" and ";" are only punctuation."""
    parts = [part.strip() for part in re.split("," if VARIANT.search(type) else "[,;|]", ids)]
    return [(start, end, type, id) for id in parts if id not in NO_ID] or [(start, end, type, None)]


def write_pubtator(results: Iterable[Result], file: TextIO) -> None:
    for document, predictions in results:
        id = flat(document.id).replace("|", "_")
        lines = [document.source] if document.source else list(converted(document, id))
        lines += [row(id, p.relation, p.head.id, p.tail.id) for p in predictions]
        file.write("\n".join(lines) + "\n\n")


def converted(document: Document, id: str) -> Iterator[str]:
    """The lines of a document that came in another format. Its first sentence stands as the title."""
    characters = Characters(document)
    text = flat(characters.text)
    # Offsets count one space between title and abstract, so the cut must fall on one.
    ends = (characters.sentence(number)[1] for number in range(len(document.borders) - 1))
    cut = next((end for end in ends if text[end : end + 1] == " "), len(text))
    yield f"{id}|t|{text[:cut]}"
    yield f"{id}|a|{text[cut + 1 :]}"
    mentions = {(*characters.offsets(m.start, m.end), e.type, e.id) for e in document.entities for m in e.mentions}
    for start, end, type, entity in sorted(mentions):
        yield row(id, str(start), str(end), text[start:end], type, entity)


def row(*fields: str) -> str:
    return "\t".join(map(flat, fields))


def flat(text: str) -> str:
    """One space for each tab or line break, which keeps every offset."""
    return BREAK.sub(" ", text)
