"""The epochs of one run, written so that it may be killed at any moment."""

import json
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, distributed
from torch.utils.data import DataLoader, Dataset

from docgraph.atomic import write
from docgraph.devices import Parcel
from docgraph.document import Document
from docgraph.errors import InputError
from docgraph.models import Recipe
from docgraph.progress import progress, say
from docgraph.training.step import Example, Task, Trainer, together

POOL = 32  # batches whose documents are sorted by length together
STATE = "state.safetensors"
Line = dict[str, Any]  # of log.jsonl


def fit(
    task: Task,
    recipe: Recipe,
    train: Sequence[Document],
    folder: Path,
    *,
    seed: int,
    epochs: int,
    ordered: bool = False,
    on_epoch: Callable[[Line], object] | None = None,
) -> None:
    """Train, or go on training, up to `epochs` of the recipe's, and leave the best in `folder`.

    With `ordered`, `train` is not shuffled.
    """
    folder.mkdir(parents=True, exist_ok=True)
    history, state = _read_state(folder / STATE)
    trainer = Trainer(task, recipe, recipe.epochs * math.ceil(len(train) / recipe.batch_size), state)
    device = trainer.weights[0].device
    together()

    for epoch in range(len(history) + 1, epochs + 1):
        began = time.perf_counter()
        # Each epoch and step seeds itself, so a resumed run draws what an unbroken one would.
        size, order = recipe.batch_size, np.random.default_rng([seed, epoch])
        batches = chunks(train, size) if ordered else shuffled_batches(train, size, order)
        torch.manual_seed(int(order.integers(2**62)) + trainer.rank)
        steps = Steps(trainer.examples, batches, (seed, epoch, trainer.rank + 1)).on(device)
        total = torch.zeros((), device=device)
        for examples in steps if trainer.rank else progress(steps, f"epoch {epoch}/{epochs}", "steps", len(batches)):
            total += trainer.step(examples)
        if trainer.world > 1:
            distributed.all_reduce(total)
        line: Line = {"epoch": epoch, "loss": total.item() / trainer.world / len(batches)}
        if not math.isfinite(line["loss"]):
            rates = "lr=... muon_lr=..." if recipe.muon_lr else "lr=..."
            raise InputError(f"training diverged in epoch {epoch}: lower the learning rate with --set {rates}")
        if trainer.rank:
            continue

        line |= task.score(trainer.averaged)
        line["seconds"] = round(time.perf_counter() - began, 1)
        best = all(line["dev_f1"] > other["dev_f1"] for other in history) if "dev_f1" in line else epoch == epochs
        history.append(line)
        write(folder / "log.jsonl", "".join(json.dumps(line) + "\n" for line in history))
        if best:  # after the log, since a refit counts as finished once it has a checkpoint
            task.save(trainer.averaged, line, folder)
        # Last: a kill before this repeats the epoch, and rewrites the same files.
        write(folder / STATE, safetensors.torch.save(trainer.state(), {"history": json.dumps(history)}))
        scored = f"  dev F1 {line['dev_f1']:.2f}{' (best)' * best}" if "dev_f1" in line else ""
        say(f"epoch {epoch}/{epochs}  loss {line['loss']:.3f}  {line['seconds']} s{scored}")
        if on_epoch:
            on_epoch(dict(line))
    together()


@dataclass
class Steps(Dataset):
    """The examples of each step of an epoch."""

    examples: Callable[[Sequence[Document], np.random.Generator], list[Example]]
    batches: list[list[Document]]
    seed: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, step: int) -> list[Example]:
        return self.examples(self.batches[step], np.random.default_rng([*self.seed, step]))

    def on(self, device: torch.device) -> Iterator[list[Example]]:
        """For a GPU, other processes build them ahead. A CPU's cores are better spent on the step."""
        if device.type == "cpu":
            return map(self.__getitem__, range(len(self)))
        workers: dict[str, Any] = {"num_workers": 2, "multiprocessing_context": "fork"} if hasattr(os, "fork") else {}
        loader = DataLoader(self, None, collate_fn=Parcel.pack, pin_memory=device.type == "cuda", **workers)
        return (parcel.open(device) for parcel in loader)


def shuffled_batches(documents: Sequence[Document], size: int, rng: np.random.Generator) -> list[list[Document]]:
    """Batches in random order, each of documents of like length."""
    shuffled = [documents[number] for number in rng.permutation(len(documents))]
    pools = (sorted(pool, key=lambda document: len(document.tokens)) for pool in chunks(shuffled, POOL * size))
    batches = [batch for pool in pools for batch in chunks(pool, size)]
    return [batches[number] for number in rng.permutation(len(batches))]


def chunks(documents: Sequence[Document], size: int) -> list[list[Document]]:
    return [list(documents[start : start + size]) for start in range(0, len(documents), size)]


def _read_state(path: Path) -> tuple[list[Line], dict[str, Tensor]]:
    if not path.exists():
        return [], {}
    try:
        with safetensors.safe_open(path, "pt") as file:
            return json.loads(file.metadata()["history"]), safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged: restore it, or delete it to train from the first epoch") from error
