"""BioC, as JSON or XML: passages at offsets, with annotations and relations described by infons."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import IO, Any
from xml.etree import ElementTree

from docgraph.document import Document, Relation
from docgraph.errors import InputError
from docgraph.formats.pubtator import OFFSET, split_ids
from docgraph.formats.records import Record, get, get_list
from docgraph.formats.text import Annotation, build_document, check_mention, raw_document

ID_KEYS = ("identifier", "mesh", "ncbi gene", "ncbi taxonomy", "concept_id")
ROLE_KEYS = (("entity1", "entity2"), ("role1", "role2"), ("chemical", "disease"), ("gene1", "gene2"))


def read_xml(stream: IO[bytes], name: str) -> Iterator[Record | InputError]:
    events = ElementTree.iterparse(stream, ("start", "end"))
    open_elements: list[ElementTree.Element] = []
    count = 0
    try:
        for event, element in events:
            if event == "start":
                open_elements.append(element)
                continue
            open_elements.pop()
            if element.tag == "document":
                count += 1
                place = f"{name}, document {count} ({element.findtext('id', '').strip()!r:.40})"
                yield Record(f"{place}: ", parse_element, element)
                if open_elements:
                    open_elements[-1].clear()  # or the tree would keep every document
    except (ElementTree.ParseError, LookupError, ValueError) as error:  # the last two: an unknown declared encoding
        yield InputError(f"{name}: broken XML after {count} documents ({error}); repair it or export it again")


def parse_element(element: ElementTree.Element) -> Document:
    return parse(as_json(element))


def as_json(element: ElementTree.Element) -> dict[str, Any]:
    """An XML element in the shape that BioC JSON gives it, so that one parser serves both."""
    record: dict[str, Any] = {key: element.get(key) for key in ("id", "refid", "offset", "length")}
    record["infons"] = {}
    for child in element:
        if child.tag == "infon":
            record["infons"][child.get("key", "")] = child.text or ""
        elif child.tag in ("id", "offset", "text"):
            record[child.tag] = child.text or ""
        elif child.tag in ("passage", "sentence", "annotation", "location", "relation", "node"):
            record.setdefault(child.tag + "s", []).append(as_json(child))
    for key in ("offset", "length"):
        if record[key] and OFFSET.fullmatch(record[key].strip()):
            record[key] = int(record[key])
    return record


def parse(record: Any) -> Document:
    passages = get_list(record, "passages", dict)
    kept = [passage for passage in passages if not is_reference(passage)]
    parts = [part for passage in kept for part in (passage, *get_list(passage, "sentences", dict, []))]

    pieces = sorted((get(part, "offset", int), get(part, "text", str).rstrip()) for part in text_bearers(kept))
    text = " ".join(piece for _, piece in pieces)  # one space, whatever gaps the offsets leave
    breaks = list(accumulate((len(piece) + 1 for _, piece in pieces), initial=0))
    offsets = [offset for offset, _ in pieces]

    mentions, ids = [], {}
    for part in (record, *parts):
        for annotation in get_list(part, "annotations", dict, []):
            found = parse_annotation(annotation, text, offsets, breaks)
            ids[get(annotation, "id", str, "")] = [id for *_, id in found if id]
            mentions += found
    labels = [label for part in (record, *parts) for label in get_list(part, "relations", dict, [])]
    relations = [relation for label in labels for relation in parse_relation(label, ids)]
    front = infons(passages[0]) if passages else {}
    pmid = get(record, "pmid", str, "") or get(front, "article-id_pmid", str, "")  # a full text's id is its PMC number
    id = (pmid or get(record, "id", str)).strip()
    if not mentions:
        return raw_document(id, text, breaks[:-1], relations)
    return build_document(id, text, mentions, relations, breaks[:-1])


def text_bearers(passages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A passage holds its text itself, or else in its sentences."""
    for passage in passages:
        if get(passage, "text", str, "").strip():
            yield passage
        else:
            yield from (part for part in get(passage, "sentences", list, []) if get(part, "text", str, "").strip())


def infons(record: dict[str, Any]) -> dict[str, Any]:
    return {key.lower(): value for key, value in get(record, "infons", dict, {}).items()}


def is_reference(passage: dict[str, Any]) -> bool:
    return any(get(infons(passage), key, str, "").lower() == "ref" for key in ("section_type", "type"))


def parse_annotation(annotation: dict[str, Any], text: str, offsets: list[int], breaks: list[int]) -> list[Annotation]:
    """Its mentions in `text`, where the passage at `offsets[i]` of the file starts at `breaks[i]`."""
    about = infons(annotation)
    if about.get("compositerole") == "IndividualMention":  # CDR repeats the parts of a composite mention
        return []
    locations = get_list(annotation, "locations", dict)
    if not locations:
        raise InputError(f"annotation {annotation.get('id')!r:.40} has no location; give it an offset and a length")
    first = min(get(location, "offset", int) for location in locations)
    passage = bisect_right(offsets, first) - 1
    shift = breaks[passage] - offsets[passage] if passage >= 0 else None
    if shift is None or first + shift >= breaks[passage + 1]:
        raise InputError(f"no passage has text at offset {first}; correct the annotation, or add the text")
    start = shift + first
    end = shift + max(location["offset"] + get(location, "length", int) for location in locations)
    if len(locations) == 1 and annotation.get("text") is not None:  # several pieces cover all that lies between them
        check_mention(text, start, end, get(annotation, "text", str), shift)
    ids = next((get(about, key, str, "") for key in ID_KEYS if key in about), "")
    return split_ids(start, end, get(about, "type", str).strip(), ids)


def parse_relation(label: dict[str, Any], ids: dict[str, list[str]]) -> list[Relation]:
    """A relation names its entities in its infons, as NCBI's corpora do, or points to two annotations."""
    about = infons(label)
    type = get(about, "relation" if "relation" in about else "type", str).strip()
    for head, tail in ROLE_KEYS:
        if head in about and tail in about:
            return [Relation(role_id(about, head), role_id(about, tail), type)]
    nodes = [get(node, "refid", str) for node in get_list(label, "nodes", dict, [])]
    if len(nodes) != 2 or not all(node in ids for node in nodes):
        raise InputError(
            f"relation {label.get('id')!r:.40} does not join two entities; give it the infons 'entity1' and "
            "'entity2', or two nodes that refer to annotations"
        )
    return [Relation(head, tail, type) for head in ids[nodes[0]] for tail in ids[nodes[1]]]


def role_id(about: dict[str, Any], key: str) -> str:
    if isinstance(about[key], dict):  # PubTator3's JSON
        return get(about[key], "identifier", str).strip()
    role = get(about, key, str).strip()
    return role.split("|", 1)[-1] if key.startswith("role") else role  # its XML has "Type|id"
