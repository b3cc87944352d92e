import json
import random
from dataclasses import replace

import pytest
from pytest import approx

from docgraph.cli.tables import table
from docgraph.document import Document, Entity, Mention, Prediction, Relation
from docgraph.training.scores import Scorer


def document(sentences, *relations):
    """Each word of each sentence is a mention, written "id" or "id:name"."""
    tokens, borders, mentions = [], [0], {}
    for sentence in sentences:
        for word in sentence.split():
            mentions.setdefault(word.split(":")[0], []).append(
                Mention(len(tokens), len(tokens) + 1, word.split(":")[-1])
            )
            tokens.append(word)
        borders.append(len(tokens))
    entities = tuple(Entity(id, "thing", tuple(found)) for id, found in mentions.items())
    return Document("d", tuple(tokens), tuple(borders), entities, tuple(sorted(Relation(*r) for r in relations)))


def predict(doc, *facts):
    entities = {entity.id: entity for entity in doc.entities}
    return [Prediction(entities[h], entities[t], r, score[0] if score else 0.9) for h, t, r, *score in facts]


def prf(scores):
    return scores["precision"], scores["recall"], scores["f1"]


def test_hand_computed_scores_by_sentence_span():
    first = document(["a b", "c d"], ("a", "b", "R"), ("a", "c", "R"), ("b", "d", "R"))
    second = document(["a", "b a"], ("a", "b", "R"))
    found = [predict(first, "abR", "cdR", "baR", "acR"), predict(second, "abR")]
    scores = Scorer().score([first, second], found)
    assert prf(scores) == approx((60, 75, 200 / 3))
    assert prf(scores["intra"]) == approx((50, 100, 200 / 3))
    assert prf(scores["inter"]) == approx((100, 50, 200 / 3))
    assert list(json.loads(json.dumps(scores))) == ["precision", "recall", "f1", "intra", "inter"]
    assert Scorer().f1(first, found[0]) == approx(400 / 7)


def test_a_fact_counts_once_in_any_letter_case():
    doc = document(["a b"], ("a", "b", "CID"), ("a", "b", "cid"))
    scores = Scorer().score([doc], [predict(doc, ("a", "b", "Cid"), ("a", "b", "cID"))])
    assert prf(scores) == (100, 100, 100)
    assert "relations" not in scores


def test_gold_without_an_entity_is_missed():
    doc = document(["a b"], "abR", "azR")
    assert prf(Scorer().score([doc], [predict(doc, "abR")])) == approx((100, 50, 200 / 3))


def test_direction():
    doc = document(["a b"], "baR")
    assert Scorer().f1(doc, predict(doc, "abR")) == 0
    assert Scorer(undirected=True).f1(doc, predict(doc, "abR")) == 100
    assert Scorer(undirected=True).f1(doc, predict(doc, "abR", "baR")) == 100


def test_nothing_to_score():
    doc = document(["a b"])
    assert prf(Scorer().score([], [])) == prf(Scorer().score([doc], [[]])) == (0, 0, 0)
    assert Scorer().best_threshold([doc], [[]]) == Scorer().best_threshold([doc], [predict(doc, "abR")]) == (0.5, 0)


MESH = {"g": ["C01"], "p": ["C09", "C01.100"], "d": ["C05", "C01.100.200"], "k": ["C01.100.200.300"], "s": ["C01.101"]}


def test_hypernym_filter():
    """d's parent p and grandparent g go; its kid k, p's sibling s, and the other head y stay."""
    doc = document(["x y g p", "d k s"], "xdR")
    scorer = Scorer(mesh=MESH)
    assert scorer.ignored(doc) == {("x", "g"), ("x", "p")}
    assert Scorer().ignored(doc) == set()
    found = predict(doc, "xdR", "xgR", "xpR", "xkR", "ypR")
    scores = scorer.score([doc], [found])
    assert prf(scores) == approx((20, 100, 100 / 3))
    assert prf(scores["filtered"]) == approx((100 / 3, 100, 50))
    assert prf(scores["filtered"]["inter"]) == approx((50, 100, 200 / 3))
    assert scorer.f1(doc, found) == approx(50)


def test_the_filter_keeps_a_gold_hypernym():
    assert Scorer(mesh=MESH).ignored(document(["x g p d"], "xdR", "xpR")) == {("x", "g")}


def test_ign_f1():
    """n = 4, c = 3, G = 5, k = 1: a known but wrong prediction still counts against precision."""
    doc = document(["a:Ann b:Oslo", "a:she c:Bergen d:Norway"], "abP", "acP", "bdQ", "cdQ", "adQ")
    known = {("she", "Oslo", "P"), ("Oslo", "Bergen", "Q"), ("Ann", "Bergen", "Q"), ("Norway", "Oslo", "Q")}
    scores = Scorer(known=known).score([doc], [predict(doc, "abP", "acP", "bdQ", "bcQ")])
    assert scores["f1"] == approx(200 / 3)
    assert scores["ign_f1"] == approx(200 * (2 / 3) * (3 / 5) / (2 / 3 + 3 / 5))


def test_scores_by_relation_and_evidence():
    doc = document(["a b", "c"], ("a", "b", "P", (0,)), ("b", "a", "P", (0,)), ("a", "c", "Q", (0, 1)), "bcQ", "cbQ")
    scores = Scorer(names={"P": "parent"}).score([doc], [predict(doc, "abp", "acQ", "caQ", "abS")])
    assert scores["relations"] == {
        "Q": {"name": "Q", "precision": 50, "recall": approx(100 / 3), "f1": approx(40), "gold": 3},
        "P": {"name": "parent", "precision": 100, "recall": 50, "f1": approx(200 / 3), "gold": 2},
        "S": {"name": "S", "precision": 0, "recall": 0, "f1": 0, "gold": 0},
    }
    assert scores["evidence"] == {
        "0": {"recall": 0, "gold": 2},
        "1": {"recall": 50, "gold": 2},
        "2": {"recall": 100, "gold": 1},
    }
    assert "P parent 100.00 50.00 66.67 2" in [" ".join(line.split()) for line in table(scores).splitlines()]


def test_evidence_f1_counts_every_cited_sentence_and_credits_only_correct_facts():
    doc = document(["a b", "c", "a c"], ("a", "b", "P", (0,)), ("a", "c", "P", (1, 2)), ("b", "c", "P", (0, 1)), "caP")
    cited = {"abP": (0, 1), "acP": (2,), "caP": (2,), "baP": (0,)}
    found = [replace(predict(doc, fact)[0], evidence=sentences) for fact, sentences in cited.items()]
    scores = Scorer().score([doc, doc], [found + found[:1], []])
    precision, recall = 2 / 5, 2 / 10
    assert scores["evidence_f1"] == approx(200 * precision * recall / (precision + recall))
    assert table(scores).splitlines()[-1].split() == ["evidence", "26.67"]


def test_threshold_lies_midway_and_never_splits_a_tie():
    doc = document(["a b c d"], "abR", "acR")
    found = predict(doc, (*"abR", 0.8), (*"acR", 0.4), (*"adR", 0.4), (*"bcR", 0.2))
    assert Scorer().best_threshold([doc], [found]) == approx((0.3, 80))
    assert Scorer().best_threshold([doc], [found[:2]], floor=0.1) == (0.25, 100)


@pytest.mark.parametrize("scorer", [Scorer(), Scorer(undirected=True), Scorer(mesh=MESH)])
@pytest.mark.parametrize("seed", range(5))
def test_threshold_equals_a_search_of_every_cut(scorer, seed):
    rng = random.Random(seed)
    facts = [(h, t, r) for h in "xyd" for t in "gpdks" for r in "RS"]
    docs = [document(["x y g", "p d k s"], *rng.sample(facts, 6)) for _ in range(4)]
    found = [predict(doc, *[(*fact, rng.randrange(12) / 12) for fact in rng.sample(facts, 20)]) for doc in docs]

    def f1(cut):
        scores = scorer.score(docs, [[p for p in predictions if p.score >= cut] for predictions in found])
        return scores.get("filtered", scores)["f1"]

    threshold, best = scorer.best_threshold(docs, found)
    assert best == approx(f1(threshold)) == approx(max(f1(cut / 12) for cut in range(12)))


def test_table_sets_the_paper_beside_ours():
    doc = document(["x p", "d"], "xdR")
    scores = Scorer(mesh=MESH, known=set()).score([doc], [predict(doc, "xdR", "xpR")])
    assert table(scores, {"filtered": {"f1": 64.7, "intra": {"f1": 68.6}}, "ign_f1": 51.14}).splitlines() == [
        "                        P        R       F1   paper F1",
        "strict overall      50.00   100.00    66.67",
        "strict intra         0.00     0.00     0.00",
        "strict inter       100.00   100.00   100.00",
        "filtered overall   100.00   100.00   100.00      64.70",
        "filtered intra       0.00     0.00     0.00      68.60",
        "filtered inter     100.00   100.00   100.00",
        "Ign                                   66.67      51.14",
    ]
    assert "paper" not in table(scores)
