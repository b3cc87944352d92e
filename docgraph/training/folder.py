"""A run's folder: what began there, and how it may go on."""

import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from docgraph.atomic import write
from docgraph.document import Document
from docgraph.errors import InputError
from docgraph.models import Recipe
from docgraph.progress import say
from docgraph.training.loop import STATE
from docgraph.training.step import processes, together


def check_free(out: Path, resume: bool) -> None:
    if out.is_file():
        raise InputError(f"{out} is a file: --out takes a folder")
    began = (out / "run.json").exists()
    if any(path.is_file() and path.suffix != ".partial" for path in out.rglob("*")) and not (resume and began):
        raise InputError(f"{out} is not empty: {'pass --resume to continue its run, or ' * began}choose another --out")


@contextmanager
def claim(out: Path, recipe: Recipe, seeds: Sequence[int], **facts: Any) -> Iterator[dict[int, Path]]:
    """Record in `out` what is being run, and yield each seed's folder. Only seeds and epochs may be added."""
    path = out / "run.json"
    run = json.loads(json.dumps(asdict(recipe) | facts | {"processes": processes()[1], "seeds": list(seeds)}))
    before = read_json(path) if path.exists() else run
    if "precision" not in before:
        raise InputError(f"{out} began under docgraph 0.1: finish it there, or pass it as --init with another --out")
    if changed := [name for name in run if name not in ("seeds", "epochs") and before.get(name) != run[name]]:
        raise InputError(f"{out} began with other {', '.join(changed)}: repeat its command, or change --out")
    if len(before["seeds"]) == 1 and before["seeds"][0] not in seeds:
        raise InputError(f"{out} began with seed {before['seeds'][0]}: list it in --seed too, or change --out")
    if run["epochs"] < before["epochs"] or (run["epochs"] > before["epochs"] and not extensible(recipe)):
        raise InputError(
            f"{out} began with {before['epochs']} epochs, and only a run without warmup and decay can have more: "
            "repeat its command, or change --out"
        )
    done = [scores.parent for scores in out.rglob("dev.json")] if run["epochs"] > before["epochs"] else []
    if gone := [folder / STATE for folder in done if not (folder / STATE).exists()]:
        raise InputError(f"{gone[0]} is gone, and more epochs need it: pass the run as --init, with another --out")
    run["seeds"] = list(dict.fromkeys([*before["seeds"], *seeds]))
    folders = {seed: out / f"seed-{seed}" if len(run["seeds"]) > 1 else out for seed in run["seeds"]}

    together()
    if processes()[0] == 0:
        out.mkdir(parents=True, exist_ok=True)
        for folder in done:
            (folder / "dev.json").unlink()
        if len(before["seeds"]) == 1 < len(folders):  # the first seed moves in beside the new ones
            first = folders[before["seeds"][0]]
            first.mkdir(exist_ok=True)
            for file in sorted(set(out.iterdir()) - {path, first}):
                file.rename(first / file.name)
        write(path, json.dumps(run, indent=1) + "\n")
    together()
    try:
        yield folders
    except InputError:
        if [file for file in out.rglob("*") if file.is_file()] == [path]:
            path.unlink(missing_ok=True)  # nothing was learnt, so the corrected command may use the folder
        raise


def extensible(recipe: Recipe) -> bool:
    """Whether the learning rate is the same however many epochs there are."""
    return not (recipe.warmup or recipe.decay)


def tidy(folder: Path, keep_state: bool) -> None:
    """Remove from a finished run what a kill left half written, and the optimiser's state."""
    if processes()[0] == 0:  # any other process might remove a file that the first is writing
        for path in [*folder.glob(".*.partial"), *[folder / STATE] * (not keep_state)]:
            path.unlink(missing_ok=True)


def seeds_of(out: Path) -> list[Path]:
    """The folders of a run of several seeds, or the run's own. A half-trained seed would spoil their mean."""
    found = [] if (out / "config.json").exists() else [path for path in out.glob("seed-*") if path.is_dir()]
    found.sort(key=lambda path: (len(path.name), path.name))
    unfinished = [
        path
        for path in found
        if (out / "run.json").exists() or (path / "run.json").exists()  # a shared copy has no records
        if not ((selection_of(path) / "dev.json").exists() and (path / "config.json").exists())
    ]
    if found and unfinished == found:
        raise InputError(f"{out}: no seed has finished; continue with --resume, or choose one, such as {found[0]}")
    if unfinished:
        say(f"{out}: left out {', '.join(path.name for path in unfinished)}, whose training has not finished")
    return [path for path in found if path not in unfinished] or [out]


def selection_of(folder: Path) -> Path:
    """Where the model that never learnt from dev is."""
    return folder / "selection" if (folder / "selection").is_dir() else folder


def median(folders: Sequence[Path]) -> Path:
    """The run with the median dev F1, which is the one that DHG's paper reports."""
    scores = {folder: read_json(selection_of(folder) / "dev.json") for folder in folders}
    ranked = sorted(scores, key=lambda folder: scores[folder].get("filtered", scores[folder])["f1"])
    return ranked[(len(ranked) - 1) // 2]


def read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is damaged: restore it, or start again with another --out") from error


def digest(documents: Sequence[Document]) -> int:
    total = 0
    for document in documents:
        entities = [
            (entity.id, entity.type, [(m.start, m.end) for m in entity.mentions]) for entity in document.entities
        ]
        total = zlib.crc32(ascii((document.tokens, entities, document.relations)).encode(), total)
    return total
