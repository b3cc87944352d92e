"""A whole experiment: for each seed, the choice of epoch and threshold on dev, and the refit on train + dev."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from docgraph.atomic import write
from docgraph.document import Document
from docgraph.training import checkpoint
from docgraph.training.checkpoint import Checkpoint
from docgraph.training.checks import fingerprint
from docgraph.training.folder import extensible, read_json, tidy
from docgraph.training.loop import Line, chunks, fit
from docgraph.training.predict import predict
from docgraph.training.scores import Scorer
from docgraph.training.step import processes, together
from docgraph.training.task import Relabel, RelationTask


@dataclass(frozen=True)
class Experiment:
    """All that the runs of one command have in common. Its documents are parsed."""

    start: Callable[[], Checkpoint]  # a new model, on its device
    train: Sequence[Document]
    dev: Sequence[Document]
    scorer: Scorer
    refit: bool = False
    ordered: bool = False  # `train` is a curriculum
    own: Sequence[type] = ()  # the user's classes
    relabel: Relabel | None = None
    on_epoch: Callable[[Line], object] | None = None

    def run(self, seed: int, folder: Path) -> None:
        """Train one seed into `folder`, or finish doing so."""
        selection = folder / "selection" if self.refit else folder
        if not (selection / "dev.json").exists():
            device = self._fit(seed, selection, self.train, self.dev)
            if processes()[0] == 0:
                saved = checkpoint.load(selection, self.own)
                saved.model.to(device).precision = saved.model.recipe.precision
                scores = self.scorer.score(self.dev, predict(saved.model, self.dev, saved.threshold))
                write(selection / "dev.json", json.dumps(scores, indent=1) + "\n")
            together()
        chosen = checkpoint.load(selection, self.own)
        tidy(selection, keep_state=extensible(chosen.model.recipe))
        if self.refit:  # it saves its last epoch alone; more epochs may have changed which that is
            if not (folder / "config.json").exists() or read_json(folder / "config.json")["epoch"] != chosen.epoch:
                self._fit(seed, folder, [*self.train, *self.dev], [], chosen)
            tidy(folder, keep_state=False)

    def _fit(
        self,
        seed: int,
        folder: Path,
        train: Sequence[Document],
        dev: Sequence[Document],
        chosen: Checkpoint | None = None,
    ) -> torch.device:
        torch.manual_seed(seed)
        start = self.start()
        start = replace(start, seen=start.seen | set(map(fingerprint, train)))
        if chosen:
            start = replace(start, threshold=chosen.threshold, refit=True)
        recipe, schema = start.model.recipe, start.model.schema
        train = [schema.restrict(document) for document in train if schema.candidates(document)]
        task, epochs = (
            RelationTask(start, train, dev, self.scorer, self.relabel),
            chosen.epoch if chosen else recipe.epochs,
        )
        fit(task, recipe, train, folder, seed=seed, epochs=epochs, ordered=self.ordered, on_epoch=self.on_epoch)
        return start.model.device


def noisiest_first(teacher: Checkpoint, documents: Sequence[Document]) -> list[int]:
    """The documents' order by a trained model's F1 on their labels (GCGCN section 5.6)."""
    scorer = Scorer(teacher.model.schema.undirected)
    f1 = [
        scorer.f1(document, found)
        for part in chunks(documents, 512)
        for document, found in zip(part, predict(teacher.model, part, teacher.threshold), strict=True)
    ]
    return sorted(range(len(f1)), key=f1.__getitem__)
