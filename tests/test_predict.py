import gzip
import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import docgraph
from docgraph.cli import main, predict
from docgraph.formats.files import read_all

SAMPLE = Path(docgraph.__file__).parent / "data" / "sample" / "test.pubtator"
EXPORTS = Path(os.environ.get("DOCGRAPH_DATA", "absent")).resolve() / "pubtator3"
TEXT = "Zolène caused rash."
GOOD = f"1|t|{TEXT}\n1\t0\t6\tZolène\tchemical\tMESH:C1\n1\t14\t18\trash\tDisease\tMESH:D1\n\n"
BAD = "2|t|Off by one.\n2\t1\t4\tOff\tChemical\tC\n\n"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("predict") / "model")
    assert main(["train", "--model", "dhg", "--data", "sample", "--out", folder, "--epochs", "3"]) == 0
    return folder


@pytest.fixture
def run(model, capsys, tmp_path, monkeypatch):
    """Predict in a folder that holds good.pubtator, and return the status, standard output and standard error."""
    monkeypatch.chdir(tmp_path)
    Path("good.pubtator").write_text(GOOD, "utf-8")

    def run(*arguments):
        capsys.readouterr()
        return main(["predict", model, *map(str, arguments)]), *capsys.readouterr()

    return run


def facts(lines):
    return [(r["document"], r["head"], r["tail"]) for r in map(json.loads, lines.splitlines())]


def test_threshold_zero_gives_every_pair_in_input_order(run):
    status, out, err = run(SAMPLE, "good.pubtator", "--threshold", 0)
    expected = [
        (document.id, head.id, tail.id)
        for document in read_all([SAMPLE])
        for head in document.entities
        for tail in document.entities
        if (head.type, tail.type) == ("Chemical", "Disease")
    ] + [("1", "MESH:C1", "MESH:D1")]
    assert status == 0 and "77 relations in 21 documents (77 candidate pairs" in err
    assert sorted(facts(out)) == sorted(expected)
    assert [fact[0] for fact in facts(out)] == [fact[0] for fact in expected]


def test_pubtator_output_scores_as_eval_does(run, model, capsys):
    assert run(SAMPLE, "-o", "out.PubTator")[:2] == (0, "")
    gold, ours = (
        {line for line in path.read_text().splitlines() if "\tCID\t" in line} for path in (SAMPLE, Path("out.PubTator"))
    )
    assert main(["eval", model, "--split", "test", "--json"]) == 0
    f1 = 200 * len(gold & ours) / (len(gold) + len(ours))
    assert f1 > 0 and f1 == pytest.approx(json.loads(capsys.readouterr().out)["f1"], abs=0.01)


@pytest.mark.parametrize(
    ("format", "start"), [("jsonl", '{"document"'), ("TSV", "document\t"), ("pubtator", "1|t|"), ("html", "<!doctype")]
)
def test_an_extension_and_the_flag_choose_the_same_format(run, format, start):
    status, out, _ = run("good.pubtator", "--threshold", 0, "--format", format)
    assert status == 0 and out.lstrip().startswith(start)
    assert run("good.pubtator", "--threshold", 0, "-o", f"out.{format}")[0] == 0
    assert Path(f"out.{format}").read_text("utf-8") == out


def test_docred_gives_a_submission(run):
    vertices = [[{"name": "rash", "sent_id": 0, "pos": [2, 3], "type": "Disease"}]]
    vertices += [[{"name": "Zol", "sent_id": 0, "pos": [0, 1], "type": "Chemical"}]]
    Path("in.json").write_text(
        json.dumps([{"title": "T", "sents": [["Zol", "caused", "rash"]], "vertexSet": vertices}])
    )
    assert run("in.json", "--threshold", 0, "-o", "out.json")[0] == 0
    assert json.loads(Path("out.json").read_text()) == [{"title": "T", "h_idx": 1, "t_idx": 0, "r": "CID"}]


def test_gzip_on_standard_input(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(GOOD.encode()))))
    assert run("-", "--threshold", 0) == run("good.pubtator", "--threshold", 0)


def test_gold_marks_the_page(run):
    assert run(SAMPLE, "--threshold", 0, "--gold", "-o", "report.html")[0] == 0
    page = Path("report.html").read_text("utf-8")
    assert all(f">{total}<" in page for total in ("19 right", "57 wrong", "0 missed"))


def test_what_is_passed_over_is_counted_and_an_empty_result_explained(run):
    mentions = [(0, 6, "Chemical", None), (7, 13, "Gene", "9"), (0, 6, "Gene", "9"), (14, 18, "Disease", "D")]
    mentions = [dict(zip(("start", "end", "type", "id"), mention, strict=True)) for mention in mentions]
    Path("in.jsonl").write_text(json.dumps({"id": "1", "text": TEXT, "mentions": mentions}))
    status, out, err = run("in.jsonl")
    assert (status, out) == (0, "")
    assert "1 mention with no id: Chemical 1\n" in err
    assert "2 mentions of a type that the model does not know: Gene 2\n" in err
    assert "no candidate pair" in err and "Chemical-Disease" in err


def test_a_result_emptied_by_the_threshold_says_so(run):
    status, out, err = run("good.pubtator", "--threshold", 1)
    assert (status, out) == (0, "") and "1 candidate pair scored below the threshold of 1;" in err


def test_bad_documents_are_named_and_the_others_kept(run):
    Path("mixed.pubtator").write_text(BAD + "huge|t|" + "word " * 100_000 + "\n\n" + GOOD, "utf-8")
    status, _, err = run("absent.pubtator", "mixed.pubtator", "--threshold", 0, "-o", "out.jsonl")
    assert status == 1 and facts(Path("out.jsonl").read_text("utf-8")) == [("1", "MESH:C1", "MESH:D1")]
    absent, bad, huge, *_, last = err.splitlines()
    assert "absent.pubtator" in absent and "mixed.pubtator, line 2" in bad and "3 errors" in last
    assert "mixed.pubtator" in huge and "huge" in huge and "tokens" in huge


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.pubtator -o old.json", "absent.pubtator"),
        ("good.pubtator -o old.json", ".jsonl instead"),
        ("good.pubtator -o ./good.pubtator", "also an input"),
        ("good.pubtator -o link.pubtator", "also an input"),
        ("- -o good.pubtator", "also an input"),
        ("good.pubtator -o out.csv", "--format"),
        ("good.pubtator -o absent/out.tsv", "no folder absent"),
        ("good.pubtator -o . --format tsv", "not a plain file"),
        (f"good.pubtator -o {'x' * 300}.tsv", "cannot be written"),
        ("good.pubtator --gold", "report.html"),
        ("good.pubtator --threshold 50", "0 to 1"),
        ("good.pubtator --threshold nan", "0 to 1"),
    ],
)
def test_a_mistake_ends_in_one_line_and_loses_nothing(run, monkeypatch, arguments, cause):
    Path("old.json").write_text("[]")
    Path("link.pubtator").symlink_to("good.pubtator")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with open("good.pubtator") as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        status, out, err = run(*arguments.split())
    assert status != 0 and out == "" and cause in err and err.count("\n") == 1
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_the_checkpoint_is_an_input_too(run, model):
    status, _, err = run("good.pubtator", "-o", Path(model, "config.json"))
    assert status != 0 and "also an input" in err


def test_replacing_an_output_is_said(run):
    assert "wrote out.tsv" in run("good.pubtator", "-o", "out.tsv")[2]
    assert "replaced out.tsv" in run("good.pubtator", "-o", "out.tsv")[2]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_no_file(run, monkeypatch, number):
    def interrupted(results, file):
        file.write(next(iter(results))[0].id)
        file.flush()
        signal.raise_signal(number)

    monkeypatch.setitem(predict.WRITERS, "jsonl", interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        status, _, err = run(SAMPLE, "-o", "out.jsonl")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert status != 0 and "interrupted" in err.lower()
    assert os.listdir() == ["good.pubtator"]


def test_a_closed_pipe_ends_quietly(model):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "predict.py", model, SAMPLE, "--threshold", "0"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert done.returncode == 141 and "Broken" not in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("name", ["abstract.pubtator", "abstract.biocjson.json", "full_text.biocjson.json"])
def test_pubtator3_exports_run_as_they_are(run, name):
    path = EXPORTS / name
    if not path.exists():
        pytest.skip(f"$DOCGRAPH_DATA lacks pubtator3/{name}")
    status, out, err = run(path, "--threshold", 0)
    assert status == 0 and "passed over" in err
    assert out or "no candidate pair" in err
    assert all(head.startswith("MESH:") for _, head, _ in facts(out))
