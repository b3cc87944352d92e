"""A tagger from a user's own corpus, and its scores."""

import json
import os
import random
from pathlib import Path

import pytest

import docgraph
from docgraph import Entity, InputError, Prediction, tagging
from docgraph.cli import main
from docgraph.formats.text import build_document, raw_document
from docgraph.tagging.scores import respelt, score
from docgraph.tagging.storage import SHIPPED

PLANTS = {"oak": "P1", "silver birch": "P2", "birch": "P2", "willow": "P3"}
ILLS = {"leaf rust": "I1", "root rot": "I2", "mildew": "I3"}
SMALL = {"vectors": "random", "vector_width": 8, "width": 16, "epochs": 4, "lr": 0.02, "average": 0.5}


def write(path, count, seed, ids=True):
    """Plants and their ills, as PubTator."""
    rng, lines = random.Random(seed), []
    for number in range(count):
        key, plant, ill = f"{seed}-{number}", rng.choice(list(PLANTS)), rng.choice(list(ILLS))
        text = f"In plot {seed}{number} " + rng.choice([f"the {plant} had {ill}.", f"{ill} spread to a {plant} tree."])
        lines += [f"{key}|t|{text}", f"{key}|a|"]
        for name, type, id in (plant, "Plant", PLANTS[plant]), (ill, "Ill", ILLS[ill]):
            lines.append(f"{key}\t{text.index(name)}\t{text.index(name) + len(name)}\t{name}\t{type}" + f"\t{id}" * ids)
        lines.append("")
    path.write_text("\n".join(lines))
    return path


def entities(tagger, text):
    return [(e.name, e.type, e.id, e.preferred_name) for e in tagger([raw_document("1", text)])[0].entities]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    home = tmp_path_factory.mktemp("tagger")
    (home / "terms.tsv").write_text("Tree\tP1\tQuercus\nTree\tP2\tBetula\nTree\tP3\tSalix\nTree\tP4\tmaple\n")
    files = {name: write(home / name, 40, seed) for seed, name in enumerate(["train", "dev", "test", "weak"])}
    command = ["train", "--model", "tagger", "--terms", home / "terms.tsv", "--out", home / "run", "--refit"]
    command += [part for name, path in files.items() for part in (f"--{name}", path)]
    command = [*map(str, command), "--set", *(f"{name}={value}" for name, value in SMALL.items())]
    assert main(command) == 0
    return home, command


def test_it_learns_the_corpus_types_and_links_to_the_terms(run):
    assert entities(tagging.load(run[0] / "run"), "In plot 9 the maple had root rot.") == [
        ("maple", "Plant", "P4", "maple"),
        ("root rot", "Ill", "I2", None),
    ]


def test_eval_scores_mentions_and_ids(run, capsys):
    assert main(["eval", str(run[0] / "run"), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["f1"], scores["ids"]["f1"], list(scores["types"])) == (100, 100, ["Ill", "Plant"])
    assert main(["eval", str(run[0] / "run"), "--split", "dev"]) == 0
    assert "selection on dev" in capsys.readouterr().out
    assert main(["eval", str(run[0] / "run"), "--data", str(run[0] / "weak")]) == 1
    assert "not held out" in capsys.readouterr().err


def test_the_folder_holds_no_path_and_is_not_overwritten(run):
    home, command = run
    before = {path: path.read_bytes() for path in (home / "run").rglob("*") if path.is_file()}
    assert not any(str(home).encode() in content for content in before.values())
    assert main(command) == 1
    assert main([*command, "--resume"]) == 0
    assert {path: path.read_bytes() for path in before} == before


def test_a_corpus_without_ids_or_terms(tmp_path):
    train, dev = (write(tmp_path / str(seed), 60, seed, ids=False) for seed in (1, 2))
    tagger = docgraph.train(train, dev, model="tagger", terms="none", **SMALL)
    assert [id for _, _, id, _ in entities(tagger, "In plot 9 the oak had leaf rust.")] == ["Plant:oak", "Ill:leafrust"]
    assert "ids" not in docgraph.evaluate(tagger, dev)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"encoder": "some/bert"}, "no setting encoder"),
        ({"init": "cdr"}, "no setting init"),
        ({"terms": "absent.tsv"}, "absent.tsv"),
        ({"dev": [raw_document("1", "No mentions.")]}, "no mentions"),
        ({"dev": [build_document("1", "BRCA1", [(0, 5, "Gene", "672")])]}, "of the types Ill, Plant"),
    ],
)
def test_mistakes_are_named(run, change, message):
    with pytest.raises(InputError, match=message):
        docgraph.train(**{"train": run[0] / "train", "dev": run[0] / "dev", "model": "tagger", **SMALL} | change)


def test_scores_by_hand_with_a_retired_id():
    text = "Olanzapine caused weight gain and fever in a boy."
    marks = [(0, 10, "chemical", "MESH:C076029"), (18, 29, "Disease", "D015430"), (45, 48, "Disease", None)]
    gold, tagger = build_document("1", text, [*marks, (45, 48, "Species", "9606")]), tagging.load()
    scores = score(tagger, [gold])
    assert (scores["precision"], scores["recall"]) == pytest.approx((200 / 3, 200 / 3))
    assert scores["ids"] == pytest.approx({"precision": 200 / 3, "recall": 100, "f1": 80})
    found = Prediction(Entity("D000077152", "Chemical", ()), Entity("D005334", "Disease", ()), "CID", 1)
    [[prediction]] = respelt([[found]], [gold], tagger)
    assert (prediction.head.id, prediction.tail.id) == ("MESH:C076029", "D005334")


def test_eval_raw_ignores_the_files_mentions(tmp_path, capsys):
    lines = ["1|t|Acute kidney injury caused by cisplatin.", "1|a|", "1\t0\t5\tAcute\tDisease\tMESH:D058186"]
    lines += ["1\t20\t26\tcaused\tChemical\tMESH:D002945", "1\tCID\tMESH:D002945\tMESH:D058186"]
    (tmp_path / "gold").write_text("\n".join(lines))
    assert main(["eval", "cdr", "--raw", "--data", str(tmp_path / "gold")]) == 0
    heading, *rows = capsys.readouterr().out.splitlines()
    assert "from raw text" in heading
    assert next(row for row in rows if "overall" in row).split()[-3:] == ["100.00"] * 3


def test_the_shipped_tagger_is_small_and_scores_what_its_card_says():
    assert sum(path.stat().st_size for path in SHIPPED.iterdir()) <= 10_500_000
    if not Path(os.environ.get("DOCGRAPH_DATA", "absent"), "cdr", "CDR_TestSet.PubTator.txt").exists():
        pytest.skip("needs CDR in $DOCGRAPH_DATA")
    row = next(line for line in (SHIPPED / "README.md").read_text("utf-8").splitlines() if line.startswith("| both"))
    scores = docgraph.evaluate("tagger")
    assert list(map(float, row.split("|")[2:4])) == pytest.approx([scores["f1"], scores["ids"]["f1"]], abs=0.1)
