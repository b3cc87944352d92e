"""docs/results.md says what the records say, and every row can be run."""

import json
import re
from argparse import ArgumentParser

import pytest

import docgraph
from docgraph.cli import train
from docgraph.experiment import _recipe
from results import run, tables
from results.rows import ROWS, Row


def test_the_tables_are_those_of_the_records():
    page = tables.PAGE.read_text("utf-8")
    assert set(re.findall(r"<!-- (\S+) -->", page)) == tables.TABLES.keys()
    assert page == tables.filled(page), "run `python -m results.run --tables`"
    assert {path.name.partition(".")[0] for path in tables.RUNS.iterdir()} <= ROWS.keys()


def test_the_readmes_scores_are_in_the_tables():
    readme = (tables.PAGE.parents[1] / "README.md").read_text("utf-8")
    scores = re.findall(r"\d\d\.\d+", "".join(re.findall(r"^\| (?:DHG|GCGCN).*", readme, re.MULTILINE)))
    assert scores
    assert [score for score in scores if score not in tables.PAGE.read_text("utf-8")] == []


def test_every_rows_flags_give_a_recipe_of_its_own():
    train.add_arguments(parser := ArgumentParser())
    found = set()
    for row in ROWS.values():
        for flags in (*row.before, row.flags):
            args = parser.parse_args(flags.split())
            recipe = _recipe(args.recipe, args.data, train.settings_of(args) | {"model": args.model}, [], None)
        found.add((recipe, args.data, row.before))
    assert len(found) == len(ROWS)


def test_a_row_of_two_steps_is_recorded_with_its_curve_and_scores(tmp_path, monkeypatch):
    flags = "--data sample --epochs 2"
    monkeypatch.setitem(ROWS, "dhg-lstm", Row("", f"{flags} --refit --init {{0}}", before=(flags,)))
    record = json.loads(json.dumps(run.run("dhg-lstm", 3, tmp_path, ["--set", "width=8"])))
    assert len(record["curve"]) == 2
    assert record["dev"]["f1"] == max(record["curve"])
    assert record["refitted"]["f1"] == pytest.approx(docgraph.evaluate(tmp_path / "dhg-lstm.3")["f1"], abs=0.01)
