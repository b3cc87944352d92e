"""A whole run: its folder, the choice of epoch and threshold on dev, and the refit on train + dev."""

import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import distributed

from docgraph.atomic import write_text
from docgraph.document import Document
from docgraph.errors import InputError
from docgraph.extractor import predict
from docgraph.models.model import Model
from docgraph.recipes import Recipe
from docgraph.schema import Schema
from docgraph.training import checkpoint as checkpoints
from docgraph.training.checkpoint import Checkpoint, fingerprint
from docgraph.training.loop import fit
from docgraph.training.scores import Scorer
from docgraph.training.trainer import processes


@dataclass(frozen=True)
class Experiment:
    """All that the runs of one command have in common. Its documents are parsed."""

    recipe: Recipe
    schema: Schema
    train: Sequence[Document]
    dev: Sequence[Document]
    scorer: Scorer
    device: torch.device
    corpus: str | None = None
    files: dict[str, list[str]] = field(default_factory=dict)
    init: Checkpoint | None = None
    refit: bool = False
    ordered: bool = False  # `train` is a curriculum

    def run(self, seed: int, folder: Path) -> dict[str, Any]:
        """Train one seed into `folder`, or finish doing so. Returns the held-out dev scores."""
        selection = folder / "selection" if self.refit else folder
        if not (selection / "dev.json").exists():
            self._fit(self._start(seed), self.train, self.dev, selection, seed, self.recipe.epochs)
            if processes()[0] == 0:
                chosen = checkpoints.load(selection)
                found = predict(chosen.model.to(self.device), self.dev, chosen.threshold)
                write_text(selection / "dev.json", json.dumps(self.scorer.score(self.dev, found), indent=1) + "\n")
            _together()
        _remove_state(selection)
        if self.refit and not (folder / "config.json").exists():  # a refit saves its last epoch alone
            chosen, start = checkpoints.load(selection), self._start(seed)
            refitted = sorted({*start.refitted, *map(fingerprint, self.dev)})
            start = replace(start, threshold=chosen.threshold, refitted=refitted)
            self._fit(start, [*self.train, *self.dev], [], folder, seed, chosen.epoch)
        _remove_state(folder)
        return _read(selection / "dev.json")

    @contextmanager
    def claim(self, folder: Path, seeds: Sequence[int]) -> Iterator[None]:
        """Record in `folder` what is being run, and refuse to continue there what began as something else."""
        run = asdict(self.recipe) | {
            "seeds": seeds,
            "refit": self.refit,
            "undirected": self.schema.undirected,
            "curriculum": self.ordered,
            "processes": processes()[1],
            "training data": _digest(self.train),
            "dev data": _digest(self.dev),
            "init": self.init and [self.init.epoch, self.init.threshold],
        }
        text, path = json.dumps(run, indent=1) + "\n", folder / "run.json"
        if path.exists():
            before = _read(path)
            changed = [name for name, value in json.loads(text).items() if before.get(name) != value]
            if changed:
                raise InputError(f"{folder} began with other {', '.join(changed)}: repeat its command, or change --out")
        _together()
        if processes()[0] == 0:
            folder.mkdir(parents=True, exist_ok=True)
            write_text(path, text)
        try:
            yield
        except InputError:
            if [file for file in folder.rglob("*") if file.is_file()] == [path]:
                path.unlink(missing_ok=True)  # nothing was learnt, so the corrected command may use the folder
            raise

    def _start(self, seed: int) -> Checkpoint:
        torch.manual_seed(seed)
        if self.init is None:
            model = Model.create(self.recipe, self.schema, self.train)
        else:
            model = self.init.model.continued(self.recipe, self.schema)
        refitted = self.init.refitted if self.init else []
        return Checkpoint(model.to(self.device), corpus=self.corpus, files=self.files, refitted=refitted)

    def _fit(
        self,
        start: Checkpoint,
        train: Sequence[Document],
        dev: Sequence[Document],
        folder: Path,
        seed: int,
        epochs: int,
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        train = [self.schema.restrict(document) for document in train if self.schema.candidates(document)]
        fit(start, train, dev, self.scorer, folder, seed=seed, epochs=epochs, ordered=self.ordered)


def _together() -> None:
    if processes()[1] > 1:
        distributed.barrier()


def _remove_state(folder: Path) -> None:
    """A finished run needs neither the optimiser's state nor what a kill left half written."""
    if processes()[0] == 0:  # any other process might remove a file that the first is writing
        for path in [folder / "state.safetensors", *folder.glob(".*.partial")]:
            path.unlink(missing_ok=True)


def _read(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is damaged: restore it, or start again with another --out") from error


def _digest(documents: Sequence[Document]) -> int:
    digest = 0
    for document in documents:
        digest = zlib.crc32(ascii((document.tokens, document.entities, document.relations)).encode(), digest)
    return digest
