"""What the readers share: checked access to parsed JSON, and errors that say where they arose."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from docgraph.document import Document
from docgraph.errors import InputError

T = TypeVar("T")

JSON_NAMES = {str: "a string", int: "a whole number", list: "a list", dict: "an object"}


def get(record: Any, key: str, kind: type[T], default: T | None = None) -> T:
    """`record[key]`, which must be of this kind. It may be absent or null only if there is a default."""
    if not isinstance(record, dict):
        raise InputError(f"found {record!r:.40} where an object with {key!r} belongs; correct it")
    value: Any = record.get(key)
    if type(value) is kind:
        return value
    if value is None and default is not None:
        return default
    if kind in (str, int) and type(value) in (int, float) and value % 1 == 0:  # pandas saves 12 as 12.0; ids too
        return kind(int(value))  # type: ignore[call-arg]
    found = "missing" if value is None else f"{value!r:.40}"
    raise InputError(f"{key!r} is {found}; give it as {JSON_NAMES[kind]}")


def get_list(record: Any, key: str, kind: type[T], default: list[T] | None = None) -> list[T]:
    values = get(record, key, list, default)
    for value in values:
        if type(value) is not kind:
            raise InputError(f"{key!r} holds {value!r:.40}; give each of its items as {JSON_NAMES[kind]}")
    return values


class Record(NamedTuple):
    """One document as its file holds it: cheap to cut out, and fit to be sent to another process."""

    place: str  # what an error starts with
    parse: Callable[[Any], Document]
    content: Any


def parse(record: Record | InputError) -> Document | InputError:
    """The record as a document, or else its error with the place in front."""
    if not isinstance(record, Record):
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
    names = [entity.id + entity.type + entity.name for entity in document.entities]
    names += [relation.head + relation.tail + relation.type for relation in document.relations]
    try:
        "".join([document.id, document.source, *document.tokens, *document.unlinked, *names]).encode()
    except UnicodeEncodeError:
        raise InputError("the document is not valid UTF-8; save the file as UTF-8") from None
    return document
