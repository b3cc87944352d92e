"""The manual's examples run, and the ready model is what its card says."""

import json
import os
import re
import runpy
from pathlib import Path

import pytest

import docgraph
from docgraph.cli import main
from docgraph.formats.text import MAX_CHARACTERS
from docgraph.limits import LIMITS
from docgraph.training.checkpoint import READY

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SAMPLE = ROOT / "docgraph" / "data" / "sample" / "test.pubtator"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "code", [pytest.param(code, id=page.name) for page in PAGES for code in blocks(page, "python")]
)
def test_python_examples_run_and_print_what_their_comments_say(code, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("abstracts.pubtator").write_bytes(SAMPLE.read_bytes())
    Path("example.py").write_text(code)
    runpy.run_path("example.py", run_name="__main__")
    printed = capsys.readouterr().out
    assert [line for line in re.findall(r"# prints (.*)", code) if line not in printed] == []


def test_the_json_lines_example_reads(tmp_path):
    (tmp_path / "note.jsonl").write_text(blocks(ROOT / "docs" / "formats.md", "json")[0])
    [document] = docgraph.read(tmp_path / "note.jsonl")
    assert [entity.name for entity in document.entities] == ["Zorbium", "gout"]
    assert document.relations == (docgraph.Relation("zorbium", "gout", "CID"),)


def test_links_lead_to_files():
    links = [
        page.parent / link for page in PAGES for link in re.findall(r"]\((?!http)([^)#]+)", page.read_text("utf-8"))
    ]
    assert links
    assert [link for link in links if not link.exists()] == []


def test_the_stated_limits_are_the_enforced_ones():
    table = (ROOT / "docs" / "formats.md").read_text("utf-8").partition("### Limits")[2].partition("## Output")[0]
    assert [int(number.replace(",", "")) for number in re.findall(r"\| ([\d,]+) \|", table)] == [
        MAX_CHARACTERS,
        *LIMITS.values(),
    ]


def test_the_ready_model_is_small():
    assert 0 < sum(path.stat().st_size for path in (READY / "cdr").iterdir()) <= 10_000_000


def test_the_ready_models_predictions_score_what_eval_and_its_card_say(tmp_path, capsys):
    test = Path(os.environ.get("DOCGRAPH_DATA", "absent"), "cdr", "CDR_TestSet.PubTator.txt")
    if not test.exists():
        pytest.skip("needs CDR in $DOCGRAPH_DATA")
    assert main(["predict", "cdr", str(test), "-o", str(tmp_path / "found.pubtator")]) == 0
    gold, found = (
        {tuple(line.split("\t")[:4]) for line in path.read_text().splitlines() if "\tCID\t" in line}
        for path in (test, tmp_path / "found.pubtator")
    )
    f1 = 200 * len(gold & found) / (len(gold) + len(found))
    assert main(["eval", "cdr", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["f1"] == pytest.approx(f1)
    stated = re.search(
        r"\| CDR, each abstract alone \|.*\| ([\d.]+) \|\n", (READY / "cdr" / "README.md").read_text("utf-8")
    )
    assert float(stated[1]) == pytest.approx(f1, abs=0.15)  # another CPU may move a pair across the threshold
    assert f1 >= 61
