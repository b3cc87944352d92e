"""BioC, as JSON or XML: passages at offsets, with annotations and relations described by infons."""

import re
from bisect import bisect_right
from collections import ChainMap
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any
from xml.etree.ElementTree import Element

from docgraph.document import Document, Relation
from docgraph.errors import InputError
from docgraph.formats.annotations import Annotations, LineError, Mark
from docgraph.formats.ids import split_ids
from docgraph.formats.records import get, get_list, plain_name
from docgraph.formats.text import join_passages

Passage = tuple[int, int, int]  # its offset in the file, and its start and end in the document's text

ID_KEY = re.compile(  # taggers and editors each name it in their own way
    r"(?:ncbi)?(?:mesh|omim|chebi|cui|umls|umlscui|entrez|entrezgene|uniprot|taxonomy|cellosaurus|do|mondo|hpo|go"
    r"|drugbank|rxnorm|snomed|snomedct|tmvar|dbsnp)(?:ids?)?|ncbigene|.*identifiers?"
    r"|(?:ncbi)?(?:concept|normalized|gene|protein|organism|species|tax|taxon|chemical|disease|db|kb|)ids?"
)
ROLE_KEYS = (("entity1", "entity2"), ("role1", "role2"), ("chemical", "disease"), ("gene1", "gene2"))
HEAD_ROLE = re.compile(r".*1|head|subj|subject|source|from|cause|agent|chemical|drug")
TAIL_ROLE = re.compile(r".*2|tail|obj|object|target|to|effect|theme|disease")
PARTS = {"passage", "sentence", "annotation", "location", "relation", "node"}


def as_json(element: Element, depth: int = 4) -> dict[str, Any]:
    """An XML element in the shape that BioC JSON gives it, so that one parser serves both."""
    record: dict[str, Any] = {**element.attrib, "infons": {}}
    for child in element:
        if child.tag == "infon":
            record["infons"][child.get("key", "")] = child.text or ""
        elif child.tag in ("id", "offset", "text"):
            record[child.tag] = "".join(child.itertext())
        elif child.tag in PARTS and depth:
            if not isinstance(record.get(child.tag + "s"), list):
                record[child.tag + "s"] = []
            record[child.tag + "s"].append(as_json(child, depth - 1))
    return record


def parse(record: Any, default_id: str = "") -> Document:
    passages = get_list(record, "passages", dict)
    kept = [passage for passage in passages if not is_reference(passage)]
    parts = [record, *(part for passage in kept for part in (passage, *get_list(passage, "sentences", dict, [])))]

    pieces = sorted((get(part, "offset", int), get(part, "text", str).rstrip()) for part in text_bearers(kept))
    text, breaks = join_passages(piece for _, piece in pieces)  # one space, whatever gaps the offsets leave
    places = [(offset, start, start + len(piece)) for (offset, piece), start in zip(pieces, breaks, strict=True)]

    found = Annotations()
    names = [read_annotations(part, places, found) for part in parts]
    everywhere: dict[str, int | None] = {}
    for name, index in (item for own in names for item in own.items()):
        everywhere[name] = None if name in everywhere else index  # some tools number each passage's from 0
    for part, own in zip(parts, names, strict=True):
        for label in get(part, "relations", list, []):
            try:
                read_relation(label, ChainMap(own, everywhere), found)
            except InputError:
                found.passed_over.append(("relation", "without a type and exactly two known ends"))

    front = infons(passages[0]) if passages else {}
    pmid = get(record, "pmid", str, "") or get(front, "articleidpmid", str, "")  # a full text's id is its PMC number
    has_a_place = any(part.get("relations") is not None for part in parts)
    labelled = has_a_place and any(part.get("relations") or part.get("annotations") for part in parts)
    return found.document((pmid or get(record, "id", str, "")).strip() or default_id, text, breaks, labelled)


def text_bearers(passages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A passage holds its text itself, or else in its sentences."""
    for passage in passages:
        if get(passage, "text", str, "").strip():
            yield passage
        else:
            yield from (part for part in get(passage, "sentences", list, []) if get(part, "text", str, "").strip())


@lru_cache(maxsize=256)
def infon_name(key: str) -> str:
    name = plain_name(key)
    return name if name == "identifier" or not ID_KEY.fullmatch(name) else f"identifier {name}"


def infons(record: Any) -> dict[str, Any]:
    return {infon_name(key): value for key, value in get(record, "infons", dict, {}).items()}


def is_reference(passage: dict[str, Any]) -> bool:
    return any(get(infons(passage), key, str, "").lower() == "ref" for key in ("sectiontype", "type"))


def read_annotations(part: dict[str, Any], places: list[Passage], found: Annotations) -> dict[str, int | None]:
    """Adds the part's annotations to `found`, and returns the index of each one's mark by its name in the file."""
    names: dict[str, int | None] = {}
    for annotation in get(part, "annotations", list, []):
        try:
            about = infons(annotation)
            if about.get("compositerole") == "IndividualMention":  # CDR repeats the parts of a composite mention
                continue
            name = get(annotation, "id", str, "")
            if about.get("identifier id") == name:  # a converter's copy of brat's "T1", which names no concept
                about.pop("identifier id")
            if not any(get(at, "length", int) for at in get(annotation, "locations", list, [])):
                found.passed_over.append(("annotation", "with no location"))
                continue
            found.marks.append(mark_of(annotation, about, places))
            names[name] = len(found.marks) - 1
        except InputError as error:
            found.malformed.append(LineError(str(error)))
    return names


def mark_of(annotation: dict[str, Any], about: dict[str, Any], places: list[Passage]) -> Mark:
    locations = [(get(at, "offset", int), get(at, "length", int)) for at in get(annotation, "locations", list)]
    start, end = min(locations)[0], max(map(sum, locations))  # several pieces cover all that lies between them
    quote = get(annotation, "text", str, "") if len(locations) == 1 else ""
    passage = bisect_right(places, (start + 1,)) - 1
    type = get(about, "type", str).strip()
    ids = None
    for key in sorted(key for key in about if key.startswith("identifier")):  # "identifier" itself comes first
        ids = () if about[key] is None else split_ids(type, get(about, key, str))
        if ids or (ids is not None and key == "identifier"):
            break
    return Mark(start, end, type, ids, quote, passage=places[passage] if passage >= 0 else (0, 0, 0))


def read_relation(label: Any, names: Mapping[str, int | None], found: Annotations) -> None:
    """A relation names its entities in its infons, as NCBI's corpora do, or points to two annotations."""
    about = infons(label)
    type = get(about, next((key for key in ("relation", "relationtype") if key in about), "type"), str).strip()
    for head, tail in ROLE_KEYS:
        if head in about and tail in about:
            found.relations.append(Relation(role_id(about, head), role_id(about, tail), type))
            return
    ends = [names.get(get(node, "refid", str)) for node in sorted(get(label, "nodes", list), key=role_rank)]
    if len(ends) != 2 or ends[0] is None or ends[1] is None:
        raise InputError("not a relation between two annotations")
    found.links.append((ends[0], ends[1], type))


def role_rank(node: Any) -> int:
    """Puts the head first. Roles that say nothing leave the file's order."""
    role = plain_name(get(node, "role", str, ""))
    return bool(TAIL_ROLE.fullmatch(role)) - bool(HEAD_ROLE.fullmatch(role))


def role_id(about: dict[str, Any], key: str) -> str:
    if isinstance(about[key], dict):  # PubTator3's JSON
        return get(about[key], "identifier", str).strip()
    role = get(about, key, str).strip()
    return role.split("|", 1)[-1] if key.startswith("role") else role  # its XML has "Type|id"
