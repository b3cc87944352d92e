"""CDR, ChemDisGene and BioRED in the ready model's terms: Chemical and Disease, CID and treats."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import docgraph
from docgraph import Document, Relation, build_document
from docgraph.corpora import named
from docgraph.evidence import sentences_of
from docgraph.training.checks import fingerprint

TYPES = {"ChemicalEntity": "Chemical", "DiseaseOrPhenotypicFeature": "Disease"} | {
    t: t for t in ("Chemical", "Disease")
}
RELATIONS = {
    "CID": "CID",
    "chem_disease:marker/mechanism": "CID",
    "chem_disease:therapeutic": "treats",
    "Positive_Correlation": "CID",
    "Negative_Correlation": "treats",
    "Association": "unsure",  # left out of the loss
}


@dataclass(frozen=True)
class Corpora:
    """A document's id begins with its source, which sets how far its labels are trusted."""

    train: list[Document]
    dev: list[Document]
    test: list[Document]
    biored: list[Document]
    distant: list[Document]  # ChemDisGene's abstracts with a label from the CTD database...
    silent: list[Document]  # ...and those with none
    curated: list[Document]

    @classmethod
    def read(cls, folder: Path) -> "Corpora":
        train, dev, test = (renamed(named.load("cdr", split), "cdr") for split in ("train", "dev", "test"))
        curated = renamed(docgraph.read(folder / "chemdisgene" / "curated_dev.pubtator.gz"), "curated")
        taken = train + dev + test + curated
        ids, prints = {document.id.partition(":")[2] for document in taken}, set(map(fingerprint, taken))

        def others(source: str, *names: str) -> list[Document]:
            documents = docgraph.read(*(folder / name for name in names))
            fresh = [d for d in documents if d.id not in ids and fingerprint(d) not in prints]
            return list(filter(has_pair, renamed(fresh, source)))

        biored = others("biored", "biored/Train.PubTator", "biored/Dev.PubTator")
        ctd = others("distant", "chemdisgene/ctd_part1.pubtator.gz", "chemdisgene/ctd_part2.pubtator.gz")
        silent = [replace(d, id=d.id.replace("distant", "silent")) for d in ctd if not d.relations]
        return cls(train, dev, test, biored, [d for d in ctd if d.relations], silent, curated)


def renamed(documents: Iterable[Document], source: str) -> list[Document]:
    results = []
    for document in documents:
        entities = tuple(replace(e, type=TYPES[e.type]) for e in document.entities if e.type in TYPES)
        relations = [Relation(r.head, r.tail, RELATIONS[r.type]) for r in document.relations if r.type in RELATIONS]
        kind = {entity.id: entity.type for entity in entities}
        relations = [Relation(r.tail, r.head, r.type) if kind.get(r.head) == "Disease" else r for r in relations]
        if source == "biored":  # its relations join other types too
            relations = [r for r in relations if (kind.get(r.head), kind.get(r.tail)) == ("Chemical", "Disease")]
        name = f"{source}:{document.id}"
        results.append(replace(document, id=name, entities=entities, relations=tuple(sorted(relations))))
    return results


def has_pair(document: Document) -> bool:
    return len({entity.type for entity in document.entities}) == 2


class Sentence(NamedTuple):
    text: str
    mentions: list[tuple[int, int, str, str]]  # start, end, type, id


def sentences(document: Document) -> list[Sentence]:
    spans, borders = document.spans, document.borders
    parts = [Sentence(document.text[spans[2 * a] : spans[2 * b - 1]], []) for a, b in pairwise(borders)]
    for entity in document.entities:
        for mention in entity.mentions:
            [number] = sentences_of(document, replace(entity, mentions=(mention,)))
            start, end = (spans[at] - spans[2 * borders[number]] for at in (2 * mention.start, 2 * mention.end - 1))
            parts[number].mentions.append((start, end, entity.type, entity.id))
    return parts


def joined(name: str, parts: Sequence[Sentence], relations: Iterable[Relation], marked: bool = True) -> Document:
    """With a space between the parts. Unless their borders are `marked`, the sentence splitter has to find them."""
    text, mentions, breaks = "", [], []
    for part in parts:
        breaks.append(len(text))
        mentions += [(len(text) + start, len(text) + end, kind, key) for start, end, kind, key in part.mentions]
        text += part.text + " "
    return build_document(name, text, mentions, relations, breaks if marked else ())
