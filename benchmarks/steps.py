"""Whole training steps: building the graphs, both passes, clipping, the optimiser and the moving average."""

import multiprocessing
import re
import statistics
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from docgraph.graphs.gcgcn import GCGCNGraph
from docgraph.models.classifier import PairClassifier
from torch import Tensor

from benchmarks import measure
from benchmarks.measure import OURS, Call, Comparison, Figures, Result, leaf
from benchmarks.workloads import Workload, count_tokens, lengthened
from docgraph.document import Document
from docgraph.models.batch import Layout
from docgraph.models.gcgcn import HEADS
from docgraph.ops import backend, edge_dot, edge_softmax
from docgraph.training.step import Trainer

PRODUCTS = re.compile(r"aten::(mm|addmm_?|bmm|baddbmm_?|mkldnn_rnn_layer(_backward)?)")


def stepping(trainer: Trainer, documents: list[Document], name: str = "native") -> Call:
    rng = np.random.default_rng(0)

    def call() -> Tensor:
        with backend(name):
            loss = trainer.step(documents, rng)
        trainer.optimiser.zero_grad()  # or freeing these would lower the next call's peak
        return loss

    return call


def _loss_and_gradient(trainer: Trainer, documents: list[Document], name: str) -> list[Tensor]:
    torch.manual_seed(0)
    with backend(name):
        loss = trainer.backward(trainer.examples(documents, np.random.default_rng(0)))
    return [loss, torch.cat([weight.grad.flatten() for weight in trainer.weights if weight.grad is not None])]


def over_products(call: Call) -> float:
    """A call's time over that inside matrix products and the LSTM in the next call, which the profiler slows."""
    whole, inside, end = measure.seconds(call, torch.device("cpu")), 0, 0
    for event in measure.events(call):
        if PRODUCTS.fullmatch(event.name()) and event.start_ns() >= end:  # not within another
            inside, end = inside + event.duration_ns(), event.end_ns()
    return whole * 1e9 / inside


def synchronisations(call: Call) -> list[str]:
    """Where one call makes the host wait for the GPU."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            call()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return [f"{found.filename}:{found.lineno}" for found in caught if "called a synchronizing" in str(found.message)]


def step(workload: Workload, size: int, device: torch.device, large: bool) -> Comparison:
    trainer, documents = workload.trainer(device), workload.batch(size)
    backends, on_cpu = {OURS: "native", "reference": "reference"}, device.type == "cpu"
    checks = {key: partial(_loss_and_gradient, trainer, documents[:32], name) for key, name in backends.items()}
    measure.check(checks, 1e-3 if on_cpu else 1e-2)  # cuDNN's LSTM rounds to TF32
    trainer.optimiser.zero_grad()
    contenders = {key: stepping(trainer, documents, name) for key, name in backends.items()}

    def judge(figures: dict[str, Figures]) -> Iterator[Result]:
        yield measure.against_fastest("speed over the reference", figures, ["reference"], 1.2 if on_cpu else None)
        if on_cpu:
            ratios = [over_products(contenders[OURS]) for _ in range(min(9, 1 + int(1 / figures[OURS].seconds)))]
            yield Result("time over its products' and LSTM's", statistics.median(ratios), 1.35, at_most=True)
        else:
            places = synchronisations(contenders[OURS])
            yield Result("host synchronisations", len(places), 0, True, ", ".join(sorted(set(places))))

    return Comparison(contenders, judge)


def _resident(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def _growth(workload: Workload, threads: int) -> int:
    torch.set_num_threads(threads)
    idle = _resident("VmRSS")
    call = stepping(workload.trainer(torch.device("cpu")), workload.documents)
    for _ in range(3):
        call()
    return _resident("VmHWM") - idle


def memory(workload: Workload, size: int, device: torch.device, large: bool) -> Comparison:
    """On the batch of the longest documents, in a new process, since this one holds memory that it has freed."""
    longest = Workload(workload.recipe, workload.batches(size)[-1], workload.source)
    longest.schema = workload.schema

    def judge(figures: dict[str, Figures]) -> Iterator[Result]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            growth = pool.submit(_growth, longest, torch.get_num_threads()).result()
        yield Result("GB above the idle process", growth / 1e9, 1, at_most=True)

    return Comparison({}, judge)


def _scaling(calls: list[Call], units: list[int], unit: str, goal: float | None) -> Comparison:
    def judge(figures: dict[str, Figures]) -> Iterator[Result]:
        small, big, growth = figures["once"], figures["ten times"], units[1] / units[0]
        yield Result(f"time per {unit}", big.seconds / small.seconds / growth, goal, at_most=True)
        yield Result(f"memory per {unit}", big.peak / small.peak / growth, goal, at_most=True)

    return Comparison({"once": calls[0], "ten times": calls[1]}, judge)


def scaling(grow: str, workload: Workload, size: int, device: torch.device, large: bool) -> Comparison:
    """`grow` is "documents", "text" (which mentions the same entities again) or "entities" (and their text)."""
    trainer, small = workload.trainer(device), workload.batch(size)
    big = small * 10 if grow == "documents" else [lengthened(one, 10, grow == "entities") for one in small]
    calls = [stepping(trainer, small), stepping(trainer, big)]
    # Ten times the entities make a hundred times the pairs: `pair_scaling` judges that part.
    return _scaling(calls, [count_tokens(small), count_tokens(big)], "token", None if grow == "entities" else 1.3)


def pair_scaling(workload: Workload, size: int, device: torch.device, large: bool) -> Comparison:
    """The classifier, and GCGCN's eq. 9, on documents with ten times the entities."""
    model, small = workload.trainer(device).model, workload.batch(size)
    classifier = next(module for module in model.modules() if isinstance(module, PairClassifier))

    def pair_work(documents: list[Document]) -> Call:
        layout = Layout(documents, workload.schema)
        batch, count = model.batch(layout).to(device), len(layout.entities)
        entities = leaf(count, len(classifier.ee), device=device)
        keys = leaf(count, HEADS, workload.recipe.width // HEADS, device=device)

        def forward(*_: Tensor) -> list[Tensor]:
            outputs = [classifier(entities, batch.pairs)]
            if isinstance(batch.graph, GCGCNGraph):
                outputs.append(edge_softmax(edge_dot(keys, keys, batch.graph.complete), batch.graph.complete))
            return outputs

        inputs = [entities, *classifier.parameters(), *[keys] * isinstance(batch.graph, GCGCNGraph)]
        return measure.with_gradients({OURS: forward}, inputs)[OURS]

    batches = [small, [lengthened(one, 10, new_entities=True) for one in small]]
    pairs = [sum(map(workload.schema.candidates, documents)) for documents in batches]
    return _scaling(list(map(pair_work, batches)), pairs, "pair", 1.3)
