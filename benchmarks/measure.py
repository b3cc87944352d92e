"""Checking, timing and weighing contenders."""

import ctypes
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

Call = Callable[[], Any]
OURS = "docgraph"
SAMPLE_SECONDS, COMPARISON_SECONDS = 0.01, 1.0
FEWEST_ROUNDS, MOST_ROUNDS = 3, 25


@dataclass(frozen=True)
class Figures:
    seconds: float  # the median
    spread: float  # between the quartiles, as a share of the median
    peak: int  # bytes of tensors, above those that exist before the call


@dataclass(frozen=True)
class Result:
    name: str
    ratio: float
    goal: float | None = None  # None for a figure that only informs
    at_most: bool = False
    note: str = ""

    @property
    def met(self) -> bool:
        return self.goal is None or (self.ratio <= self.goal if self.at_most else self.ratio >= self.goal)


@dataclass(frozen=True)
class Comparison:
    contenders: dict[str, Call]
    judge: Callable[[dict[str, Figures]], Iterable[Result]]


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
        for number, (expected, found) in enumerate(zip(ours, call(), strict=True)):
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


def copying(moved: int, device: torch.device) -> Call:
    """A copy between two existing buffers, which reads and writes `moved` bytes in all."""
    source = torch.rand(moved // 8, device=device)
    target = torch.empty_like(source)
    return lambda: target.copy_(source)


def against_fastest(name: str, figures: Mapping[str, Figures], peers: Iterable[str], goal: float | None) -> Result:
    fastest = min(peers, key=lambda peer: figures[peer].seconds)
    return Result(name, figures[fastest].seconds / figures[OURS].seconds, goal, note=fastest)


def bandwidth(figures: Mapping[str, Figures], moved: int, goal: float | None) -> Result:
    ours, copy = figures[OURS].seconds, figures["copy"].seconds
    note = f"{moved / ours / 1e9:.0f} of {moved / copy / 1e9:.0f} GB/s"
    return Result("share of copy bandwidth", copy / ours, goal, note=note)


def seconds(call: Call, device: torch.device, repeats: int = 1) -> float:
    """Wall time per call, so on a GPU the host's share counts too."""
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    synchronize()
    return (time.perf_counter() - start) / repeats


def measure(contenders: Mapping[str, Call], device: torch.device) -> dict[str, Figures]:
    """Time the contenders in turn, round after round, so that a slow spell of the machine hits them all."""
    peaks = {name: peak_bytes(call, device) for name, call in contenders.items()}  # also warms them up
    first = {name: seconds(call, device) for name, call in contenders.items()}
    repeats = {name: max(1, round(SAMPLE_SECONDS / once)) for name, once in first.items()}
    samples = {name: [once] if repeats[name] == 1 else [] for name, once in first.items()}
    end = time.perf_counter() + COMPARISON_SECONDS
    for _ in range(MOST_ROUNDS):
        for name, call in contenders.items():
            samples[name].append(seconds(call, device, repeats[name]))
        if time.perf_counter() > end and min(map(len, samples.values())) >= FEWEST_ROUNDS:
            break
    quartiles = {name: statistics.quantiles(times, method="inclusive") for name, times in samples.items()}
    return {name: Figures(mid, (high - low) / mid, peaks[name]) for name, (low, mid, high) in quartiles.items()}


def events(call: Call, memory: bool = False) -> list[Any]:
    """What torch's profiler sees of one call on the CPU, in order of time."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=memory) as profiled:
        call()
    recorded: Any = profiled.profiler
    return sorted(recorded.kineto_results.events(), key=lambda event: event.start_ns())


def peak_bytes(call: Call, device: torch.device) -> int:
    if device.type == "cpu":
        return max(accumulate((e.nbytes() for e in events(call, memory=True) if e.name() == "[memory]"), initial=0))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return torch.cuda.max_memory_allocated() - before


def breakdown(call: Call, device: torch.device) -> str:
    """The operators, or on a GPU the kernels, that take most of a call's time."""
    activity = ProfilerActivity.CUDA if device.type == "cuda" else ProfilerActivity.CPU
    with profile(activities=[activity]) as profiled:
        seconds(call, device, repeats=3)
    column = "self_device_time_total" if device.type == "cuda" else "self_cpu_time_total"
    rows = sorted(((getattr(row, column), row.count, row.key) for row in profiled.key_averages()), reverse=True)
    return "\n".join(f"    {us / 3000:9.3f} ms {count // 3:4} x {name[:100]}" for us, count, name in rows[:20] if us)
