"""The operators and the WR-GCN layer on batches of the papers' corpora."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch

from benchmarks import aggregation, convolution, measure
from benchmarks.measure import Call, Table
from benchmarks.workloads import Workload

CORPORA = {"dhg": "cdr", "gcgcn": "docred"}
Build = Callable[[Workload, int, torch.device], dict[str, Call]]
# name: (model, contenders, the documents in a batch that is far larger than a CPU's cache)
COMPARISONS: dict[str, tuple[str, Build, int]] = {
    "aggregation": ("dhg", aggregation.both_passes, 256),
    "gated update": ("dhg", aggregation.gate, 256),
    "WR-GCN layer": ("dhg", aggregation.layer, 96),
    "convolution, sparse graph": ("gcgcn", partial(convolution.both_passes, False), 512),
    "convolution, complete graph": ("gcgcn", partial(convolution.both_passes, True), 512),
}


def tables(args: Namespace) -> Iterator[Table]:
    load = cache(lambda model: Workload.load(model, CORPORA[model], args.parser))

    def row(name: str, model: str, build: Build, large: int) -> list[Any]:
        workload, ratios, fastest = load(model), [], []
        sizes = [workload.recipe.batch_size, 32, large * (8 if args.device.type == "cuda" else 1)]
        for size in reversed(sizes):  # torch.compile tunes for the first
            times = measure.race(f"{name}, {size} documents", build(workload, size, args.device), args)
            ratios.append(measure.speedup(times))
            fastest.append(min(times.keys() - {measure.OURS}, key=times.__getitem__))
        return [name, *reversed(ratios), "; ".join(dict.fromkeys(reversed(fastest))), workload.source]

    header = ["both passes", "training batch", "32 documents", "large batch", "fastest peer", "data"]
    rows = (row(name, *rest) for name, rest in COMPARISONS.items() if measure.wanted(args, name))
    yield Table("On the corpora", header, rows)
