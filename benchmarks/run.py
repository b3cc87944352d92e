"""Measure the kernels beside the fastest alternatives, and judge each ratio by its goal. See docs/kernels.md."""

import json
import os
import sys
import time
import traceback
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # our kernels ask for huge pages, so let torch's have them too
os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler announces every start and stop
os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # and every freed block that it did not see allocated

import torch

from benchmarks import aggregation, convolution, measure, steps
from benchmarks.measure import OURS, Comparison, Result
from benchmarks.workloads import Workload
from docgraph.devices import choose_device
from docgraph.errors import InputError
from docgraph.models.model import PARTS
from docgraph.ops import native

CORPORA = {"dhg": "cdr", "gcgcn": "docred"}
# Documents in the batch that is far larger than the cache.
LARGE = {"cpu": {"dhg": 256, "gcgcn": 512, "network": 96}, "cuda": {"dhg": 2048, "gcgcn": 4096, "network": 256}}

Build = Callable[[Workload, int, torch.device, bool], Comparison]


def plan(device: torch.device) -> Iterator[tuple[str, str, Build, int, bool]]:
    """Each comparison's name, model, builder and number of documents, and whether that is the large batch."""
    training = {model: PARTS[model].recipes["default"].batch_size for model in CORPORA}
    large = LARGE[device.type]
    sized: list[tuple[str, str, Build]] = [
        ("aggregation, forward + backward", "dhg", aggregation.both_passes),
        ("aggregation, forward", "dhg", aggregation.forward_pass),
        ("gated update", "dhg", aggregation.gate),
        ("WR-GCN layer", "dhg", aggregation.layer),
        ("convolution, sparse graph", "gcgcn", partial(convolution.both_passes, False)),
        ("convolution, complete graph", "gcgcn", partial(convolution.both_passes, True)),
        *((f"{model} step", model, steps.step) for model in CORPORA),
    ]
    for name, model, build in sized:
        most = large["network" if build in (aggregation.layer, steps.step) else model]
        for size in dict.fromkeys([most, 32, training[model]]):  # largest first: torch.compile tunes for the first
            yield f"{name}, {size} documents", model, build, size, size == most
    if device.type == "cpu":
        yield "gcgcn memory, 32 documents", "gcgcn", steps.memory, 32, False
        for model, size in training.items():
            for grow in ("documents", "text", "entities"):
                yield f"{model} scaling, ten times the {grow}", model, partial(steps.scaling, grow), size, False
            yield f"{model} scaling, pair scoring on ten times the entities", model, steps.pair_scaling, size, False


def line(result: Result, width: int) -> str:
    goal = "" if result.goal is None else f"{'<=' if result.at_most else '>='} {result.goal:g}"
    verdict = "" if result.goal is None else "met" if result.met else "MISSED"
    return f"{result.name:{width}} {result.ratio:6.2f}  {goal:8}{verdict:7}{result.note}".rstrip()


def run(args: Namespace) -> int:
    device = choose_device(args.device)
    if device.type not in LARGE or (device.type if device.type == "cuda" else native.cpu_target) not in native.TARGETS:
        raise InputError(f"there are no kernels for {device}: run `python setup.py build_ext`")
    chosen = [row for row in plan(device) if any(part.lower() in row[0].lower() for part in args.only)]
    if not chosen:
        raise InputError("--only matches no comparison: try aggregation, gated, layer, convolution, step or scaling")
    torch.set_num_threads(args.threads)
    measure.keep_freed_memory()
    say = partial(print, file=sys.stderr if args.json else sys.stdout, flush=True)
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
    hardware = torch.cuda.get_device_name() if device.type == "cuda" else f"CPU ({native.cpu_target})"
    say(f"{hardware}, {args.threads} threads, torch {torch.__version__}, float32")
    workloads = {model: Workload.load(model, CORPORA[model], args.parser) for model in sorted({r[1] for r in chosen})}
    for model, workload in workloads.items():
        say(f"{model}: width {workload.recipe.width}, on {workload.source}")

    def compare(name: str, comparison: Comparison) -> Iterator[Result]:
        say(f"\n{name}")
        if args.check:
            return
        figures = measure.measure(comparison.contenders, device) if comparison.contenders else {}
        for contender, found in figures.items():
            say(f"  {contender:28}{found.seconds * 1e3:10.3f} ms ±{found.spread / 2:4.0%}{found.peak / 1e6:9.1f} MB")
        if args.profile and OURS in figures:
            say(measure.breakdown(comparison.contenders[OURS], device))
        for result in comparison.judge(figures):
            yield replace(result, name=f"{name}: {result.name}")

    results: list[Result] = []
    failures, start = [], time.perf_counter()
    for name, model, build, size, large in chosen:
        torch.manual_seed(0)
        try:
            results += compare(name, build(workloads[model], size, device, large))
        except Exception as error:  # the other comparisons are still worth having
            traceback.print_exc()
            failures.append(f"{name}: FAILED, {type(error).__name__}: {str(error).strip()[:150]}")

    say(f"\nSummary ({time.perf_counter() - start:.0f} s)")
    width = max((len(result.name) for result in results), default=0)
    say(*(line(result, width) for result in results), *failures, sep="\n")
    if args.json:
        judged = [result for result in results if result.goal is not None]
        print(json.dumps([{"name": r.name, "ratio": r.ratio, "goal": r.goal, "met": r.met} for r in judged], indent=1))
    return 1 if failures else 0


def main() -> int:
    parser = ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--json", action="store_true", help="print {name, ratio, goal, met} for each goal, and the tables to stderr")
    add("--device", default="cpu")
    add("--only", nargs="+", default=[""], metavar="SUBSTRING", help="the comparisons whose name holds one of these")
    add("--parser", help="for DHG's dependency edges, as in train.py (default: generated trees)")
    add("--threads", type=int, default=2, choices=range(1, 1025), metavar="N")
    add("--check", action="store_true", help="compile and compare values, but time nothing")
    add("--profile", action="store_true", help="also list where our time goes")
    warnings.filterwarnings("ignore", ".*([Ss]parse|Profiler clears|TensorFloat32|torch.jit.script)")
    try:
        return run(parser.parse_args())
    except InputError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    sys.exit(main())
