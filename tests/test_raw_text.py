"""From text to answers, with the model and the tagger in the package."""

import csv
import json
import multiprocessing
import pickle
import shutil
from pathlib import Path

import factories
import pytest

import docgraph
from docgraph.cli import main
from docgraph.training.checkpoint import READY, Checkpoint, save

TEXT = "Cisplatin caused acute kidney injury in three patients."
OWN = f"31452104|t|{TEXT}\n31452104\t0\t9\tCisplatin\tChemical\tMESH:D002945\n"
OWN += "31452104\t17\t36\tacute kidney injury\tDisease\tMESH:D058186\n"


@pytest.fixture(scope="module")
def model():
    return docgraph.load("cdr", precision="float32")


def test_text_is_tagged_and_a_document_with_mentions_keeps_them(model):
    own = docgraph.build_document("own", TEXT, [(0, 9, "Chemical", "mine"), (23, 36, "Disease", "also mine")])
    (tagged, [found]), (kept, _), (empty, nothing) = model.stream([TEXT, own, ""])
    assert (found.head.id, found.relation, found.tail.preferred_name) == ("D002945", "CID", "Acute Kidney Injury")
    assert TEXT[found.tail.mentions[0].start_char : found.tail.mentions[0].end_char] == "acute kidney injury"
    assert (tagged.id, tagged.entities, kept, empty.id, nothing) == ("0", (found.head, found.tail), own, "2", [])
    assert model.predict(TEXT)[0].score == pytest.approx(found.score, abs=1e-5)


def test_a_summary_joins_tagged_text_with_documents_that_bring_mesh_ids(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("notes").mkdir()
    Path("notes/a.txt").write_text(TEXT.replace("Cisplatin", "Cis-diamminedichloroplatinum"))
    Path("notes/plot.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0")
    Path("own.pubtator").write_text(OWN)
    arguments = "own.pubtator notes notes/../notes/a.txt --summary effects.csv --threshold 0"
    assert main(["predict", "cdr", *arguments.split()]) == 0
    out, err = capsys.readouterr()
    assert [json.loads(line)["head"] for line in out.splitlines()] == ["MESH:D002945", "D002945"]
    assert "1 file of no supported kind" in err and "1 duplicate document" in err
    [row] = csv.DictReader(Path("effects.csv").read_text("utf-8-sig").splitlines())
    assert (row["head_name"], row["tail_name"], row["documents"]) == ("Cisplatin", "Acute Kidney Injury", "2")


def test_a_model_of_other_types_asks_for_a_tagger_and_a_taggers_files_are_safe(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_text(TEXT)
    Path("drugs").mkdir()
    save(Checkpoint(factories.model("dhg", parser="none")), Path("drugs"))
    shutil.copytree(READY / "tagger", "mine")

    def run(more):
        return main(["predict", "drugs", "a.txt", *more.split()]), capsys.readouterr().err

    status, err = run("-o out.csv")
    assert (
        status == 1 and "a.txt" in err and "--tagger" in err and err.count("\n") == 1 and not Path("out.csv").exists()
    )
    status, err = run("--tagger mine")
    assert status == 0 and "of a type that the model does not know: Chemical 1, Disease 1" in err
    status, err = run("--tagger mine -o mine/linker.json")
    assert status == 1 and "also an input" in err


@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_a_used_model_works_in_a_callers_own_workers(method):
    model = docgraph.load("cdr", precision="float32", tagger=READY / "tagger")
    [expected] = model.predict(TEXT)
    with multiprocessing.get_context(method).Pool(1) as pool:
        [found] = pool.apply_async(pickle.loads(pickle.dumps(model)).predict, [TEXT]).get(120)
    assert (found.head, found.tail, found.score) == (expected.head, expected.tail, pytest.approx(expected.score))
