"""Checking and timing contenders, and the tables that report on them."""

import ctypes
import platform
import statistics
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

Call = Callable[[], Any]
OURS = "docgraph"
SAMPLE_SECONDS, FEWEST_ROUNDS, MOST_ROUNDS = 0.01, 3, 25


class Ratio(float):
    """A cell that says how many times as fast docgraph is. `--json` lists these."""

    def __str__(self) -> str:
        return f"{self:.2f}x" if self < 3 else f"{self:.1f}x"


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: Iterable[list[Any]]  # the first cell of each names it


def wanted(args: Namespace, name: str) -> bool:
    return any(part.lower() in name.lower() for part in args.only)


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks, as a GPU's allocator does. Otherwise page faults decide most CPU comparisons."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, -1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


def check(contenders: Mapping[str, Call], tolerance: float = 1e-3) -> None:
    """Each contender returns a list of tensors, which must equal ours."""
    ours = contenders[OURS]()
    for name, call in contenders.items():
        for number, (expected, found) in enumerate(zip(ours, ours if name == OURS else call(), strict=True)):
            error = (found.detach() - expected.detach()).norm() / expected.detach().norm()
            if found.shape != expected.shape or not error <= tolerance:
                raise AssertionError(f"{name} differs from {OURS} in result {number}, by {error:.1e} of its norm")


def with_gradients(functions: Mapping[str, Callable[..., Any]], inputs: Sequence[Tensor]) -> dict[str, Call]:
    """Forward and backward passes of functions of `inputs`, checked to agree in their outputs and gradients."""

    def outputs(function: Callable[..., Any]) -> list[Tensor]:
        found = function(*inputs)
        return [found] if isinstance(found, Tensor) else list(found)

    grads = [torch.randn_like(output) for output in outputs(functions[OURS])]

    def both_passes(function: Callable[..., Any]) -> Call:
        return lambda: [*(found := outputs(function)), *torch.autograd.grad(found, inputs, grads)]

    contenders = {name: both_passes(function) for name, function in functions.items()}
    check(contenders)
    return contenders


def leaf(*shape: int, device: torch.device) -> Tensor:
    return torch.randn(shape, device=device, requires_grad=True)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """For functions that scatter: on two CPU threads the compiler adds atomically, which is far slower than one."""
    return torch.compile(function, dynamic=False, options={"cpp.threads": 1})


def any_length(*tensors: Tensor) -> None:
    """Let torch.compile build one kernel for all batch sizes, still specialised to the width."""
    for tensor in tensors:
        torch._dynamo.maybe_mark_dynamic(tensor, 0)


def seconds(call: Call, device: torch.device, repeats: int = 1) -> float:
    """Wall time per call, so on a GPU the host's share counts too."""
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    synchronize()
    return (time.perf_counter() - start) / repeats


def seconds_each(contenders: Mapping[str, Call], device: torch.device, budget: float = 1.0) -> dict[str, float]:
    """Median times of warmed-up calls. They take turns, so that a slow spell of the machine hits them all.

    That goes on for `budget` seconds and at least three rounds, or one round if it takes over three times the budget.
    """
    start = time.perf_counter()
    first = {name: seconds(call, device) for name, call in contenders.items()}
    if sum(first.values()) > 3 * budget:
        return first
    repeats = {name: max(1, round(SAMPLE_SECONDS / once)) for name, once in first.items()}
    samples = {name: [once] if repeats[name] == 1 else [] for name, once in first.items()}
    for _ in range(MOST_ROUNDS):
        for name, call in contenders.items():
            samples[name].append(seconds(call, device, repeats[name]))
        if time.perf_counter() > start + budget and min(map(len, samples.values())) >= FEWEST_ROUNDS:
            break
    return {name: statistics.median(times) for name, times in samples.items()}


def race(name: str, contenders: Mapping[str, Call], args: Namespace, budget: float = 1.0) -> dict[str, float]:
    """`seconds_each`, with the times, and on request our profile, written to standard error."""
    times = seconds_each(contenders, args.device, budget)
    print(f"{name}: " + ", ".join(f"{key} {value * 1e3:.3f} ms" for key, value in times.items()), file=sys.stderr)
    if args.profile:
        print(breakdown(contenders[OURS], args.device), file=sys.stderr)
    return times


def speedup(times: Mapping[str, float], ours: str = OURS) -> Ratio:
    """Over the fastest contender whose name does not begin with ours."""
    return Ratio(min(value for name, value in times.items() if not name.startswith(OURS)) / times[ours])


def breakdown(call: Call, device: torch.device) -> str:
    """The operators, or on a GPU the kernels, that take most of a call's time."""
    activity = ProfilerActivity.CUDA if device.type == "cuda" else ProfilerActivity.CPU
    with profile(activities=[activity]) as profiled:
        seconds(call, device, repeats=3)
    column = "self_device_time_total" if device.type == "cuda" else "self_cpu_time_total"
    rows = sorted(((getattr(row, column), row.count, row.key) for row in profiled.key_averages()), reverse=True)
    return "\n".join(f"    {us / 3000:9.3f} ms {count // 3:4} x {name[:100]}" for us, count, name in rows[:20] if us)
