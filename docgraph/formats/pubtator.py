"""PubTator: `id|t|title`, `id|a|abstract`, then tab-separated lines of mentions and relations."""

import re
from collections.abc import Iterable, Iterator
from sys import intern

from docgraph.document import Document, Prediction, Relation
from docgraph.errors import InputError
from docgraph.formats.annotations import Annotations, LineError, Mark
from docgraph.formats.characters import Characters
from docgraph.formats.ids import split_ids
from docgraph.formats.records import Record, checked_encoding
from docgraph.formats.text import join_passages

Line = tuple[int, str]  # its number and its text

PASSAGE = re.compile(r"([^|\s#]+ *|[^|\t]+(?=\|[taTA]\|))\|([A-Za-z][\w -]{0,40})\|(.*)")
OFFSETS = re.compile(r"([^\s#]+)\s+\d+\s+\d+\s")  # how a mention starts, even with spaces for its tabs
MALFORMED = "a malformed mention; write it as 'ID start end text type id', with tabs between and this document's ID"
BREAK = re.compile(r"[\t-\r\x1c-\x1e\x85\u2028\u2029]")  # what would end a field or a line


def split(lines: Iterable[str], name: str) -> Iterator[Record]:
    return (Record(f"{name}, ", parse, block) for block in blocks(lines))


def blocks(lines: Iterable[str]) -> Iterator[list[Line]]:
    """Each document's lines. Blank lines may be missing or astray, and a note goes with the document beside it."""
    block: list[Line] = []
    id = opening = ""  # the block's id, and the name of its first passage
    prefix = "\n"  # how its annotations start
    after_blank = after_passage = False
    for number, line in enumerate(lines, 1):
        line = line.lstrip("\ufeff ").rstrip("\n")  # files joined with cat have byte-order marks inside
        if line.startswith(prefix):
            after_passage = False
        elif not line.strip():
            after_blank = True
            continue
        elif match := PASSAGE.match(line) or ((after_blank or not id) and OFFSETS.match(line)):
            owner, name = match[1].strip(), match[2].lower() if match.re is PASSAGE else None
            if owner != id or name == "t" or (name == opening and (after_blank or not after_passage)):
                if id:
                    yield block
                    block = []
                id, opening, prefix = owner, name or "", f"{owner}\t"
            after_passage = True
        block.append((number, line))
        after_blank = False
    if block:
        yield block


def parse(block: list[Line]) -> Document:
    """One document from its lines. An error starts with "line N"."""
    matches = [(number, line, PASSAGE.match(line) if "|" in line else None) for number, line in block]
    passages = [(number, match) for number, _, match in matches if match]
    if not passages or passages[0][1][2] in "aA":
        number, line = (passages[0][0], passages[0][1][0]) if passages else block[0]
        raise InputError(f"line {number}: found {line[:40]!r}; start each document with 'ID|t|title'")
    first, id = passages[0][0], passages[0][1][1].strip()
    found, kept = read_annotations(id, [(number, line) for number, line, match in matches if not match])

    # Spaces after a title are an editor's or the text's own; only the offsets can tell.
    texts = [match[3].rstrip() for _, match in passages]
    spaced = [match[3] for _, match in passages[:-1]] + texts[-1:]
    if spaced != texts:
        spans = [mark[:2] for mark in found.marks]
        texts = min(texts, spaced, key=lambda texts: found.misquoted(" ".join(texts), spans))
    text, breaks = join_passages(texts)

    names = [match[2].lower() for _, match in passages]
    source = [f"{id}|{name}|{text}" for name, text in zip(names, texts, strict=True)]
    source += [f"{id}|a|"] * (names == ["t"]) + kept
    labelled = bool(found.marks or found.relations)
    try:
        return checked_encoding(found.document(id, text.rstrip(), breaks, labelled, "\n".join(source)))
    except InputError as error:
        raise InputError(f"line {getattr(error, 'line', first)}, document {id!r:.40}: {error}") from None


def read_annotations(id: str, lines: list[Line]) -> tuple[Annotations, list[str]]:
    """What the lines hold, and those of them that are mentions."""
    found, kept = Annotations(), []
    for number, line in lines:
        fields = list(map(str.strip, line.rstrip().split("\t")))
        own = fields[0] == id and len(fields) > 1
        if own and len(fields) > 4 and is_offset(fields[1]) and is_offset(fields[2]) and fields[4]:
            ids = split_ids(fields[4], fields[5]) if len(fields) > 5 else None
            found.marks.append(Mark(int(fields[1]), int(fields[2]), fields[4], ids, fields[3], number))
            kept.append(line.rstrip(" "))
        elif own and fields[1][:1].isalpha() and len(fields) > 2:
            if len(fields) > 3:
                found.relations.append(Relation(intern(fields[2]), intern(fields[3]), intern(fields[1])))
            else:
                found.passed_over.append(("relation", "with only one end"))
        elif (own and len(fields) > 2) or OFFSETS.match(line):
            found.malformed.append(LineError(MALFORMED, number))
        else:
            found.passed_over.append(("line", "with no mention or relation of the document"))
    return found, kept


def is_offset(field: str) -> bool:
    return field.isdecimal() and len(field) <= 10


def render(document: Document, predictions: list[Prediction]) -> str:
    id = flat(document.id).replace("|", "_")
    lines = [document.source] if document.source else list(converted(document, id))
    lines += [row(id, p.relation, p.head.id, p.tail.id) for p in predictions]
    return "\n".join(lines) + "\n\n"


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
