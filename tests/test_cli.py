"""The train and eval commands, as a user who makes mistakes meets them."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from factories import SHORT, document, toy_command, toy_corpus, write_docred

from docgraph.cli import main


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder with a corpus, a finished run and some unsuitable files; and the command that made the run."""
    folder = tmp_path_factory.mktemp("cli")
    command = toy_command(folder)
    assert main([*command, "--out", str(folder / "run")]) == 0
    (folder / "empty.json").touch()
    write_docred(folder / "unlabelled.json", [replace(SHORT, relations=())])
    write_docred(folder / "other.json", toy_corpus(6, seed=5))
    write_docred(folder / "huge.json", [replace(SHORT, tokens=SHORT.tokens * 5_001, borders=(0, 50_010))])
    genes = document("a b", [("0", "Gene", (0, 1)), ("1", "Gene", (1, 2))], [("0", "1", "binds")])
    write_docred(folder / "genes.json", [genes])
    return folder, command


@pytest.fixture
def refused(home, monkeypatch, capsys):
    """Run a command that must fail without touching a file, and return its one line."""
    monkeypatch.chdir(home[0])

    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    def refused(*arguments):
        before = files()
        assert main(arguments) == 1
        out, err = capsys.readouterr()
        [line] = [line for line in err.splitlines() if not line.endswith("dev documents")]
        assert (out, files()) == ("", before)
        return line

    return refused


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--out run", "run is not empty: pass --resume"),
        ("--out . --resume", "is not empty: choose another --out"),
        ("--out train.json", "train.json is a file"),
        ("--out run --resume --epochs 1", "began with 2 epochs"),
        ("--out run --resume --seed 2", "began with seed 1: list it"),
        ("--out run --resume --refit --set lr=0.1", "began with other lr, refit"),
        ("--out run --resume --train other.json", "began with other training data"),
        ("--out run --resume --dev other.json", "began with other dev data"),
        ("--out run --resume --init run", "began with other init"),
        ("--train absent.json", "absent.json"),
        ("--train empty.json", "empty.json"),
        ("--train unlabelled.json", "give labelled files"),
        ("--dev unlabelled.json", "unlabelled.json has no relations"),
        ("--dev genes.json", "have a type that the model lacks (it has causes, treats)"),
        ("--test genes.json", "have a type that the model lacks"),
        ("--test train.json", "not held out"),
        ("--test dev.json --refit", "not held out"),
        ("--train train.json dev.json", "dev.json is not held out"),
        ("--model atlop", "no model 'atlop': choose from dhg, gcgcn"),
        ("--set loss=focal", "no loss 'focal': choose from binary, adaptive"),
        ("--train huge.json", "document 2 has 50,010 tokens"),
        ("--recipe fast", "no recipe 'fast': choose from default"),
        ("--without edges", "dhg has no part 'edges'"),
        ("--set speed=2", "no such setting"),
        ("--epochs 0", "at least 1"),
        ("--seed 1 1", "distinct"),
        ("--seed -1", "from 0 up"),
        ("--distant", "--data docred"),
        ("--parser corenlp", "is not a parser"),
        ("--vectors absent.txt", "absent.txt: no such file"),
        ("--device abacus", "cannot use the device abacus"),
        ("--init absent", "absent is no checkpoint"),
        ("--init run --model gcgcn", "has another model"),
        ("--init run --undirected", "leave --undirected out"),
        ("--init run --parser stanza", "trained with --parser none"),
        ("--init run --train genes.json", "no weights for Gene, binds"),
        ("--curriculum absent", "absent is no checkpoint"),
    ],
)
def test_a_mistake_in_training_gives_one_line_and_leaves_nothing_behind(arguments, message, home, refused):
    assert message in refused(*home[1], *arguments.split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --train train.json", "both --train and --dev"),
        ("eval absent", "absent is no checkpoint"),
        ("eval run --split test", "has no test set: pass --data FILE"),
        ("eval run --data other.json --split dev", "leave it out"),
        ("eval run --data absent.json", "absent.json"),
        ("eval run --data unlabelled.json", "has no relations"),
        ("eval run --data genes.json", "have a type that the model lacks"),
        ("eval run --data train.json", "not held out"),
        ("eval run --data huge.json", "50,010 tokens"),
        ("eval run --device cuda:99", "cannot use the device cuda:99"),
    ],
)
def test_other_mistakes_give_one_line(arguments, message, refused):
    assert message in refused(*arguments.split())


def test_the_corrected_command_may_use_the_folder_of_one_that_could_not_start(home, tmp_path):
    command = [*home[1], "--out", str(tmp_path), "--seed", "1", "2", "--epochs", "1"]
    assert [main([*command, "--vectors", "absent.txt"]), main(command)] == [1, 0]


@pytest.mark.parametrize("name", ["run.json", "dev.json", "state.safetensors"])
def test_resuming_from_a_damaged_file_names_it(name, home, refused, tmp_path):
    run = shutil.copytree(home[0] / "run", tmp_path / "run")
    (run / "dev.json").unlink()
    (run / name).write_text("{ cut short")
    assert f"{run / name} is damaged" in refused(*home[1], "--out", str(run), "--resume")


def test_eval_repeats_the_table_that_training_ends_with_from_any_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(toy_command(Path())) == 0
    _, table = capsys.readouterr().out.split("\n", 1)
    monkeypatch.chdir("runs")
    assert main(["eval", "dhg-own", "--device", "cpu", "--precision", "float32", "--backend", "reference"]) == 0
    assert capsys.readouterr().out.split("\n", 1)[1] == table
    assert "overall" in table


def test_help_does_not_wait_for_torch():
    script = "import sys; sys.modules['torch'] = None; from docgraph.cli import main; main(['train', '--help'])"
    result = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1], capture_output=True)
    assert result.returncode == 0
    assert b"--resume" in result.stdout


@pytest.fixture
def docred(tmp_path, monkeypatch):
    """A toy corpus under DocRED's name, and the arguments that train on it."""
    folder = tmp_path / "docred"
    folder.mkdir()
    for name, size in {"train_annotated": 6, "dev": 4, "train_distant": 9}.items():
        write_docred(folder / f"{name}.json", toy_corpus(size, seed=size))
    write_docred(folder / "test.json", [replace(made, relations=()) for made in toy_corpus(3)])
    (folder / "rel_info.json").write_text("{}")
    monkeypatch.setenv("DOCGRAPH_DATA", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return [
        "train",
        "--model",
        "gcgcn",
        "--data",
        "docred",
        "--vectors",
        "random",
        "--epochs",
        "2",
        "--set",
        "width=4",
        "vector_width=4",
        "lr=0.02",
    ]


def test_the_submission_holds_what_predict_finds_in_the_test_file(docred):
    assert main([*docred, "--out", "run"]) == 0
    assert main(["eval", "run", "--submission", "result.json"]) == 0
    assert main(["predict", "run", "docred/test.json", "-o", "predicted.json"]) == 0
    facts = json.loads(Path("result.json").read_text())
    assert facts == json.loads(Path("predicted.json").read_text())
    assert {fact["title"] for fact in facts} == {"0-0", "0-1", "0-2"}
    assert main(["eval", "run", "--submission", "docred/test.json"]) == 1
    assert "vertexSet" in Path("docred/test.json").read_text()


def test_distant_supervision_takes_three_commands(docred, capsys):
    steps = ["--out teacher", "--distant --curriculum teacher --out distant", "--init distant --out final"]
    assert [main([*docred, *step.split()]) for step in steps] == [0, 0, 0]
    assert re.findall(r"(\d+) training", capsys.readouterr().err) == ["6", "9", "6"]


def test_init_saves_a_model_whose_members_have_a_frozen_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("vectors.txt").write_text("causes 1 0\ntreats 0 1\n")
    command = [*toy_command(tmp_path), "--vectors", "vectors.txt", "--set", "members=2"]
    assert [main([*command, "--out", "a"]), main([*command, "--init", "a", "--out", "b"])] == [0, 0]
