"""Long documents are read a passage at a time."""

import os
import random
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest

import docgraph
from docgraph.passages import WHOLE, passages
from docgraph.schema import Schema
from docgraph.training.predict import predict

FORMAT_1 = Path(__file__).parent / "data" / "format-1-dhg"


def topics(count, sentences=10, seed=0):
    """Runs of sentences, each with its own words, chemical and disease, and its own relation."""
    rng, text, mentions = random.Random(seed), "", []
    for topic in range(count):
        words = ["".join(rng.choices("abcdefghijklmnop", k=7)) for _ in range(30)]
        for _ in range(sentences):
            for name, kind, after in (f"Zorb{topic}", "Chemical", " caused "), (f"gout{topic}", "Disease", " in the "):
                mentions.append((len(text), len(text) + len(name), kind, name))
                text += name + after
            text += " ".join(rng.choices(words, k=14)) + ". "
    return docgraph.build_document("long", text, mentions)


def runs(document):
    return [passage for passage in passages(document) if not passage.repeats]


def test_an_abstract_is_not_cut():
    document = topics(4)
    assert len(document.tokens) <= WHOLE
    assert [passage.document for passage in passages(document)] == [document]


def test_cuts_fall_where_the_topic_changes():
    assert [passage.start for passage in runs(topics(12))] == list(range(0, 120, 10))


@pytest.mark.parametrize("count, sentences", [(5, 100), (30, 3), (7, 11)])
def test_passages_hold_every_token_mention_and_parse(count, sentences):
    document = topics(count, sentences)
    heads = [-1 if word == start else start for start, end in pairwise(document.borders) for word in range(start, end)]
    document = replace(document, heads=tuple(heads))
    tokens, mentions, parse = [], set(), []
    for passage in runs(document):
        part, shift = passage.document, len(tokens)
        assert len(part.tokens) <= WHOLE and shift == document.borders[passage.start]
        assert [e.mentions[0] for e in part.entities] == sorted(e.mentions[0] for e in part.entities)
        mentions |= {(e.id, m.start + shift, m.end + shift) for e in part.entities for m in e.mentions}
        parse += [head if head < 0 else head + shift for head in part.heads]
        tokens += part.tokens
    assert (tuple(tokens), parse) == (document.tokens, heads)
    assert mentions == {(e.id, m.start, m.end) for e in document.entities for m in e.mentions}


@pytest.mark.parametrize("text", ["word " * 2_000, "1 2 3. " * 400], ids=["one sentence", "no word"])
def test_odd_long_documents_lose_nothing(text):
    document = docgraph.build_document("odd", text, [(35 * n, 35 * n + 1, "Chemical", str(n)) for n in range(40)])
    assert sum((passage.document.tokens for passage in runs(document)), ()) == document.tokens


@pytest.mark.parametrize("checkpoint", ["cdr", FORMAT_1])
def test_a_pair_has_the_score_of_its_passage_and_the_places_of_the_document(checkpoint):
    model, document = docgraph.load(checkpoint, precision="float32"), topics(12)
    found = model.predict(document, threshold=0)
    assert [p.score for p in found] == sorted((p.score for p in found), reverse=True)
    assert len({(p.head.id, p.tail.id, p.relation) for p in found}) == len(found)
    for number, passage in enumerate(runs(document)):
        alone = model.predict(passage.document, threshold=0)[0]
        whole = next(p for p in found if (p.head.id, p.tail.id) == (alone.head.id, alone.tail.id))
        assert whole.score == pytest.approx(alone.score, abs=1e-5)
        assert whole.head in document.entities and whole.tail in document.entities
        assert whole.sentences == whole.evidence == tuple(range(10 * number, 10 * number + 10))


@pytest.mark.parametrize("others", [0, 6])
def test_a_pair_that_only_filler_parts_is_scored(others):
    before, filler = topics(others), topics(8, seed=1).text
    text = f"{before.text}\n\n{filler} Warfarin was given. {topics(8, seed=2).text} Bleeding began."
    mentions = [(m.start_char, m.end_char, e.type, e.id) for e in before.entities for m in e.mentions]
    for name, kind in ("Warfarin", "Chemical"), ("Bleeding", "Disease"):
        mentions.append((text.index(name), text.index(name) + len(name), kind, name))
    found = docgraph.load("cdr").predict(docgraph.build_document("far", text, mentions), threshold=0)
    assert ("Warfarin", "Bleeding") in {(p.head.id, p.tail.id) for p in found}


def test_neighbours_across_a_cut_are_scored_where_the_passages_share_an_entity():
    document = topics(12)
    mentions = [(m.start_char, m.end_char, e.type, e.id) for e in document.entities for m in e.mentions]
    for topic in 3, 4:
        at = document.text.index(" caused", document.text.index(f"Zorb{topic}")) + 1
        mentions.append((at, at + 6, "Chemical", "shared"))
    found = docgraph.load("cdr").predict(docgraph.build_document("long", document.text, mentions), threshold=0)
    apart = {(p.head.id, p.tail.id) for p in found if p.head.id != "shared" and p.head.id[4:] != p.tail.id[4:]}
    assert apart == {("Zorb3", "gout4"), ("Zorb4", "gout3")}


def test_a_model_that_learnt_from_long_documents_reads_them_whole():
    document = topics(12)
    labelled = replace(document, relations=(docgraph.Relation("Zorb0", "gout0", "CID"),))
    model = docgraph.load(FORMAT_1).model
    assert ("Zorb0", "gout11") not in {(p.head.id, p.tail.id) for p in predict(model, [document], 0)[0]}
    model.schema = model.schema.continued(Schema.learn([labelled]))
    assert len({(p.head.id, p.tail.id) for p in predict(model, [document], 0)[0]}) == 12 * 12


def test_a_real_full_text_gives_relations():
    path = Path(os.environ.get("DOCGRAPH_DATA", "absent"), "pubtator3", "full_text.biocjson.json")
    if not path.exists():
        pytest.skip("needs a PubTator3 full text in $DOCGRAPH_DATA")
    [document] = docgraph.read(path)
    assert docgraph.load("cdr").predict(document)
