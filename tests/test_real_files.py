"""The readers against the public corpora's published counts. Each test skips where $DOCGRAPH_DATA lacks its file."""

import gzip
import json
import os
from bisect import bisect
from collections import Counter
from pathlib import Path

import pytest

from docgraph.formats import files


def locate(name):
    path = Path(os.environ.get("DOCGRAPH_DATA", ""), name)
    if not path.exists():
        pytest.skip(f"$DOCGRAPH_DATA has no {name}")
    if ".json" in name.lower():
        pytest.importorskip("ijson")
    return path


def read(name):
    return files.read_all([locate(name)])


def count(documents, field):
    return sum(len(getattr(document, field)) for document in documents)


def count_pairs(documents, head, tail):
    types = [Counter(entity.type for entity in document.entities) for document in documents]
    return sum(counts[head] * counts[tail] for counts in types)


@pytest.mark.parametrize(
    ("split", "lines", "entities", "pairs", "relations", "intra"),
    [
        ("Training", 9385, 3432, 5432, 1038, 754),
        ("Development", 9591, 3371, 5261, 1012, 766),
        ("Test", 9809, 3422, 5405, 1066, 747),
    ],
)
def test_cdr(split, lines, entities, pairs, relations, intra):
    documents = read(f"cdr/CDR_{split}Set.PubTator.txt")
    assert (len(documents), count(documents, "entities"), count(documents, "relations")) == (500, entities, relations)
    assert count(documents, "passed_over") == 0
    assert sum(document.source.count("\n") - 1 for document in documents) == lines
    assert count_pairs(documents, "Chemical", "Disease") == pairs
    inside = 0
    for document in documents:
        sentences = {e.id: {bisect(document.borders, m.start) for m in e.mentions} for e in document.entities}
        inside += sum(bool(sentences[relation.head] & sentences[relation.tail]) for relation in document.relations)
    assert inside == pytest.approx(intra, rel=0.02)


@pytest.mark.parametrize(
    ("pubtator", "bioc"),
    [
        ("cdr/CDR_DevelopmentSet.PubTator.txt", "cdr/CDR_DevelopmentSet.BioC.xml.gz"),
        ("biored/Dev.PubTator", "biored/Dev.BioC.JSON"),
    ],
)
def test_pubtator_equals_bioc(pubtator, bioc):
    assert read(pubtator) == read(bioc)


@pytest.mark.parametrize(
    ("name", "size", "relations"),
    [
        ("biored/Train.PubTator", 400, 4178),
        ("biored/Dev.PubTator", 100, 1162),
        ("docred/test.json.gz", 1000, 0),
        ("redocred/dev_revised.json.gz", 500, 17284),
    ],
)
def test_documents_and_relations(name, size, relations):
    documents = read(name)
    assert (len(documents), count(documents, "relations")) == (size, relations)
    assert all(document.labelled == bool(relations) for document in documents)


def test_docred_train_keeps_every_name():
    name = "docred/train_annotated.json.gz"
    documents = read(name)
    assert (len(documents), count(documents, "entities"), count(documents, "relations")) == (3053, 59493, 38180)
    for document, record in zip(documents, json.loads(gzip.decompress(locate(name).read_bytes())), strict=True):
        for entity in document.entities:
            assert {m.text for m in entity.mentions} == {m["name"] for m in record["vertexSet"][int(entity.id)]}


def test_gda():
    documents = read("gda/rebuilt_test")
    assert (len(documents), count_pairs(documents, "Gene", "Disease"), count(documents, "relations")) == (
        1000,
        5222,
        1502,
    )
    assert sum(len(entity.mentions) for document in documents for entity in document.entities) == 17928


def test_pubtator3():
    (abstract,) = read("pubtator3/abstract.pubtator")
    assert {entity.type for entity in abstract.entities} == {"Disease", "Gene"}
    assert set(abstract.unlinked) == {"Chemical"}
    (short,), (full,) = read("pubtator3/abstract.biocjson.json"), read("pubtator3/full_text.biocjson.json")
    assert short.id == full.id == "22429397"
    assert short.entities[0].id.startswith("MESH:")
    assert len(full.unlinked) == 53
    assert sum(len(entity.mentions) for entity in full.entities) == 666 - 53 - 14  # 14 are in the references
