import csv
import gzip
import io
import json
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import docgraph
from docgraph import extractor
from docgraph.cli import main
from docgraph.formats.files import read_all
from docgraph.job import run as job
from docgraph.job import workers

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


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(job, "CHUNK", 3_000)
    monkeypatch.setattr(workers, "PATIENCE", {"fork": 0, "spawn": 0})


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
    ("format", "start"),
    [
        ("jsonl", '{"document"'),
        ("TSV", "document\t"),
        ("csv", "\ufeffdocument,"),
        ("pubtator", "1|t|"),
        ("html", "<!doctype"),
    ],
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
    assert json.loads(Path("out.json").read_text()) == [
        {"title": "T", "h_idx": 1, "t_idx": 0, "r": "CID", "evidence": [0]}
    ]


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
    status, _, err = run("mixed.pubtator", "--threshold", 0, "-o", "out.jsonl")
    assert status == 1 and facts(Path("out.jsonl").read_text("utf-8")) == [("1", "MESH:C1", "MESH:D1")]
    bad, huge, *_, last = err.splitlines()
    assert "mixed.pubtator, line 2" in bad and "2 errors" in last
    assert "mixed.pubtator" in huge and "huge" in huge and "tokens" in huge


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.pubtator -o old.json", "absent.pubtator"),
        ("good.pubtator absent.pubtator --format jsonl -o old.json", "absent.pubtator"),
        ("good.pubtator -o old.json", ".jsonl instead"),
        ("good.pubtator -o ./good.pubtator", "also an input"),
        ("good.pubtator -o link.pubtator", "also an input"),
        ("- -o good.pubtator", "also an input"),
        ("good.pubtator -o good.pubtator/", "not a plain file"),
        ("good.pubtator -o absent/../good.pubtator", "not a plain file"),
        ("good.pubtator -o out.xlsx", "--format"),
        ("folder -o folder/notes.html", "in the input folder"),
        ("folder --summary linked.csv", "also an input"),
        ("good.pubtator -o out.csv --summary ./out.csv", "the same file"),
        ("good.pubtator --summary out.html", ".csv or .tsv"),
        ("good.pubtator -o out.csv --summary absent/out.csv", "no folder absent"),
        (f"good.pubtator -o old.json --format csv --summary {'x' * 300}.tsv", "cannot be written"),
        ("good.pubtator --gold --format html -o old.json", "good.pubtator: it holds no relations"),
        ("good.pubtator --relations causes", "no relation 'causes': choose from CID"),
        ("good.pubtator --workers 0", "1 or more"),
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
    Path("folder").mkdir()
    Path("folder/notes.html").write_text("mine")
    Path("folder/one.pubtator").write_text(GOOD, "utf-8")
    Path("linked.csv").hardlink_to("folder/one.pubtator")
    before = files()
    with open("good.pubtator") as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        status, out, err = run(*arguments.split())
    assert status != 0 and out == "" and cause in err and err.count("\n") == 1
    assert files() == before


def test_the_checkpoint_is_an_input_too(run, model):
    status, _, err = run("good.pubtator", "-o", Path(model, "config.json"))
    assert status != 0 and "also an input" in err


def test_replacing_an_output_is_said(run):
    assert "wrote out.tsv" in run("good.pubtator", "-o", "out.tsv")[2]
    assert "replaced out.tsv" in run("good.pubtator", "-o", "out.tsv")[2]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_no_file_and_no_worker(run, monkeypatch, small_chunks, number):
    def interrupted(self, texts, file, *_):
        file.write(next(texts))
        file.flush()
        signal.raise_signal(number)

    monkeypatch.setattr(job.Job, "write", interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        status, _, err = run(SAMPLE, "-o", "out.jsonl", "--summary", "out.csv", "--workers", 2)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert status != 0 and "interrupted" in err.lower()
    assert os.listdir() == ["good.pubtator"] and not multiprocessing.active_children()


def test_a_full_disk_names_the_file(run):
    Path("out.jsonl").write_text("earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        status, _, err = run(SAMPLE, "--threshold", 0, "-o", "out.jsonl")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and err.startswith("docgraph: out.jsonl: cannot be written") and err.count("\n") == 1
    assert Path("out.jsonl").read_text() == "earlier" and len(os.listdir()) == 2


def test_a_document_counts_once_but_another_with_its_id_is_kept(run):
    Path("again.pubtator").write_text(GOOD + GOOD.replace("caused", "curbed") + GOOD, "utf-8")
    status, out, err = run("good.pubtator", "again.pubtator", "--threshold", 0)
    assert [json.loads(line)["evidence_texts"] for line in out.splitlines()] == [[TEXT], ["Zolène curbed rash."]]
    assert status == 0 and "passed over 2 duplicate documents, such as '1'" in err and "in 2 documents" in err


def test_the_summary_adds_up_the_rows(run, monkeypatch):
    inputs = SAMPLE, SAMPLE.with_name("train.pubtator")
    _, out, _ = run(*inputs, "--threshold", 0, "--summary", "table.TSV")
    groups = {}
    for row in sorted(map(json.loads, out.splitlines()), key=lambda row: -row["score"]):
        groups.setdefault((row["head"], row["tail"]), []).append(row)
    with open("table.TSV", encoding="utf-8-sig", newline="") as file:
        table = list(csv.DictReader(file, delimiter="\t"))
    assert {(r["head"], r["tail"]): (int(r["documents"]), float(r["score"]), r["document_ids"]) for r in table} == {
        pair: (len(rows), rows[0]["score"], " ".join(row["document"] for row in rows)) for pair, rows in groups.items()
    }
    assert len(table) == len(groups) < len(out.splitlines())
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)  # rows would only flood a terminal
    assert run(*inputs, "--threshold", 0, "--summary", "again.tsv")[:2] == (0, "")
    assert Path("again.tsv").read_bytes() == Path("table.TSV").read_bytes()


def test_any_number_of_workers_gives_the_same_bytes(run, small_chunks, monkeypatch):
    Path("mixed.pubtator").write_text(BAD + SAMPLE.read_text() + BAD + GOOD, "utf-8")
    arguments = "mixed.pubtator", "good.pubtator", "--threshold", 0, "--format", "html", "--workers"
    alone = run(*arguments, 1)
    assert alone[0] == 1 and run(*arguments, 3) == alone
    with open("mixed.pubtator") as stdin:  # which the workers inherit
        monkeypatch.setattr(sys, "stdin", stdin)
        assert run("-", *arguments[1:], 2)[:2] == alone[:2]
    monkeypatch.setattr(job, "FORKS", False)
    assert run("good.pubtator", *arguments[1:], 2) == run("good.pubtator", *arguments[1:], 1)


@pytest.fixture
def ranks(run, monkeypatch):
    """Three files of the sample and `good.pubtator`, and a function that runs one of two processes on them."""
    monkeypatch.setattr("docgraph.job.shares.SMALL_FILE", 1)
    documents = SAMPLE.read_text().split("\n\n")
    for name, part in {"a": documents[:3], "b": documents[2:14], "c": documents[14:]}.items():
        Path(f"{name}.pubtator").write_text("\n\n".join(part) + "\n\n")

    def ranks(rank, name, *more):
        with monkeypatch.context() as patch:
            if rank is not None:
                patch.setenv("RANK", str(rank))
                patch.setenv("WORLD_SIZE", "2")
            outputs = "-o", f"{name}.jsonl", "--summary", f"{name}.csv"
            return run(*sorted(Path().glob("*.pubtator")), *outputs, "--threshold", 0, *more)

    return ranks


def same_outputs():
    return all(Path(f"one.{kind}").read_bytes() == Path(f"two.{kind}").read_bytes() for kind in ("jsonl", "csv"))


def test_processes_share_the_files_and_the_last_writes_what_one_would(ranks):
    Path("c.pubtator").write_text(BAD + Path("c.pubtator").read_text())
    _, _, alone = ranks(None, "one")
    status, _, first = ranks(0, "two")
    assert status == 0 and "read 1 file," in first and not Path("two.jsonl").exists()
    status, _, last = ranks(1, "two")
    assert status == 1 and "read 3 files," in last and same_outputs()
    assert last.splitlines()[1:] == alone.replace("wrote one.", "wrote two.").splitlines() and "1 duplicate" in last


def test_a_rerun_skips_only_what_would_come_out_the_same(ranks, monkeypatch):
    def read(*more):
        return sum(int(ranks(rank, "two", *more)[2].split()[3]) for rank in (1, 0))

    assert (read(), read()) == (4, 0)
    before = os.stat("good.pubtator")
    Path("good.pubtator").write_text(GOOD.replace("caused", "curbed"), "utf-8")
    os.utime("good.pubtator", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read() == 1 and ranks(None, "one")[0] == 0 and same_outputs()
    assert read("--threshold", 0.5) == 4 and len(os.listdir("two.jsonl.parts")) == 4
    load = extractor.load

    def retrained(*arguments, **options):
        loaded = load(*arguments, **options)
        list(loaded.model.parameters())[-1].data += 0.001
        return loaded

    monkeypatch.setattr(extractor, "load", retrained)
    assert read("--threshold", 0.5) == 4


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [("good.pubtator", "name a file with -o"), ("- -o out.csv", "share a stream"), (". -o out.csv", "outside")],
)
def test_what_processes_cannot_share_is_refused(run, monkeypatch, arguments, cause):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    status, out, err = run(*arguments.split())
    assert (status, out) == (1, "") and cause in err and os.listdir() == ["good.pubtator"]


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
