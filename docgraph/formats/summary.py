"""The answers added up: a row for each head, relation and tail, over all documents."""

import re
import sqlite3
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from hashlib import blake2b
from itertools import pairwise
from typing import NamedTuple, TextIO

from docgraph.document import Document, Entity, Prediction
from docgraph.formats.characters import Characters, is_docred
from docgraph.formats.ids import id_from_text
from docgraph.formats.rows import BYTE_ORDER_MARK, MAX_CELL, table

COLUMNS = ("head", "head_name", "relation", "tail", "tail_name", "documents", "score", "sentence", "document_ids")
MESH = re.compile(r"(?:MESH:)?([CD](?:[0-9]{6}|[0-9]{9}))", re.IGNORECASE)
PMID = re.compile(r"(?:PMID:? ?)?([1-9][0-9]{4,7})", re.IGNORECASE)  # a shorter number is more often a row's
COUNTER = re.compile(r"(?:e|t|ent|entity)_?(?:0|[1-9][0-9]*)|(?P<bare>[0-9]{1,2})", re.IGNORECASE)  # as brat's "T1"

Lookup = Callable[[str, list[str]], tuple[str, str | None]]  # a MeSH id and its mentions -> current id, preferred name


class Concept(NamedTuple):
    key: int  # the same in every document
    id: str
    name: str


class Fact(NamedTuple):
    """What one prediction gives to the summary."""

    key: int  # of its row
    head: Concept
    relation: str
    tail: Concept
    score: float
    sentence: str
    source: int  # the key of its document
    document: str


class Row(NamedTuple):
    key: int
    head: str
    head_name: str
    relation: str
    tail: str
    tail_name: str
    documents: int
    score: float
    sentence: str
    document_ids: list[str]  # best first, and no more than could fit a cell


def digest(*parts: object) -> int:
    """64 bits that stand for the parts, in every process."""
    text = "\0".join(map(str, parts)).encode(errors="surrogatepass")
    return int.from_bytes(blake2b(text, digest_size=8).digest(), signed=True)


def pmid(id: str) -> str | None:
    return match[1] if (match := PMID.fullmatch(id)) else None


def is_local(entity: Entity) -> bool:
    """Whether its id seems only to number it in its document. NCBI's genes do have ids as low as 1."""
    counter = COUNTER.fullmatch(entity.id)
    return counter is not None and not (counter["bare"] and "gene" in entity.type.casefold())


def facts(document: Document, predictions: list[Prediction], undirected: bool, lookup: Lookup) -> list[Fact]:
    if not predictions:
        return []
    characters = Characters(document)
    source = digest(pmid(document.id) or (document.id, characters.text))  # only a PMID is sure to name one document

    def concept(entity: Entity) -> Concept:
        if is_docred(document):  # its ids mean nothing outside it
            return Concept(digest(entity.type.casefold(), entity.name), entity.name, entity.name)
        if is_local(entity):
            return Concept(digest(entity.type.casefold(), id_from_text(entity.name)), entity.name, entity.name)
        mesh = MESH.fullmatch(entity.id)
        id, name = lookup(mesh[1].upper(), [mention.text for mention in entity.mentions]) if mesh else (entity.id, None)
        id = id.removeprefix("MESH:").removeprefix(f"{entity.type}:")
        return Concept(digest(entity.type.casefold(), id), entity.id, entity.preferred_name or name or entity.name)

    found = []
    for p in predictions:
        head, tail = concept(p.head), concept(p.tail)
        if undirected and p.head.type.casefold() == p.tail.type.casefold() and tail.key < head.key:
            head, tail = tail, head
        key = digest(*(sorted((head.key, tail.key)) if undirected else (head.key, tail.key)), p.relation)
        sentence = " [...] ".join(map(characters.line, best_sentences(document, p)))
        found.append(Fact(key, head, p.relation, tail, round(p.score, 6), sentence, source, document.id))
    return found


def best_sentences(document: Document, p: Prediction) -> tuple[int, ...]:
    """The piece of evidence in which the entities stand closest, or all of it if they never meet."""
    places = sorted((m.start, side) for side, entity in enumerate((p.head, p.tail)) for m in entity.mentions)
    cited, meetings = set(p.evidence), []
    for (first, one), (second, other) in pairwise(places):
        sentence = bisect_right(document.borders, first) - 1
        if one != other and sentence in cited and second < document.borders[sentence + 1]:
            meetings.append((second - first, sentence))
    return min(meetings)[1:] if meetings else p.evidence


class Summary:
    """The facts are kept in a database, which can be larger than memory."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        database.executescript("""
            CREATE TABLE concepts (key INTEGER PRIMARY KEY, id, name);
            CREATE TABLE facts (key, source, head, relation, tail, score, sentence, document, UNIQUE (key, source));
        """)

    def add(self, found: Iterable[Fact]) -> None:
        """A concept keeps the id and name with which it first came, so that they are the same in all its rows."""
        for key, head, relation, tail, score, sentence, source, document in found:
            self.database.executemany("INSERT OR IGNORE INTO concepts VALUES (?, ?, ?)", (head, tail))
            self.database.execute(
                """INSERT INTO facts VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (key, source)
                DO UPDATE SET score = excluded.score, sentence = excluded.sentence WHERE excluded.score > score""",
                (key, source, head[0], relation, tail[0], score, sentence, document),
            )

    def rows(self) -> Iterator[Row]:
        """Those with most documents first, then the best."""
        # Beside max(), SQLite takes the other columns from the row that holds the maximum.
        groups = """
            SELECT fact, h.id, h.name, relation, t.id, t.name, documents, best, sentence FROM (
                SELECT key AS fact, head, relation, tail, count(*) AS documents, max(score) AS best, sentence
                FROM facts GROUP BY key
            ) JOIN concepts h ON h.key = head JOIN concepts t ON t.key = tail
            ORDER BY documents DESC, best DESC, h.name, t.name, fact"""
        ids = f"SELECT document FROM facts WHERE key = ? ORDER BY score DESC, rowid LIMIT {MAX_CELL}"
        for group in self.database.execute(groups):
            yield Row._make([*group, [id for (id,) in self.database.execute(ids, group[:1])]])

    def write(self, file: TextIO, delimiter: str) -> None:
        file.write(BYTE_ORDER_MARK + table([COLUMNS], delimiter))
        for row in self.rows():
            ids = [id if id.split() == [id] else f'"{id}"' for id in row.document_ids]
            file.write(table([row._replace(document_ids=ids)[1:]], delimiter))
