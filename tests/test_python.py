"""docgraph.train, evaluate and load, as a program uses them."""

import hashlib
import json
import multiprocessing
import os
import pickle
import re
import subprocess
import sys
import threading
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from factories import SCHEMA, SHORT, TANGLED, logits, model, toy_command, toy_corpus, write_docred
from safetensors.torch import load_file

import docgraph
from docgraph import progress
from docgraph.cli import main
from docgraph.devices import Parcel, choose_precision, tensor_cores
from docgraph.models import Head, Layout, Network, Recipe

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT / "docgraph/data/sample/test.pubtator"
TINY = {"vectors": "random", "parser": "none", "width": 4, "vector_width": 4, "lr": 0.02, "epochs": 2}
TINY |= {"device": "cpu", "precision": "float32"}
TRAIN, DEV, TEST = toy_corpus(6), toy_corpus(4, seed=1), toy_corpus(5, seed=2)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def train(**arguments):
    return docgraph.train(TRAIN, DEV, **TINY | arguments)


def weights(folder):
    return json.loads(Path(folder, "config.json").read_text())["weights"]


def test_python_and_the_commands_give_the_same_model_and_scores(tmp_path, capsys):
    lines, test = [], write_docred(tmp_path / "test.json", TEST)
    assert main([*toy_command(tmp_path), "--test", test, "--out", "command"]) == 0
    assert "test.json; trained on train" in capsys.readouterr().out
    trained = docgraph.train("train.json", [Path("dev.json")], out="python", on_epoch=lines.append, **TINY)
    assert weights("python") == weights("command")
    assert lines == [json.loads(line) for line in Path("python/log.jsonl").read_text().splitlines()]
    assert main(["eval", "command", "--json", "--device", "cpu", "--precision", "float32"]) == 0
    assert docgraph.evaluate(trained, test) == docgraph.evaluate(trained, TEST) == json.loads(capsys.readouterr().out)


def test_without_out_nothing_stays(tmp_path, monkeypatch):
    files = [write_docred(tmp_path / name, part) for name, part in {"train.json": TRAIN, "dev.json": DEV}.items()]
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "scratch"))
    trained = docgraph.train(*files, **TINY)
    assert docgraph.evaluate(trained) == docgraph.evaluate(trained, DEV)
    assert sorted(str(path) for path in tmp_path.rglob("*") if path.is_file()) == sorted(files)


def test_a_checkpoint_holds_no_absolute_path_yet_finds_its_dev_set_here(tmp_path, monkeypatch, capsys):
    Path("vectors.txt").write_text("causes 1 0\ntreats 0 1\n")
    assert main([*toy_command(tmp_path), "--vectors", str(tmp_path / "vectors.txt"), "--out", "run"]) == 0
    assert [path for path in Path("run").iterdir() if tmp_path.name.encode() in path.read_bytes()] == []
    monkeypatch.chdir("run")
    monkeypatch.setattr("docgraph.cache._hidden", {})  # as in another process
    assert main(["eval", "."]) == 0
    monkeypatch.setenv("XDG_CACHE_HOME", "another machine")
    monkeypatch.setattr("docgraph.cache._hidden", {})
    assert main(["eval", "."]) == 1
    assert "dev set, dev.json, is not here: pass --data FILE" in capsys.readouterr().err


def test_a_folder_of_seeds_gives_their_mean_and_spread():
    train(out="run", seed=np.arange(1, 4), epochs=6)
    each = [docgraph.evaluate(f"run/seed-{seed}", TEST) for seed in (1, 2, 3)]
    scores, f1 = docgraph.evaluate("run", TEST), torch.tensor([one["f1"] for one in each])
    assert scores["seeds"] == {f"seed-{seed}": one for seed, one in enumerate(each, 1)}
    assert f1.std() > 0
    assert (scores["f1"], scores["deviation"]["f1"]) == pytest.approx((f1.mean().item(), f1.std().item()), abs=1e-4)


def test_a_seed_that_has_not_finished_is_left_out_of_the_mean(capsys):
    lines = []

    def stop(line):
        lines.append(line)
        if len(lines) in (1, 5):  # in the first seed, and then in the third
            raise KeyboardInterrupt

    def interrupted():
        with pytest.raises(KeyboardInterrupt):
            train(out="run", seed=[1, 2, 3], resume=True, on_epoch=stop)

    interrupted()
    with pytest.raises(docgraph.InputError, match="no seed has finished"):
        docgraph.evaluate("run", TEST)
    interrupted()
    assert list(docgraph.evaluate("run", TEST)["seeds"]) == ["seed-1", "seed-2"]
    assert "left out seed-3" in capsys.readouterr().err


def test_seeds_that_were_shared_without_their_records_are_scored(tmp_path, capsys):
    train(out="run", seed=[1, 2])
    for path in [*tmp_path.rglob("dev.json"), *tmp_path.rglob("run.json")]:
        path.unlink()
    assert main(["eval", "run", "--data", write_docred(tmp_path / "test.json", TEST)]) == 0
    assert "the mean of 2 seeds" in capsys.readouterr().out


def test_evaluate_scores_nothing_other_than_what_was_asked():
    trained = docgraph.train(data="sample", test=docgraph.read(SAMPLE)[:5], **TINY | {"epochs": 1})
    with pytest.raises(docgraph.InputError, match="test set was given as documents"):
        docgraph.evaluate(trained)
    with pytest.raises(docgraph.InputError, match="precision cannot change a loaded model"):
        docgraph.evaluate(trained, split="dev", precision="bfloat16")


@pytest.mark.parametrize("refit", [False, True])
def test_added_seeds_and_epochs_give_the_run_that_had_them_from_the_start(refit):
    train(out="whole", seed=[1, 2], epochs=5, refit=refit)
    epochs = []
    for more in {"epochs": 1}, {"epochs": 5}, {"epochs": 5, "seed": [1, 2]}:
        train(out="grown", resume=True, refit=refit, on_epoch=lambda line: epochs.append("dev_f1" in line), **more)
    assert sum(epochs) == 10
    assert [weights(f"grown/seed-{seed}") for seed in (1, 2)] == [weights(f"whole/seed-{seed}") for seed in (1, 2)]
    assert sorted(os.listdir("grown")) == ["run.json", "seed-1", "seed-2"]


def test_epochs_cannot_be_added_to_a_schedule_that_has_ended_or_without_the_state():
    train(out="decayed", decay=True)
    with pytest.raises(docgraph.InputError, match="only a run without warmup and decay"):
        train(out="decayed", decay=True, epochs=3, resume=True)
    train(out="shared")
    os.remove("shared/state.safetensors")
    with pytest.raises(docgraph.InputError, match=r"state\.safetensors is gone"):
        train(out="shared", epochs=3, resume=True)


def test_the_adaptive_loss_is_atlops():
    made = model("dhg", loss="adaptive")
    head, found = made.members[0].head, logits(made, [SHORT])[:3].double()
    gold = torch.tensor([[0, 0], [1, 0], [1, 1]]).double()
    for row, labels, loss, scores in zip(found.exp(), gold, head.loss(found, gold), head.decode(found), strict=True):
        positive, negative, threshold = row[:2][labels == 1], row[:2][labels == 0], row[2]
        above = (positive / (positive.sum() + threshold)).log().sum()
        torch.testing.assert_close(loss[0], -above - (threshold / (negative.sum() + threshold)).log())
        torch.testing.assert_close(scores, row[:2] / (row[:2] + threshold))


def test_the_adaptive_head_learns():
    settings = TINY | {"width": 16, "epochs": 10, "dropout": 0, "context_head": True}
    trained = docgraph.train(toy_corpus(40), toy_corpus(20, seed=1), loss="adaptive", **settings)
    assert docgraph.evaluate(trained, TEST)["f1"] > 90


class Sure(Head):
    def decode(self, logits):
        return torch.ones_like(logits)


def test_an_own_head_decodes_and_its_checkpoint_asks_for_it():
    train(out="run", head=Sure)
    assert {found.score for found in docgraph.load("run", head=Sure).predict(TEST[0])} == {1.0}
    with pytest.raises(docgraph.InputError, match=r"no loss 'Sure'.*pass your own class"):
        docgraph.load("run")


@dataclass(frozen=True)
class OwnSettings(Recipe):
    repeats: tuple[int, ...] = (1,)
    scale: float | None = None


class Own(Network):
    """With tied weights, running statistics, and a layer that is named like the pretrained encoder."""

    recipes = {"default": OwnSettings()}  # noqa: RUF012

    def __init__(self, recipe, schema):
        super().__init__(recipe, schema)
        self.transformer = torch.nn.Sequential(*[torch.nn.Linear(recipe.width, recipe.width)] * sum(recipe.repeats))
        self.norm = torch.nn.BatchNorm1d(recipe.width)

    def forward(self, words, batch):
        mentions = batch.mention_mean(self.norm(self.transformer(words)))
        return mentions, batch.entity_mean(mentions)


def test_an_own_model_keeps_its_settings_resumes_exactly_and_has_no_pretrained_rate(monkeypatch):
    own = {"model": Own, "repeats": (1, 1), "scale": 0.5}
    recipe = train(out="whole", epochs=3, **own).model.recipe
    assert (recipe.repeats, recipe.scale) == ((1, 1), 0.5)
    for epochs in 1, 3:
        train(out="grown", epochs=epochs, resume=True, encoder_lr=0.5, **own)
    whole, grown = (load_file(f"{run}/state.safetensors") for run in ("whole", "grown"))
    assert any("running_mean" in name for name in whole)
    torch.testing.assert_close(grown, whole, rtol=0, atol=0)
    monkeypatch.setattr(torch.nn, "BatchNorm1d", torch.nn.LayerNorm)
    with pytest.raises(docgraph.InputError, match=r"does not fit Own .* the code that it was trained with"):
        docgraph.load("whole", model=Own)


def test_relabel_reaches_the_loss():
    lines = []
    train(relabel=lambda layout, gold, weights: (gold, 0 * weights), on_epoch=lines.append)
    assert [line["loss"] for line in lines] == [0, 0]


def scores_of(extractor, document):
    return [found.score for found in extractor.predict(document, 0.0)]


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods()[:2])
def test_a_loaded_model_pickles_and_works_in_a_worker(method):
    loaded = docgraph.load("cdr", device="cpu", precision="float32")
    document, threads = docgraph.read(SAMPLE)[0], torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        torch.randn(1 << 20).exp()  # starts the threads that a forked child would wait for
        expected = scores_of(pickle.loads(pickle.dumps(loaded)), document)
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert pool.apply_async(scores_of, (loaded, document)).get(120) == pytest.approx(expected, abs=1e-5)
    finally:
        torch.set_num_threads(threads)


def test_a_checkpoint_loads_from_the_hub(tmp_path):
    class Hub(SimpleHTTPRequestHandler):
        def end_headers(self):
            self.send_header("ETag", f'"{hashlib.sha1(self.path.encode()).hexdigest()}"')
            self.send_header("X-Repo-Commit", "a" * 40)
            super().end_headers()

    expected = scores_of(train(out="hub/user/name/resolve/main"), TEST[0])
    script = f"""
import docgraph
[document] = docgraph.read({write_docred(tmp_path / "one.json", TEST[:1])!r})
print([found.score for found in docgraph.load("hf://user/name", precision="float32").predict(document, 0.0)])
docgraph.load("hf://user/absent")"""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Hub, directory=tmp_path / "hub")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "home")}
        environment |= {"PYTHONPATH": str(ROOT), "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
        result = subprocess.run([sys.executable, "-c", script], env=os.environ | environment, capture_output=True)
        server.shutdown()
    assert result.stdout, result.stderr.decode()
    assert json.loads(result.stdout) == pytest.approx(expected, abs=1e-4)
    assert b"InputError: hf://user/absent: cannot download config.json" in result.stderr


def test_progress_comes_as_lines_when_standard_error_is_a_file(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    train()
    said = capsys.readouterr().err
    assert re.findall(r"epoch 2/2: (\d) of 2 steps", said) == ["1", "2"]
    assert "\r" not in said


@pytest.mark.parametrize("name", ["dhg", "gcgcn"])
def test_a_batch_moves_in_three_tensors(name):
    made = model(name, context_head=True)
    batch = made.batch(Layout([TANGLED, SHORT], SCHEMA))
    parcel = Parcel.pack(batch)
    assert len(parcel.tensors) <= 3
    assert torch.equal(made.scores(parcel.open(torch.device("cpu"))), made.scores(batch))


@pytest.mark.parametrize(
    ("bfloat16", "amd", "amx", "chosen"),
    [(1, 1, 0, "bfloat16"), (1, 0, 1, "bfloat16"), (1, 0, 0, "float32"), (0, 1, 0, "float32")],
)
def test_a_cpu_gets_bfloat16_where_that_is_faster(bfloat16, amd, amx, chosen, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: bfloat16)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: amx)
    monkeypatch.setattr("docgraph.devices.AMD", amd)
    assert choose_precision("auto", torch.device("cpu"), False) == chosen


@pytest.mark.parametrize("precision", ["float32", "tf32", "bfloat16"])
def test_a_gpu_gets_tf32_unless_the_exact_path_is_asked_for(precision):
    def switches():
        return torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32

    before = switches()
    with tensor_cores(precision, torch.device("cuda")):
        assert switches() == (precision != "float32",) * 2
    assert switches() == before


def test_the_reference_imports_nothing_of_the_application():
    order = ["ops", "nn", "models", "training"]
    allowed = {"atomic", "devices", "document", "errors", "evidence", "limits", "passages", "progress", "schema"}
    for number, folder in enumerate(order):
        text = "".join(path.read_text("utf-8") for path in (ROOT / "docgraph" / folder).glob("*.py"))
        imported = set(re.findall(r"(?:from docgraph\.|from docgraph import |import docgraph\.)(\w+)", text))
        assert imported - allowed <= set(order[: number + 1]), folder
