"""The epochs of one run, written so that it may be killed at any moment."""

import json
import math
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import distributed
from tqdm import tqdm

from docgraph.atomic import replacing, write_text
from docgraph.document import Document
from docgraph.errors import InputError
from docgraph.extractor import predict
from docgraph.training import checkpoint as checkpoints
from docgraph.training.checkpoint import Checkpoint
from docgraph.training.examples import chunks, shuffled_batches
from docgraph.training.scores import Scorer
from docgraph.training.trainer import Trainer, processes

FLOOR = 0.01  # the lowest threshold that is considered


def fit(
    start: Checkpoint,
    train: Sequence[Document],
    dev: Sequence[Document],
    scorer: Scorer,
    folder: Path,
    *,
    seed: int,
    epochs: int,
    ordered: bool = False,
) -> None:
    """Train, or go on training, and leave in `folder` the epoch and threshold that do best on `dev`.

    Without `dev` it is the last epoch, with the threshold of `start`. With `ordered`, `train` is not shuffled.
    """
    model, (rank, world) = start.model, processes()
    trainer = Trainer(model, scorer, train)
    state = folder / "state.safetensors"
    history: list[dict[str, Any]] = []
    if state.exists():
        try:
            with safe_open(state, "pt") as file:
                history = json.loads(file.metadata()["history"])
                trainer.restore({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
        except SafetensorError as error:
            raise InputError(f"{state} is damaged: restore it, or delete it to train from the first epoch") from error
    if world > 1:
        distributed.barrier()

    for epoch in range(len(history) + 1, epochs + 1):
        began = time.perf_counter()
        # Each epoch seeds itself, so a resumed run draws what an unbroken one would.
        size, order = model.recipe.batch_size, np.random.default_rng([seed, epoch])
        batches = chunks(train, size) if ordered else shuffled_batches(train, size, order)
        noise = np.random.default_rng([seed, epoch, rank + 1])
        torch.manual_seed(int(noise.integers(2**62)))
        total = torch.zeros((), device=model.device)
        for batch in tqdm(batches, f"epoch {epoch}/{epochs}", leave=False, unit="step", disable=rank > 0 or None):
            total += trainer.step(batch, noise)
        if world > 1:
            distributed.all_reduce(total)
        record = {"epoch": epoch, "loss": total.item() / world / len(batches)}
        if not math.isfinite(record["loss"]):
            raise InputError(f"training diverged in epoch {epoch}: lower the learning rate with --set lr=...")
        if rank > 0:
            continue

        with trainer.averaged(), trainer.precision():
            threshold, best = start.threshold, epoch == epochs
            if dev:
                threshold, f1 = scorer.best_threshold(dev, predict(model, dev, FLOOR))
                best = f1 > max((earlier["dev_f1"] for earlier in history), default=-1)
                record |= {"dev_f1": f1, "threshold": threshold}
            history.append(record | {"seconds": round(time.perf_counter() - began, 1)})
            write_text(folder / "log.jsonl", "".join(json.dumps(line) + "\n" for line in history))
            if best:  # after the log, since a refit counts as finished once it has a checkpoint
                checkpoints.save(replace(start, threshold=threshold, epoch=epoch), folder)
        with replacing(state) as temporary:  # last: a kill before this repeats the epoch, and rewrites the same files
            try:
                save_file(trainer.state(), temporary, {"history": json.dumps(history)})
            except SafetensorError as error:  # how it reports a full disk
                raise OSError(f"cannot write {state} ({error}): make room, and continue with --resume") from error
        scored = f"  dev F1 {f1:.2f} at threshold {threshold:.3f}{' (best)' * best}" if dev else ""
        print(f"epoch {epoch}/{epochs}  loss {record['loss']:.3f}  {history[-1]['seconds']} s{scored}", file=sys.stderr)

    if world > 1:
        distributed.barrier()
