"""PubMed's own exports, XML and MEDLINE (.nbib): a raw document for each title and abstract."""

import re
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element

from docgraph.document import Document
from docgraph.errors import InputError
from docgraph.formats.records import Record
from docgraph.formats.text import join_passages, raw_document

Citation = tuple[str, list[str]]  # the PMID, and the title with each section of the abstract

FIELD = re.compile(r"([A-Z]{2,4})\s{0,2}[-\u2013](?:\s|$)")


def citation_of(article: Element) -> Citation:
    """Of a PubmedArticle or a PubmedBookArticle, whose first child holds all but its history and references."""
    body = article[0] if len(article) else article
    titles = ("Article/ArticleTitle", "ArticleTitle", "Book/BookTitle", "Article/VernacularTitle")
    title = next(filter(None, (words(element) for path in titles for element in body.iterfind(path))), "")
    sections = body.findall("Article/Abstract/AbstractText") or body.findall("Abstract/AbstractText")
    if not sections:
        english = (other for other in body.iterfind("OtherAbstract") if other.get("Language", "eng") == "eng")
        sections = next((other.findall("AbstractText") for other in english), [])
    return body.findtext("PMID", ""), [title, *map(labelled, sections)]


def words(element: Element) -> str:
    return "".join(element.itertext()).strip()


def labelled(section: Element) -> str:
    """As PubMed shows it, and as the corpora that models learn from have it."""
    label = section.get("Label", "").strip(" :")
    return words(section) if label.upper() in ("", "UNLABELLED") else f"{label}: {words(section)}"


def split_medline(lines: Iterable[str], name: str) -> Iterator[Record]:
    for number, fields in medline_fields(lines):
        title = fields.get("TI") or fields.get("BTI") or fields.get("TT")
        english = fields.get("OABL", ["eng"])[0].strip() == "eng"
        abstract = fields.get("AB") or (fields.get("OAB") if english else None)
        passages = [" ".join(field or ()) for field in (title, abstract)]
        yield Record(f"{name}, line {number}: ", parse, ("".join(fields.get("PMID", [""])[:1]), passages))


def medline_fields(lines: Iterable[str]) -> Iterator[tuple[int, dict[str, list[str]]]]:
    """Each record's first line number, and the lines of each of its fields. Of a repeated field the first is kept."""
    first = 0
    fields: dict[str, list[str]] = {}
    value: list[str] = []
    for number, line in enumerate(lines, 1):
        line = line.lstrip("\ufeff")
        if not (field := FIELD.match(line)):
            value.append(line)
            continue
        # PubMed Central puts its own id before the PMID. A second title starts a record that has lost its PMID.
        if (field[1] == "PMID" and fields.keys() - {"PMC"}) or (field[1] == "TI" and "TI" in fields):
            yield first, fields
            fields = {}
        if not fields:
            first = number
        value = [line[field.end() :]]
        fields.setdefault(field[1], value)
    if fields:
        yield first, fields


def parse(citation: Citation) -> Document:
    pmid, passages = citation
    if not pmid.strip():
        raise InputError("a record with no PMID; export it from PubMed again")
    return raw_document(pmid.strip(), *join_passages(filter(None, (" ".join(text.split()) for text in passages))))
