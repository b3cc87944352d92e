"""Whole training steps in float32: both passes, clipping, the optimiser and the moving average, on prebuilt batches."""

import copy
import warnings
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import measure
from benchmarks.batches import CORPORA
from benchmarks.measure import OURS, Call, Table
from benchmarks.plain import Plain
from benchmarks.workloads import Workload, count_tokens, lengthened
from docgraph.devices import tensor_cores, to_device
from docgraph.document import Document
from docgraph.models.recipe import TAG_WIDTH
from docgraph.ops import dense
from docgraph.training.step import Example, Trainer

PLAIN = "plain PyTorch and PyG"


def tables(args: Namespace) -> Iterator[Table]:
    if models := [model for model in CORPORA if measure.wanted(args, f"{model} training step")]:
        header = ["model and batch", "step", f"speed over {PLAIN}", "share of the peak"]
        yield Table("A training step", header + ["host waits"] * (args.device.type == "cuda"), rows(models, args))


def rows(models: list[str], args: Namespace) -> Iterator[list[Any]]:
    for model in models:
        workload = Workload.load(model, CORPORA[model], args.parser)
        usual = workload.batch(workload.recipe.batch_size)
        batches = {
            f"{len(usual)} documents": usual,
            "32 documents": workload.batch(32),
            "1 document, ten times as long": [lengthened(usual[0], 10)],
        }
        for size, documents in batches.items():
            name, calls = f"{model.upper()}, {size}", contenders(workload, documents, args.device)
            product, most = largest_product(args.device)
            times = measure.race(name, calls | {"product": product}, args, budget=3)
            peak = most / times.pop("product")
            share = arithmetic(calls[OURS], workload, documents, args.device) / times[OURS] / peak
            row = [
                name,
                f"{times[OURS] * 1e3:.0f} ms",
                measure.speedup(times),
                f"{share:.0%} of {peak / 1e9:.0f} GFLOPS",
            ]
            yield row + ([", ".join(waits(calls[OURS])) or "none"] if args.device.type == "cuda" else [])


def contenders(workload: Workload, documents: list[Document], device: torch.device) -> dict[str, Call]:
    """A step of each, once their losses and gradients without dropout are known to agree."""
    workload = copy.copy(workload)
    workload.recipe = replace(workload.recipe, masking=0.0, precision="float32")
    ours = workload.trainer(device)
    task: Any = Plain(copy.deepcopy(ours.model))
    trainers = {OURS: ours, PLAIN: Trainer(task, ours.recipe, 10**6)}
    examples = {key: to_device(t.examples(documents, np.random.default_rng(0)), device) for key, t in trainers.items()}
    measure.check({key: partial(_loss_and_gradient, trainers[key], examples[key]) for key in trainers})
    calls: dict[str, Call] = {key: partial(trainers[key].step, examples[key]) for key in trainers}
    for call in calls.values():
        call()
    return calls


def _loss_and_gradient(trainer: Trainer, examples: list[Example]) -> list[Tensor]:
    dropouts = [module for module in trainer.model.modules() if isinstance(module, torch.nn.Dropout)]
    for module in dropouts:
        module.eval()
    with tensor_cores("float32", trainer.weights[0].device):
        loss = trainer.backward(examples)
    trainer.model.train()
    return [loss, torch.cat([weight.grad.flatten() for weight in trainer.weights if weight.grad is not None])]


def largest_product(device: torch.device) -> tuple[Call, int]:
    """The measured peak: a square product by the fastest route, and its floating-point operations."""
    size = 1024 if device.type == "cpu" else 8192
    square = torch.randn(size, size, device=device)
    return lambda: dense.linear(square, square), 2 * size**3


def arithmetic(step: Call, workload: Workload, documents: list[Document], device: torch.device) -> int:
    """The floating-point operations of a step's matrix products and its LSTM. The graph kernels' are not counted."""
    counter = FlopCounterMode(display=False)
    with patch.object(dense, "ONEDNN", False), counter:  # torch can count only its usual products
        step()
    d = workload.recipe.width
    inputs = workload.recipe.vector_width + 2 * TAG_WIDTH
    hidden = 2 * d if device.type == "cpu" else 3 * (d + inputs)  # what our kernel, or cuDNN, does unseen
    return counter.get_total_flops() + 2 * count_tokens(documents) * 8 * d * hidden


def waits(step: Call) -> list[str]:
    """Where a step makes the host wait for the GPU."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sorted({f"{w.filename}:{w.lineno}" for w in caught if "called a synchronizing" in str(w.message)})
