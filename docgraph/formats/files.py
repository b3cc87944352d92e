"""Open a file of any known format, plain or gzip, and stream its documents."""

import codecs
import gzip
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from docgraph.document import Document
from docgraph.errors import InputError
from docgraph.formats import bioc, docred, gda, jsonl, pubtator
from docgraph.formats.records import Record, parse, without_errors

HEAD = 1 << 16  # the format is told from this many bytes
COLLECTION = re.compile(rb'"(documents|PubTator3)"\s*:\s*\[\s*[{\]]')
DOCUMENT_KEY = re.compile(rb'"(?:mentions|passages|vertexSet)"')
SPREAD_OBJECT = re.compile(rb"\{\s*\n")


def expand(paths: Iterable[str | PathLike[str]]) -> tuple[list[str], list[str]]:
    """The inputs with each folder replaced by its files, and the files in folders that are of no supported kind.

    Raises an InputError for a path that cannot be read, or a folder that holds no input.
    """
    inputs: list[str] = []
    unsupported: list[str] = []
    for path in map(str, paths):
        if path != "-" and not os.access(path, os.R_OK):
            raise InputError(f"{path}: cannot be read; check the path")
        if path == "-" or not os.path.isdir(path) or Path(path, "anns.txt").exists():
            inputs.append(path)
            continue
        found = sorted(str(file) for file in Path(path).rglob("[!.]*") if file.is_file())
        if not found:
            raise InputError(f"{path}: the folder holds no supported file; check the path")
        inputs += found
    return inputs, unsupported


def read(path: str | PathLike[str]) -> Iterator[Document | InputError]:
    """Each document of the file in turn, or the error that stands in its place."""
    return map(parse, split(path))


def split(path: str | PathLike[str]) -> Iterator[Record | InputError]:
    """The first and cheap half of `read`: what `parse` turns into documents, here or in another process.

    "-" is standard input, and a folder is read as GDA's.
    """
    name = "standard input" if str(path) == "-" else str(path)
    empty = True
    try:
        if str(path) != "-" and Path(path).is_dir():
            for item in gda.stream(Path(path)):
                yield item if isinstance(item, InputError) else Record("", replace, item)
            return
        with ExitStack() as stack:
            for result in read_stream(open_bytes(path, stack), name):
                empty = False
                yield result
        if empty:
            yield InputError(f"{name}: holds no document; check that it is the right file, and complete")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        yield InputError(f"{name}: a damaged gzip file ({error}); download or compress it again")
    except OSError as error:
        yield InputError(f"{name}: cannot be read ({error.strerror}); check the path")


def read_all(paths: Iterable[str | PathLike[str]]) -> list[Document]:
    """Every document of every file. Raises the first error."""
    return without_errors(result for path in paths for result in read(path))


def open_bytes(path: str | PathLike[str], stack: ExitStack) -> io.BufferedReader:
    if str(path) == "-" and sys.stdin.closed:
        raise OSError(0, "it has been read already")
    # A buffer around a buffer: `peek` then sees a full head even from a pipe, which delivers in pieces.
    file: Any = stack.enter_context(sys.stdin.buffer if str(path) == "-" else open(path, "rb"))  # noqa: SIM115
    stream = io.BufferedReader(file, HEAD)
    if stream.peek().startswith(b"\x1f\x8b"):
        stream = io.BufferedReader(stack.enter_context(gzip.GzipFile(fileobj=stream)), HEAD)
    if stream.peek().startswith(codecs.BOM_UTF8):
        stream.read(len(codecs.BOM_UTF8))
    return stream


def read_stream(stream: io.BufferedReader, name: str) -> Iterator[Record | InputError]:
    head = stream.peek().lstrip()
    collection = COLLECTION.search(DOCUMENT_KEY.split(head, 1)[0])  # a wrapper opens before its first document
    if head.startswith(b"<"):
        stream.read(len(stream.peek()) - len(head))  # XML allows nothing before its declaration
        yield from bioc.read_xml(stream, name)
    elif head.startswith(b"[") or SPREAD_OBJECT.match(head) or (head.startswith(b"{") and collection):
        yield from read_json(
            stream, "item" if head.startswith(b"[") else "", collection and collection[1].decode(), name
        )
    else:
        with io.TextIOWrapper(stream, "utf-8-sig", errors="surrogateescape") as lines:
            if head.startswith(b"{"):
                yield from read_json_lines(lines, name)
            elif not head or b"|t|" in head.lower():
                yield from pubtator.split(lines, name)
            else:
                yield InputError(f"{name}: an unknown format; give PubTator, BioC, DocRED or JSON Lines, in UTF-8")


def read_json(stream: io.BufferedReader, outer: str, wrapper: str | None, name: str) -> Iterator[Record | InputError]:
    """The objects at the path `outer` are documents, or else each lists documents under the key `wrapper`."""
    import ijson

    count = unwrapped = 0

    def events() -> Iterator[tuple[str, str, Any]]:
        nonlocal unwrapped
        for event in ijson.parse(stream, multiple_values=True, use_float=True):
            if event[0] == outer:
                unwrapped += (event[1] == "start_map") - (event[1:] == ("map_key", wrapper))
            yield event

    if wrapper:
        records = ijson.items(events(), f"{outer}.{wrapper}.item".lstrip("."))
    else:
        records = ijson.items(stream, outer, multiple_values=True, use_float=True)
    try:
        for count, record in enumerate(records, 1):
            yield Record(f"{name}, document {count}{label(record)}: ", parse_record, record)
        if unwrapped > 0:
            yield InputError(
                f"{name}: {unwrapped} objects lack the first one's {wrapper!r} list; give them a file apart"
            )
    except (ijson.JSONError, UnicodeDecodeError) as error:
        cause = " ".join(str(error).split())[:160]
        yield InputError(f"{name}: broken JSON after {count} documents ({cause}); repair it or export it again")


def read_json_lines(lines: Iterable[str], name: str) -> Iterator[Record | InputError]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line.lstrip("\ufeff"))
        except (ValueError, RecursionError) as error:
            cause = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else "too large"
            yield InputError(f"{name}, line {number}: broken JSON ({cause}); write one whole object on each line")
        else:
            yield Record(f"{name}, line {number}{label(record)}: ", parse_record, record)


def parse_record(record: Any) -> Document:
    keys = record if isinstance(record, dict) else {}
    if "vertexSet" in keys or "sents" in keys:
        return docred.parse(record)
    return bioc.parse(record) if "passages" in keys else jsonl.parse(record)


def label(record: Any) -> str:
    """What the record calls itself, for an error message."""
    id = isinstance(record, dict) and (record.get("pmid") or record.get("id") or record.get("title"))
    return f" ({id!r:.60})" if id else ""
