"""What the readers share: raw records, checked access to parsed JSON, and errors that say where they arose."""

import re
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any, NamedTuple, TypeVar

from docgraph.document import Document
from docgraph.errors import InputError

T = TypeVar("T")

JSON_NAMES = {str: "a string", int: "a whole number", list: "a list", dict: "an object"}
WHOLE_NUMBER = re.compile(r"\s*([0-9]{1,18})(?:\.0+)?\s*")  # pandas and spreadsheets save 12 as 12.0


class Record(NamedTuple):
    """One document as its file holds it: cheap to cut out, and fit to be sent to another process."""

    place: str  # what an error starts with
    parse: Callable[[Any], Document]
    content: Any


def parse(record: Record | InputError) -> Document | InputError:
    """The record as a document, or else its error with the place in front."""
    if isinstance(record, InputError):
        return record
    try:
        return checked_encoding(record.parse(record.content))
    except InputError as error:
        return InputError(f"{record.place}{error}")
    except RecursionError:
        return InputError(f"{record.place}nested too deeply to be a document; export it again")


def without_errors(results: Iterable[Document | InputError]) -> list[Document]:
    documents = []
    for result in results:
        if isinstance(result, InputError):
            raise result
        documents.append(result)
    return documents


def checked_encoding(document: Document) -> Document:
    """Bytes that are not UTF-8 are read as lone surrogates, so that they spoil their own document alone."""
    parts = [entity.id + entity.type + entity.name for entity in document.entities]
    parts += [relation.head + relation.tail + relation.type for relation in document.relations]
    parts += [document.text] if document.text else document.tokens
    try:
        "".join([document.id, document.source, *document.unlinked, *parts]).encode()
    except UnicodeEncodeError:
        raise InputError("the document is not valid UTF-8; save the file as UTF-8") from None
    return document


def get(record: Any, key: str, kind: type[T], default: T | None = None) -> T:
    """`record[key]`, which must be of this kind. It may be absent or null only if there is a default."""
    if not isinstance(record, dict):
        raise InputError(f"found {record!r:.40} where an object with {key!r} belongs; correct it")
    value: Any = record.get(key)
    if type(value) is kind:
        return value
    if default is not None and (value is None or value != value):  # pandas has NaN for an empty cell
        return default
    return convert(value, kind, f"{key!r} is")


def get_list(record: Any, key: str, kind: type[T], default: list[T] | None = None) -> list[T]:
    values = get(record, key, list, default)
    return [value if type(value) is kind else convert(value, kind, f"{key!r} holds") for value in values]


def convert(value: Any, kind: type[T], subject: str) -> T:
    """The value as this kind. A whole number may be written as a string, and an id as a whole number."""
    if isinstance(value, kind) and not isinstance(value, bool):
        return value
    if kind is int and isinstance(value, str) and (number := WHOLE_NUMBER.fullmatch(value)):
        value = int(number[1])
    if kind in (str, int) and isinstance(value, Real) and not isinstance(value, bool) and value % 1 == 0:
        return kind(int(value))  # type: ignore[call-arg, call-overload]
    found = "missing" if value is None else f"{value!r:.40}"
    raise InputError(f"{subject} {found}; give it as {JSON_NAMES[kind]}")


def plain_name(name: str) -> str:
    """A key or a column's name, whatever its letter case, spaces and punctuation."""
    return "".join(filter(str.isalnum, name.lower()))
