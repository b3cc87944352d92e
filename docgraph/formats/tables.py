"""CSV and TSV: a raw document in each row, with its parts told by the columns' names."""

import csv
import html
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, dropwhile, islice
from typing import Any, NamedTuple

from docgraph.document import Document
from docgraph.errors import InputError
from docgraph.formats.records import Record, get, plain_name
from docgraph.formats.text import MAX_CHARACTERS, join_passages, raw_document

IDS = ("id", "pmid", "pubmedid", "medlinepmid", "docid", "documentid", "articleid", "externalid", "pmcid", "doi", "eid")
TITLES = ("title", "articletitle", "documenttitle")
ABSTRACTS = ("abstract", "abstracts", "abstracttext", "abstractnote")
TEXTS = ("text", "fulltext", "body", "content")
PUBMED_CSV = {"pmid", "title", "authors", "citation"}
FROM_PUBMED = "in PubMed choose Save and the format PubMed, or Send to, Citation manager, and give that file"
NO_VALUE = re.compile(r"\s*(?:\[?no abstract available[].]?|<?na>?|#?n/a|nan|none|null)\s*", re.IGNORECASE)
MARKUP = re.compile(r"</?(?:b|i|u|em|strong|sub|sup|h4|p|br ?/?)>|&#?\w{1,8};")  # Europe PMC leaves it in
SEPARATORS = {"</h4>": ": ", "<h4>": " ", "<p>": " ", "</p>": " ", "<br>": " ", "<br/>": " ", "<br />": " "}
HEADER_LINES = 30  # the header is among this many


class Header(NamedTuple):
    line: int  # from 0
    delimiter: str
    names: list[str]


def find_header(head: str, named_a_table: bool) -> Header | None:
    """The line that names the most columns. Unless the file's name says "table", it must look like no prose."""
    best, most = None, 0
    for number, line in enumerate(head.split("\n", HEADER_LINES)[:HEADER_LINES]):
        if not any(word in line.lower() for word in ("title", "abstract", *TEXTS)):  # spares prose the rest
            continue
        for delimiter in ",\t;|":
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
            names = list(map(plain_name, cells))
            id, title, abstract, text = (
                any(name in names for name in kind) for kind in (IDS, TITLES, ABSTRACTS, TEXTS)
            )
            spaced = f"{delimiter} " in line and not (id and number == 0)
            terse = len(cells) > 1 and not spaced and all(len(cell.split()) <= 6 for cell in cells)
            telling = abstract or "text" in names or id + title + text > 1  # an article's table may have a "Body"
            plausible = terse and not line.endswith(".") and (telling or (number == 0 and (text or len(cells) > 2)))
            count = 2 * (id + title + abstract + text) + (len(cells) > 1)
            numbered = names[0].isdecimal()  # a row, in which "abstract" is a value
            if (title or abstract or text) and (named_a_table or plausible) and not numbered and count > most:
                best, most = Header(number, delimiter, names), count
    return best


def split(lines: Iterator[str], name: str, named_a_table: bool) -> Iterator[Record | InputError]:
    head = list(islice(dropwhile(lambda line: not line[1].strip(), enumerate(lines)), HEADER_LINES))
    header = find_header("".join(line for _, line in head), named_a_table)
    if header is None:
        raise InputError(f"{name}: its header is cut short; shorten the lines above it")
    names = header.names
    lines = chain((line for _, line in head[header.line + 1 :]), lines)
    if PUBMED_CSV.issubset(names) and not any(column in names for column in ABSTRACTS + TEXTS):
        yield InputError(f"{name}: PubMed's CSV export holds no abstracts; {FROM_PUBMED}")
        return
    wanted = {column: names.index(column) for column in IDS + TITLES + ABSTRACTS + TEXTS if column in names}
    for number, cells in rows(lines, head[header.line][0] + 2, header):
        place = f"{name}, line {number}: "
        if isinstance(cells, csv.Error):
            yield InputError(f"{place}a broken row ({cells}); put the cell in quotes, and double the quotes inside it")
        elif len(names) > 1 and any(map(str.strip, cells[len(names) :])):
            yield InputError(f"{place}{len(cells)} cells under {len(names)} columns; put each text in quotes")
        elif any(map(str.strip, cells)) and not all(
            plain_name(cell) == n for cell, n in zip(cells, names, strict=False)
        ):
            cells = [header.delimiter.join(cells)] if len(names) == 1 else cells + [""] * len(names)
            yield Record(place, parse_row, ({column: cells[i] for column, i in wanted.items()}, f"{name}:{number}"))


def rows(lines: Iterator[str], number: int, header: Header) -> Iterator[tuple[int, list[str] | csv.Error]]:
    """Each row, with the number of its first line. A stray quote costs no other row."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_CHARACTERS))
    padded = len(header.names) > 1  # a lone column's commas are its text's
    taken: list[str] = []
    again: deque[str] = deque()

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, ""):
            taken.append(line)
            yield line

    def is_tsv_row(line: str) -> bool:
        return padded and header.delimiter == "\t" != line[0] and line.count("\t") == len(header.names) - 1

    while first := next(feed(), ""):
        try:
            reader = csv.reader(
                chain([first], feed()), delimiter=header.delimiter, strict=True, skipinitialspace=padded
            )
            cells = next(reader)
            if len(taken) > 1 and all(map(is_tsv_row, taken)):
                raise csv.Error("two stray quotes enclose whole rows")
            yield number, cells
        except csv.Error as error:  # many TSV files quote nothing, so a text may well open with a quote
            cells = first.rstrip("\n").split(header.delimiter)
            yield number, cells if len(cells) == len(header.names) else error
            again.extendleft(reversed(taken[1:]))
            del taken[1:]
        number += len(taken)
        taken.clear()


def parse_row(row: tuple[dict[str, str], str]) -> Document:
    cells, default_id = row
    cells = {column: "" if NO_VALUE.fullmatch(cell) else cell for column, cell in cells.items()}  # as R writes NA
    fields = {column: MARKUP.sub(without_markup, cell).strip() for column, cell in cells.items()}
    fields |= {column: re.sub(r"^(\d+)\.0$", r"\1", fields[column]) for column in IDS if column in fields}
    return parse_fields(fields, default_id)


def without_markup(markup: re.Match[str]) -> str:
    return html.unescape(markup[0]) if markup[0].startswith("&") else SEPARATORS.get(markup[0], "")


def parse_fields(fields: dict[str, Any], default_id: str) -> Document:
    """A raw document from a row or a JSON object: its title, abstract and text, joined by one space."""
    if not any(key in fields for key in TITLES + ABSTRACTS + TEXTS):
        raise InputError("'text' is missing; give a 'text', or a 'title' and an 'abstract'")
    title, abstract, text = (first_filled(fields, keys) for keys in (TITLES, ABSTRACTS, TEXTS))
    if NO_VALUE.fullmatch(abstract) or abstract in text:
        abstract = ""
    if title and text.startswith(title) and not abstract:
        title = ""
    document = raw_document(own_id(fields) or default_id, *join_passages(filter(None, (title, abstract, text))))
    if not document.tokens:
        return replace(document, passed_over=(("document", "with no text"),))
    if not any(key in fields for key in ABSTRACTS + TEXTS):
        return replace(document, passed_over=(("abstract", "for want of an 'abstract' or 'text' field"),))
    return document


def own_id(fields: dict[str, Any]) -> str:
    return first_filled(fields, IDS).strip()


def first_filled(fields: dict[str, Any], keys: tuple[str, ...]) -> str:
    return next((value for key in keys if key in fields and (value := get(fields, key, str, "")).strip()), "")
