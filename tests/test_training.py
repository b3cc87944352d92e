"""Whole runs, through the command."""

import errno
import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest
import torch
from factories import toy_command, toy_corpus, write_docred
from safetensors.torch import load_file, save

from docgraph.cli import main
from docgraph.corpora import named as corpora
from docgraph.training import checkpoint
from docgraph.training.step import Trainer


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda _: None)  # hundreds of small files
    return toy_command(tmp_path)


@pytest.fixture
def steps(monkeypatch):
    """The ids of the documents of each step that is taken."""
    taken, step = [], Trainer.examples

    def recording(self, documents, rng):
        taken.append([document.id for document in documents])
        return step(self, documents, rng)

    monkeypatch.setattr(Trainer, "examples", recording)
    return taken


def log(folder, name="log.jsonl"):
    return [json.loads(line) | {"seconds": None} for line in Path(folder, name).read_text().splitlines()]


def contents(folder):
    """Every file of a run, but for the logs' times."""
    paths = [path.relative_to(folder) for path in Path(folder).rglob("*") if path.is_file()]
    read = {"log.jsonl": lambda path: log(path.parent), "state.safetensors": lambda path: save(load_file(path))}
    return {path: read.get(path.name, Path.read_bytes)(folder / path) for path in paths}


def scores(capsys, *arguments):
    capsys.readouterr()
    assert main(["eval", "--json", "--device", "cpu", "--precision", "float32", *arguments]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("arguments", ["--model dhg", "--model gcgcn --epochs 12"])
def test_the_sample_clearly_beats_calling_every_pair_related(arguments, tmp_path, capsys):
    assert main(["train", *arguments.split(), "--data", "sample", "--out", str(tmp_path)]) == 0
    test = corpora.load("sample", "test")
    gold = sum(len(document.relations) for document in test)
    pairs = sum(a.type == "Chemical" and b.type == "Disease" for d in test for a in d.entities for b in d.entities)
    assert scores(capsys, str(tmp_path))["f1"] > 200 * gold / (gold + pairs) + 10


@pytest.mark.parametrize("name", ["dhg", "gcgcn"])
def test_an_own_corpus_is_learnt_and_the_best_epoch_is_kept(name, command, tmp_path, capsys):
    command = [*toy_command(tmp_path, 40), "--model", name, "--epochs", "10", "--set", "width=16", "dropout=0"]
    assert main([*command, "batch_size=4", "decay=false", "--out", "run"]) == 0
    best, saved = max(log("run"), key=lambda line: line["dev_f1"]), checkpoint.load("run")
    assert (saved.epoch, saved.threshold) == (best["epoch"], best["threshold"])
    assert scores(capsys, "run")["f1"] == pytest.approx(best["dev_f1"])
    assert best["dev_f1"] > 90


@pytest.mark.parametrize("name", ["dhg", "gcgcn"])
def test_mixed_precision_follows_full_precision(name, command):
    command += ["--model", name, "--recipe", "best", "--set", "dropout=0", "lr=0.001"]
    for mixed in ("true", "false"):
        assert main([*command, "--set", f"bfloat16={mixed}", "--out", mixed]) == 0
    assert log("true") != log("false")
    assert [line["loss"] for line in log("true")] == pytest.approx([line["loss"] for line in log("false")], 0.02)


def test_undirected_labels_count_in_either_order(command, capsys):
    assert main([*command, "--undirected", "--out", "forth"]) == 0
    for name, documents in ("train.json", toy_corpus(6)), ("dev.json", toy_corpus(4, seed=1)):
        turned = [[replace(r, head=r.tail, tail=r.head) for r in document.relations] for document in documents]
        write_docred(Path(name), [replace(d, relations=r) for d, r in zip(documents, turned, strict=True)])
    assert main([*command, "--undirected", "--out", "back"]) == 0
    assert log("forth") == log("back")
    assert scores(capsys, "forth")["f1"] == pytest.approx(max(line["dev_f1"] for line in log("forth")))
    assert scores(capsys, "forth")["f1"] > 0


@pytest.mark.parametrize("name", ["dhg", "gcgcn"])
def test_a_seed_repeats_a_run_exactly_alone_or_among_others(name, command):
    for out, seeds in ("alone", ["2"]), ("both", ["1", "2"]):
        assert main([*command, "--model", name, "--out", out, "--seed", *seeds]) == 0
    Path("alone/run.json").unlink()
    assert contents("alone") == contents("both/seed-2")
    assert log("both/seed-1") != log("both/seed-2")


@pytest.mark.parametrize("extra", ["--set width=32 muon_lr=0.01", "--model gcgcn --refit --seed 1 2"])
def test_a_run_stopped_at_any_write_resumes_to_the_same_files(extra, command, monkeypatch):
    """A full disk stops the first attempt at its first write, the second at its second, and so on."""
    command += [*extra.split(), "--set", "warmup=0.3", "decay=true"]
    assert main([*command, "--out", "whole"]) == 0
    for moment in count():
        writes = count()

        def failing(_, moment=moment, writes=writes):
            if next(writes) == moment:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", failing)
            if main([*command, "--out", f"stopped{moment}"]) == 0:
                break
        for config in Path(f"stopped{moment}").rglob("config.json"):
            assert checkpoint.load(config.parent).epoch >= 1
        assert main([*command, "--out", f"stopped{moment}", "--resume"]) == 0
        assert contents(f"stopped{moment}") == contents("whole"), moment
    assert moment >= 9


KILLED = """
import os, signal, sys
from docgraph.cli import main

def kill(_):  # with the second epoch's state written, but not yet in its place
    if sum("state.safetensors" in name for name in os.listdir("killed")) == 2:
        os.kill(os.getpid(), signal.SIGKILL)

os.fsync = kill
main(sys.argv[1:])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGKILL")
def test_a_killed_process_resumes_to_the_same_files_and_repeats_one_epoch_only(command, steps):
    command += ["--epochs", "3"]
    environment = os.environ | {"PYTHONPATH": str(Path(checkpoint.__file__).parents[2])}
    killed = subprocess.run([sys.executable, "-c", KILLED, *command, "--out", "killed"], env=environment, timeout=300)
    assert killed.returncode == -signal.SIGKILL
    assert main([*command, "--out", "killed", "--resume"]) == 0
    assert len(steps) == 2 * 2
    assert main([*command, "--out", "whole"]) == 0
    assert contents("killed") == contents("whole")


def test_resuming_a_finished_run_changes_nothing(command, steps):
    assert main([*command, "--out", "run", "--refit"]) == 0
    before, taken = contents("run"), len(steps)
    assert main([*command, "--out", "run", "--refit", "--resume"]) == 0
    assert (contents("run"), len(steps)) == (before, taken)


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint(command, monkeypatch, capsys):
    step = Trainer.step

    def diverging(self, examples):
        if self.steps == 2:
            self.weights[-1].data.fill_(torch.nan)
        return step(self, examples)

    monkeypatch.setattr(Trainer, "step", diverging)
    assert main([*command, "--out", "run"]) == 1
    assert "diverged in epoch 2" in capsys.readouterr().err
    assert all(weight.isfinite().all() for weight in checkpoint.load("run").model.parameters())


def test_a_refit_learns_from_dev_for_the_chosen_epochs_and_refuses_to_score_it(command, steps, capsys):
    assert main([*command, "--out", "run", "--refit", "--set", "batch_size=10"]) == 0
    chosen, refit = checkpoint.load("run/selection"), checkpoint.load("run")
    assert (refit.epoch, refit.threshold) == (chosen.epoch, chosen.threshold)
    assert [len(set(step)) for step in steps] == [6, 6] + [10] * chosen.epoch
    assert scores(capsys, "run/selection") == json.loads(Path("run/selection/dev.json").read_text())
    renamed = write_docred(Path("renamed.json"), [replace(toy_corpus(1, seed=1)[0], id="new")])
    assert scores(capsys, "run") == scores(capsys, "run/selection")
    for arguments in ["eval", "run", "--data", renamed], [*command, "--init", "run", "--out", "next"]:
        assert main(arguments) == 1
        assert "not held out" in capsys.readouterr().err
    assert "f1" in scores(capsys, "run", "--data", write_docred(Path("test.json"), toy_corpus(3, seed=2)))


def test_several_seeds_report_the_spread_on_dev_and_on_test(command, capsys):
    command = ["train", "--data", "sample", "--epochs", "1", "--out", "run", "--seed", "1", "2", "3"]
    assert main(command) == 0
    for seed, f1 in (1, 90), (2, 40), (3, 50):  # on so small a dev set, real seeds often tie
        path = Path(f"run/seed-{seed}/dev.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | {"f1": f1}))
    capsys.readouterr()
    assert main([*command, "--resume"]) == 0
    printed = capsys.readouterr().out
    assert "seed-3: F1 50.00 (the median on dev)\nmean 60.00, deviation 26.46, from 40.00 to 90.00" in printed
    assert main(["eval", "run"]) == 0
    assert printed.endswith(capsys.readouterr().out)


def test_init_starts_from_a_checkpoints_architecture_and_weights(command):
    assert main([*command, "--out", "first", "--model", "gcgcn", "--without", "gate"]) == 0
    assert main([*command[:5], "--out", "second", "--init", "first", "--epochs", "1", "--set", "lr=0"]) == 0
    first, second = checkpoint.load("first").model, checkpoint.load("second").model
    assert second.recipe.architecture() == first.recipe.architecture()
    torch.testing.assert_close(second.state_dict(), first.state_dict())


def test_a_curriculum_goes_from_the_noisiest_labels_to_the_cleanest(command, tmp_path, steps):
    teaching = [
        *toy_command(tmp_path, 40),
        "--dev",
        write_docred(Path("wide.json"), toy_corpus(40, seed=1)),
        "--epochs",
        "10",
        "--set",
        "width=16",
        "dropout=0",
    ]
    assert main([*teaching, "--out", "teacher"]) == 0
    assert max(line["dev_f1"] for line in log("teacher")) == 100
    other = {"causes": "treats", "treats": "causes"}
    clean, noisy = [document for document in toy_corpus(40) if len(document.relations) == 2][:9], []
    for number, document in enumerate(clean):  # none, one or both of its labels are wrong, as its id begins
        wrong = number % 3
        relations = [replace(r, type=other[r.type]) if n < wrong else r for n, r in enumerate(document.relations)]
        noisy.append(replace(document, id=f"{wrong}-{number}", relations=relations))
    write_docred(Path("train.json"), noisy)
    steps.clear()
    assert main([*command, "--curriculum", "teacher", "--out", "pupil"]) == 0
    assert "".join(id[0] for step in steps for id in step) == 2 * "222111000"
