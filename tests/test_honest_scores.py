"""A score is of held-out, labelled documents whose labels the model can reach."""

import json
import shutil
import socket
from dataclasses import replace
from pathlib import Path

import pytest
from factories import document, toy_corpus, write_docred
from test_python import DEV, TEST, TINY, TRAIN, home, train  # noqa: F401

import docgraph
from docgraph import InputError, Relation
from docgraph.cli import main
from docgraph.corpora import named
from docgraph.training.checks import fingerprint, looks_undirected

DATA = Path(__file__).parent / "data"


@pytest.fixture(scope="module")
def model():
    return train(epochs=6)


def relabelled(documents, change):
    return [replace(made, relations=tuple(map(change, made.relations))) for made in documents]


def test_a_dev_set_that_is_in_the_training_set_is_refused():
    with pytest.raises(InputError, match="not held out, as the model is trained on 4 of its 4"):
        docgraph.train([*TRAIN, *DEV], DEV, **TINY)


def test_a_few_seen_documents_are_left_out_and_named(model, capsys):
    renamed = replace(TRAIN[0], id="copy", tokens=tuple(token.upper() for token in TRAIN[0].tokens))
    assert docgraph.evaluate(model, [*TEST, renamed]) == docgraph.evaluate(model, TEST)
    assert "left out 1 of 6 documents that the model is trained on: copy" in capsys.readouterr().err
    logs = [], []
    for dev, log in zip((DEV, [*DEV, renamed]), logs, strict=True):
        docgraph.train(TRAIN, dev, on_epoch=lambda line, log=log: log.append(line["dev_f1"]), **TINY)
    assert logs[0] == logs[1]


def test_other_mentions_do_not_hide_a_seen_text():
    text = "Zorbium-induced hepatitis."
    assert len({fingerprint(docgraph.build_document("a", text, [(0, end, "Drug", "z")])) for end in (4, 7)}) == 1


def test_training_documents_are_remembered_through_init():
    train(out="first")
    second = docgraph.train(toy_corpus(6, seed=3), DEV, init="first", **TINY)
    for seen in TRAIN, toy_corpus(6, seed=3):
        with pytest.raises(InputError, match="not held out"):
            docgraph.evaluate(second, seen)


def test_a_checkpoint_of_format_1_refuses_its_corpuss_training_set():
    with pytest.raises(InputError, match="not held out"):
        docgraph.evaluate(DATA / "format-1-dhg", named.load("sample", "train"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda r: replace(r, type="induces"), r"type that the model lacks \(it has causes, treats\).* induces"),
        (lambda r: replace(r, head="MESH:" + r.head), "name no entity .* MESH:"),
        (lambda r: replace(r, head=r.tail, tail=r.head), "the other way round"),
        (lambda r: replace(r, tail=r.head), "to itself"),
        (lambda r: replace(r, head="0", tail="2"), "never related in training"),
    ],
)
def test_labels_out_of_reach_are_refused_when_many_and_counted_when_few(model, change, cause, capsys):
    with pytest.raises(InputError, match=cause):
        docgraph.train(TRAIN, relabelled(DEV, change), **TINY)
    with pytest.raises(InputError, match=cause):
        docgraph.evaluate(model, relabelled(TEST, change))
    one = replace(TEST[0], relations=(*TEST[0].relations, change(TEST[0].relations[0])))
    gold = sum(len(made.relations) for made in TEST)
    expected = docgraph.evaluate(model, TEST)["recall"] * gold / (gold + 1)
    assert docgraph.evaluate(model, [one, *TEST[1:]])["recall"] == pytest.approx(expected)
    assert f"1 of {gold + 1} relations" in capsys.readouterr().err


def test_unknown_entity_types_are_refused(model):
    others = [replace(d, entities=tuple(replace(e, type=e.type + "s") for e in d.entities)) for d in TEST]
    with pytest.raises(InputError, match=r"entity of a type that the model lacks \(it has Drug, Illness\)"):
        docgraph.evaluate(model, others)


def test_a_training_set_whose_relations_mostly_name_nothing_is_refused():
    with pytest.raises(InputError, match="name no entity"):
        docgraph.train([*TRAIN[:2], *relabelled(TRAIN[2:], lambda r: replace(r, tail="MESH:1"))], DEV, **TINY)


def test_documents_without_a_relations_key_and_repeats_change_no_score(model, capsys):
    unlabelled = [replace(made, relations=(), labelled=False) for made in toy_corpus(7, seed=9)]
    assert docgraph.evaluate(model, [*TEST, *unlabelled, TEST[0]]) == docgraph.evaluate(model, TEST)
    assert "left out 7 of 13 documents with no `relations` key" in capsys.readouterr().err
    again = docgraph.train([*TRAIN, *unlabelled], DEV, **TINY | {"epochs": 6})
    assert again.predict(TEST[0], 0.0) == model.predict(TEST[0], 0.0)


def test_a_gold_relation_that_could_not_be_read_counts_as_missed(model):
    gold = sum(len(made.relations) for made in TEST)
    odd = replace(TEST[0], passed_over=(("relation", "with three ends"),))
    expected = docgraph.evaluate(model, TEST)["recall"] * gold / (gold + 1)
    assert docgraph.evaluate(model, [odd, *TEST[1:]])["recall"] == pytest.approx(expected)


def test_relations_in_both_orders_are_taken_as_undirected_unless_a_flag_says_otherwise(capsys):
    documents = toy_corpus(20)
    mixed = [*documents[:10], *relabelled(documents[10:], lambda r: Relation(r.tail, r.head, r.type))]
    assert docgraph.train(mixed, DEV, **TINY).schema.undirected
    assert "taken as undirected" in capsys.readouterr().err
    assert not docgraph.train(mixed, DEV, undirected=False, **TINY).schema.undirected


def test_inverse_relations_and_a_few_slips_keep_their_direction():
    def fact(head, tail, relation):
        return document("a b", [("a", "Person", (0, 1)), ("b", "Work", (1, 2))], [(head, tail, relation)])

    assert not looks_undirected(
        50 * [fact("a", "b", "wrote"), fact("b", "a", "author")] + 6 * [fact("b", "a", "wrote")]
    )


def test_the_real_corpora_have_their_direction(monkeypatch):
    if not named.at_hand("cdr", "train") or not named.at_hand("docred", "train"):
        pytest.skip("needs CDR, DocRED and BioRED in $DOCGRAPH_DATA")
    biored = docgraph.read(named._find("biored", "Train.PubTator"))
    found = [looks_undirected(part) for part in (biored, named.load("cdr", "train"), named.load("docred", "train"))]
    assert found == [True, False, False]


def test_an_own_file_is_scored_without_the_network(monkeypatch):
    monkeypatch.delenv("DOCGRAPH_DATA", raising=False)
    monkeypatch.setattr(socket, "socket", None)
    assert "filtered" not in docgraph.evaluate("cdr", named.load("sample", "test"))


@pytest.mark.parametrize("version", [1, 2])
def test_another_runs_tokenizer_is_refused(version):
    train(out="run")
    docgraph.train(toy_corpus(6, seed=3), DEV, out="other", **TINY)
    folder = "run" if version == 2 else shutil.copytree(DATA / "format-1-dhg", "old")
    shutil.copy("other/tokenizer.json", folder)
    with pytest.raises(InputError, match=r"tokenizer\.json is not the one"):
        docgraph.load(folder)


def test_a_full_disk_names_the_file_and_the_cure(monkeypatch, capsys):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    assert main(["train", "--data", "sample", "--out", "run"]) == 1
    assert "run.json: No space left on device; make room, and continue with --resume" in capsys.readouterr().err


def test_cdr_is_refitted_unless_its_splits_are_replaced_or_a_flag_says_no(tmp_path, monkeypatch):
    (tmp_path / "cdr").mkdir()
    for split, documents in {"train": TRAIN, "dev": DEV, "test": TEST}.items():
        write_docred(tmp_path / "cdr" / named.SPLITS["cdr"][split], documents)
    Path("cdr/2017MeshTree.txt").write_text("C01\tD1\n")
    monkeypatch.setenv("DOCGRAPH_DATA", str(tmp_path))
    cases = {"default": {}, "flag": {"refit": False}, "own": {"train": toy_corpus(6, seed=3)}}
    refitted = [docgraph.train(data="cdr", out=name, **TINY | case).checkpoint.refit for name, case in cases.items()]
    assert refitted == [True, False, False]
    dev = docgraph.evaluate("default", split="dev", precision="float32")
    assert (
        dev
        == json.loads(Path("default/selection/dev.json").read_text())
        == json.loads(Path("flag/dev.json").read_text())
    )
