"""Open files of any known format, plain or gzip, and stream their documents."""

import codecs
import gzip
import io
import json
import os
import sys
import warnings
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from docgraph.document import Document
from docgraph.errors import InputError
from docgraph.formats import bioc, detect, docred, gda, jsonl, pubmed, pubtator, tables
from docgraph.formats.records import Record, parse, without_errors
from docgraph.formats.text import MAX_CHARACTERS, raw_document

HEAD = 1 << 16  # the format is told from this many bytes
XML_DOCUMENTS = {"document", "PubmedArticle", "PubmedBookArticle"}
DECLARATION = b"<?xml "


def read_all(paths: Iterable[str | PathLike[str]]) -> list[Document]:
    """Every document of every file and folder. Raises the first error."""
    inputs, unsupported = expand(paths)
    if unsupported:
        warnings.warn(
            f"passed over {len(unsupported)} files of no supported kind, such as {unsupported[0]}", stacklevel=3
        )
    return without_errors(result for path in inputs for result in read(path))


def expand(paths: Iterable[str | PathLike[str]]) -> tuple[list[str], list[str]]:
    """The inputs with each folder replaced by its files, and the files in folders that are of no supported kind.

    Raises an InputError for a path that cannot be read, or a folder that holds no input.
    """
    inputs: list[str] = []
    unsupported: list[str] = []
    for path in map(str, paths):
        try:
            if path == "-":
                inputs.append(path)
            elif os.path.isdir(path):
                count = len(inputs)
                for file, supported in walk(Path(path)):
                    (inputs if supported else unsupported).append(str(file))
                if len(inputs) == count:
                    raise InputError(f"{path}: the folder holds no file of a supported kind; check the path")
            else:
                os.stat(path)  # opening a pipe would use it up
                if not os.access(path, os.R_OK):
                    raise PermissionError(0, "Permission denied", path)
                inputs.append(path)
        except OSError as error:
            raise InputError(f"{error.filename}: cannot be read ({error.strerror}); check the path") from None
    return inputs, unsupported


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[tuple[Path, bool]]:
    """Each file in the order of their names, and whether it is an input. A GDA folder is one."""
    if gda.is_folder(folder):
        yield folder, True
    elif folder.resolve() not in above:  # a link may lead back up
        for path in sorted(path for path in folder.iterdir() if not path.name.startswith(".")):
            if path.is_dir():
                yield from walk(path, above | {folder.resolve()})
            else:
                yield path, path.is_file() and is_supported(str(path))


def is_supported(path: str) -> bool:
    """Scripts and notes are text too, so plain text in a folder must be named .txt, or have no extension."""
    suffix = detect.suffix_of(path)
    if suffix in detect.TEXTS | detect.TABLES | detect.STRUCTURED:
        return True
    try:
        with ExitStack() as stack:
            start = open_bytes(path, stack).peek()
            return bool(start.strip()) and (detect.detect(start, path) != "text" or not suffix)
    except (InputError, OSError, EOFError, zlib.error):
        return False


def read(path: str | PathLike[str]) -> Iterator[Document | InputError]:
    """Each document of one input in turn, or the error that stands in its place."""
    return map(parse, split(path))


def split(path: str | PathLike[str]) -> Iterator[Record | InputError]:
    """The first and cheap half of `read`: what `parse` turns into documents, here or in another process.

    "-" is standard input, and a folder is read as GDA's: `expand` opens the others.
    """
    name = "standard input" if str(path) == "-" else str(path)
    empty = True
    try:
        if str(path) != "-" and Path(path).is_dir():
            yield from gda.split(Path(path))
            return
        with ExitStack() as stack:
            for result in split_stream(open_bytes(path, stack), name):
                empty = False
                yield result
        if empty:
            yield InputError(f"{name}: holds no document; check that it is complete, and in a supported format")
    except InputError as error:
        yield error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        yield InputError(f"{name}: a damaged gzip file ({error}); download or compress it again")
    except OSError as error:
        yield InputError(f"{name}: cannot be read ({error.strerror}); check the path")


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


def split_stream(stream: io.BufferedReader, name: str) -> Iterator[Record | InputError]:
    start = stream.peek()
    format = detect.detect(start, name)
    if format == "xml":
        stream.read(len(start) - len(start.lstrip()))  # XML allows nothing before its declaration
        yield from split_xml(stream, name)
    elif format == "json":
        head = detect.decoded(start).lstrip()
        yield from split_json(stream, "item" if head.startswith("[") else "", detect.wrapper_of(head), name)
    else:
        with io.TextIOWrapper(stream, "utf-8-sig", errors="surrogateescape") as lines:
            if format == "json lines":
                yield from split_json_lines(lines, name)
            elif format == "pubtator":
                yield from pubtator.split(lines, name)
            elif format == "medline":
                yield from pubmed.split_medline(lines, name)
            elif format == "table":
                yield from tables.split(lines, name, detect.suffix_of(name) in detect.TABLES)
            elif len(text := lines.read(MAX_CHARACTERS + 1)) <= MAX_CHARACTERS:
                yield Record(f"{name}: ", parse_text, (name, text))
            else:
                yield InputError(
                    f"{name}: plain text is one document, and the limit is {MAX_CHARACTERS:,} characters; "
                    "split it into files, or give a table with a row for each document"
                )


def parse_text(file: tuple[str, str]) -> Document:
    name, text = file
    return raw_document(name.encode(errors="backslashreplace").decode(), text)  # a file's name need not be UTF-8


def split_xml(stream: io.BufferedReader, name: str) -> Iterator[Record | InputError]:
    count = 0
    try:
        for count, element in enumerate(xml_documents(stream), 1):
            if element.tag == "document":
                record = {"relations": [], **bioc.as_json(element)}  # XML cannot tell "none" from "not labelled"
                yield json_record(record, name, "document", count)
            else:
                yield Record(f"{name}, document {count}: ", pubmed.parse, pubmed.citation_of(element))
    except (ElementTree.ParseError, LookupError, ValueError) as error:  # the last two: an unknown declared encoding
        yield InputError(f"{name}: broken XML after {count} documents ({error}); repair it or export it again")


def xml_documents(stream: io.BufferedReader) -> Iterator[Element]:
    """Takes them out of the tree as it grows. `iterparse` would run Python code for each of an article's 500 tags."""
    builder = ElementTree.TreeBuilder()
    top = builder.start("", {})
    parser = ElementTree.XMLParser(target=builder)
    try:
        for piece in xml_pieces(stream):
            if piece.startswith(DECLARATION) and len(top):  # batches from efetch, written into one file
                parser.close()
                parser = ElementTree.XMLParser(target=builder)
            parser.feed(piece)
            yield from take_finished(top)
        parser.close()
    except Exception:
        builder.start("", {})  # follows the last document only if that is whole
        yield from take_finished(top)
        raise
    top.append(Element(""))
    yield from take_finished(top)


def xml_pieces(stream: io.BufferedReader) -> Iterator[bytes]:
    """The bytes, cut so that every declaration starts a piece."""
    held = b""
    while chunk := stream.read1(HEAD):
        first, *others = (held + chunk).split(DECLARATION)
        *pieces, last = first, *(DECLARATION + other for other in others)
        cut = last.rfind(b"<", -len(DECLARATION))
        last, held = (last, b"") if cut < 0 else (last[:cut], last[cut:])
        yield from (*pieces, last)
    yield held


def take_finished(parent: Element) -> Iterator[Element]:
    """At each level, all but the last child are finished."""
    while len(parent) and parent.tag not in XML_DOCUMENTS:
        finished = parent[-2::-1]
        del parent[:-1]
        while finished:
            element = finished.pop()
            if element.tag in XML_DOCUMENTS:
                yield element
            else:
                finished += element[::-1]
        parent = parent[-1]


def split_json(stream: io.BufferedReader, outer: str, wrapper: str | None, name: str) -> Iterator[Record | InputError]:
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
            yield json_record(record, name, "document", count)
        if unwrapped > 0:
            yield InputError(
                f"{name}: {unwrapped} objects lack the first one's {wrapper!r} list; give them a file apart"
            )
    except (ijson.JSONError, UnicodeDecodeError) as error:
        cause = " ".join(str(error).split())[:160]
        yield InputError(f"{name}: broken JSON after {count} documents ({cause}); repair it or export it again")


def split_json_lines(lines: Iterable[str], name: str) -> Iterator[Record | InputError]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line.lstrip("\ufeff"))
        except (ValueError, RecursionError) as error:
            cause = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else "too large"
            yield InputError(f"{name}, line {number}: broken JSON ({cause}); write one whole object on each line")
        else:
            yield json_record(record, name, "line", number)


def json_record(record: Any, name: str, unit: str, number: int) -> Record:
    id = isinstance(record, dict) and (record.get("pmid") or record.get("id") or record.get("title"))
    label = f" ({id!r:.60})" if id and isinstance(id, str | int) else ""
    return Record(f"{name}, {unit} {number}{label}: ", parse_json, (record, f"{name}:{number}"))


def parse_json(item: tuple[Any, str]) -> Document:
    record, default_id = item
    keys = record if isinstance(record, dict) else {}
    if "vertexSet" in keys or "sents" in keys:
        return docred.parse(record)
    return (bioc if "passages" in keys or "infons" in keys else jsonl).parse(record, default_id)
