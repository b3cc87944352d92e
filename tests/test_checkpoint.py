import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import torch
from factories import SCHEMA, TANGLED, logits, model

import docgraph
from docgraph.errors import InputError
from docgraph.training import checkpoint
from docgraph.training.checkpoint import Checkpoint

DATA = Path(__file__).parent / "data"


@pytest.fixture
def folder(tmp_path):
    checkpoint.save(Checkpoint(model("dhg")), tmp_path)
    return tmp_path


def edit(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


@pytest.mark.parametrize("name", ["dhg", "gcgcn"])
def test_a_checkpoint_holds_all_that_prediction_needs(name, tmp_path):
    vectors = tmp_path / "vectors.txt"
    vectors.write_text("zolane 0.1 0.2 0.3\nrash 0.3 -0.7 0.9\n")
    made = model(
        name, vectors=str(vectors), members=2, context_head=True, without=("lstm" if name == "dhg" else "gate",)
    )
    saved = Checkpoint(made, 0.3, ["causes"], 7, True, "cdr", {"dev": ["dev.json"]}, {"ab", "cd"}, {1, 2})
    checkpoint.save(saved, tmp_path)
    vectors.unlink()
    state = torch.get_rng_state()
    loaded = checkpoint.load(tmp_path)
    assert torch.equal(torch.get_rng_state(), state)
    assert replace(loaded, model=made) == saved
    assert (loaded.model.recipe, loaded.model.schema) == (made.recipe, made.schema)
    assert torch.equal(logits(loaded.model, [TANGLED]), logits(made, [TANGLED]))


def test_saving_again_leaves_one_file_of_weights(folder):
    checkpoint.save(Checkpoint(model("gcgcn")), folder)
    assert sorted(path.suffix for path in folder.iterdir()) == [".json", ".json", ".safetensors"]
    assert checkpoint.load(folder).model.recipe.model == "gcgcn"


def test_a_copy_with_other_line_ends_and_a_byte_order_mark_loads(folder):
    for path in folder.glob("*.json"):
        path.write_text(path.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    assert torch.equal(logits(checkpoint.load(folder).model, [TANGLED]), logits(model("dhg"), [TANGLED]))


@pytest.mark.parametrize("pattern", ["config.json", "tokenizer.json", "weights-*"])
@pytest.mark.parametrize("damage", ["missing", "empty", "cut", "last byte"])
def test_a_damaged_file_gives_one_line(folder, pattern, damage):
    [path] = folder.glob(pattern)
    data = path.read_bytes()
    path.unlink()
    if damage != "missing":
        path.write_bytes({"empty": b"", "cut": data[:200], "last byte": data[:-1] + bytes([data[-1] ^ 64])}[damage])
    with pytest.raises(InputError, match=r"\A[^\n]*(is damaged|has no config.json)[^\n]*\Z"):
        checkpoint.load(folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 3}, "format 3, .* upgrade docgraph"),
        ({"recipe": {"model": "gcgcn", "without": []}}, "is damaged"),
        ({"schema": None}, "is damaged"),
        ({"schema": asdict(SCHEMA) | {"pairs": [["Drug", "Gene"]]}}, "is damaged .*pairs"),
        ({"schema": asdict(SCHEMA) | {"pairs": []}}, "is damaged .*pairs"),
        ({"schema": asdict(SCHEMA) | {"longest": "900"}}, "is damaged .*longest"),
        ({"schema": asdict(SCHEMA) | {"relations": ["causes", 7]}}, "is damaged .*strings"),
        ({"schema": asdict(SCHEMA) | {"relations": ["causes", "Causes"]}}, "is damaged .*twice"),
        ({"schema": asdict(SCHEMA) | {"relations": ["causes"]}}, "is damaged"),
        *(({"threshold": value}, "threshold .* from 0 to 1") for value in ("0.4", 50, -1, float("nan"), True, None)),
    ],
)
def test_a_config_that_does_not_fit_gives_one_line(folder, changes, message):
    edit(folder, **changes)
    with pytest.raises(InputError, match=rf"\A[^\n]*{message}[^\n]*\Z"):
        checkpoint.load(folder)


def test_another_librarys_model_is_told_apart(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(InputError, match="no docgraph checkpoint"):
        checkpoint.load(tmp_path)


def test_a_run_of_several_seeds_points_to_one(folder, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    shutil.copytree(folder, run / "seed-3")
    with pytest.raises(InputError, match=r"choose a seed, such as .*seed-3"):
        checkpoint.load(run)


@pytest.mark.parametrize("name", ["dhg", "gcgcn"])
def test_a_checkpoint_of_format_1_still_gives_its_scores(name):
    folder = DATA / f"format-1-{name}"
    [document] = docgraph.read(DATA / "format-1.jsonl")
    found = {
        f"{p.head.id} {p.tail.id}": p.score for p in docgraph.load(folder, precision="float32").predict(document, 0.0)
    }
    assert found == pytest.approx(json.loads((folder / "scores.json").read_text()), abs=1e-5)
