"""GDA's folder: texts in `abstracts.txt`, PubTator mention lines in `anns.txt`, and `labels.csv`."""

import csv
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path
from sys import intern

from docgraph.document import Document, Relation
from docgraph.errors import InputError
from docgraph.formats import pubtator
from docgraph.formats.pubtator import Line
from docgraph.formats.records import Record, parse, without_errors

COLUMNS = ("pmid", "geneid", "diseaseid", "label")


def read(folder: str | PathLike[str]) -> list[Document]:
    """Every document, with a "GDA" relation from gene to disease for each positive label. Raises the first error."""
    return without_errors(map(parse, split(Path(folder))))


def is_folder(folder: Path) -> bool:
    """One of its files may be missing, so that this is what the error says."""
    return sum((folder / name).is_file() for name in ("abstracts.txt", "anns.txt", "labels.csv")) >= 2


def split(folder: Path) -> Iterator[Record | InputError]:
    """The mention and label files are in no order, so they are held whole."""
    try:
        relations, unread = read_labels(folder / "labels.csv")
        mentions = defaultdict(list)
        for number, line in numbered_lines(folder / "anns.txt"):
            mentions[line.partition("\t")[0].strip()].append((number, line))
        abstracts = read_abstracts(folder / "abstracts.txt")
        known = {pmid for _, pmid, _ in abstracts}
        strays = [("anns.txt", mentions.keys() - known), ("labels.csv", relations.keys() - known)]
        for pmid in unread.keys() - known:  # a row that names no document is counted with the first
            unread[abstracts[0][1]] += unread[pmid]
        for number, pmid, texts in abstracts:
            passages = [(number, f"{pmid}|{kind}|{text}") for kind, text in zip("ta", texts, strict=False)]
            content = passages + mentions[pmid], relations[pmid], unread[pmid]
            yield Record(f"{folder / 'anns.txt'}, ", parse_block, content)
        for name, pmids in strays:
            if pmids:
                yield InputError(f"{folder / name}: {min(pmids)!r:.40} is not in abstracts.txt; add or correct it")
    except InputError as error:
        yield error


def parse_block(item: tuple[list[Line], set[Relation], list[str]]) -> Document:
    block, relations, unread = item
    document = replace(pubtator.parse(block), relations=tuple(sorted(relations)), annotated=True, labelled=True)
    passed_over = [*document.passed_over, *((what, "of labels.csv that could not be read") for what in unread)]
    return replace(document, passed_over=tuple(sorted(passed_over)), source="")


def numbered_lines(path: Path) -> Iterator[Line]:
    """The lines that are not blank."""
    try:
        with path.open(encoding="utf-8-sig") as lines:
            yield from ((number, line.rstrip("\n")) for number, line in enumerate(lines, 1) if line.strip())
    except UnicodeDecodeError:
        raise InputError(f"{path}: not valid UTF-8; save it as UTF-8") from None
    except OSError as error:
        raise InputError(
            f"{path}: cannot be read ({error.strerror}); a GDA folder holds abstracts.txt, anns.txt and labels.csv"
        ) from None


def read_abstracts(path: Path) -> list[tuple[int, str, list[str]]]:
    """Each document's line number, PMID, and title with the abstract if it has one."""
    documents: list[tuple[int, str, list[str]]] = []
    for number, line in numbered_lines(path):
        if line.strip().isdecimal() and (not documents or documents[-1][2]):
            documents.append((number, line.strip(), []))
        elif documents and len(documents[-1][2]) < 2:
            documents[-1][2].append(line)
        else:
            raise InputError(f"{path}, line {number}: found {line[:40]!r}; write a PMID, a title and an abstract line")
    if not documents or not documents[-1][2]:
        raise InputError(f"{path}: empty or cut short; download it again")
    return documents


def read_labels(path: Path) -> tuple[dict[str, set[Relation]], dict[str, list[str]]]:
    """By PMID: the relations, and for each malformed row whether it is a "relation" or only a "line"."""
    lines = list(numbered_lines(path))
    try:
        rows = [(number, [cell.strip() for cell in next(csv.reader([line]))]) for number, line in lines]
    except csv.Error as error:
        raise InputError(f"{path}: broken CSV ({error}); download it again") from None
    rows = [(number, row) for number, row in rows if any(row)]
    if not rows or tuple(cell.lower() for cell in rows[0][1]) != COLUMNS:
        raise InputError(f"{path}: an unknown header; start the file with 'pmid,geneId,diseaseId,label'")
    relations, unread, malformed = defaultdict(set), defaultdict(list), []
    for number, row in rows[1:]:
        if len(row) != len(COLUMNS) or not all(row) or row[3] not in ("0", "1"):
            unread[row[0]].append("relation" if row[-1] == "1" else "line")
            malformed.append(number)
        elif row[3] == "1":
            relations[row[0]].add(Relation(intern(row[1]), intern(row[2]), "GDA"))
    if len(malformed) > max(1, len(rows) // 10):
        raise InputError(f"{path}, line {malformed[0]}: a malformed row; write a PMID, a gene, a disease and 0 or 1")
    return relations, unread
