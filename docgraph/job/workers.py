"""An ordered map over worker processes.

The standard pools read their whole input ahead, and can wait for ever once a worker is killed as it writes to their
shared queue. Here each worker has a pipe of its own, so either end learns of the other's death when it closes.
"""

import multiprocessing
import os
import pickle
import signal
import time
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, TypeVar

from docgraph.errors import InputError
from docgraph.memory import settle

T = TypeVar("T")
R = TypeVar("R")

PATIENCE = {"fork": 0.1, "spawn": 3.0}  # seconds of work that are done here before workers are worth their start
AHEAD = 4  # results for each worker that may wait behind a slow one


def cores() -> int:
    """Those that this process may use, within its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # no such file, or "max"
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(count, -(-quota // period))
    return count


def ordered_map(task: Callable[[T], R], items: Iterable[T], workers: int, method: str) -> Generator[R, None, None]:
    """`map(task, items)`, which reads only a little ahead. `method` is "fork" or "spawn"."""
    items, start = iter(items), time.monotonic()
    for item in items:
        if workers > 1 and time.monotonic() - start >= PATIENCE[method]:
            yield from _in_workers(task, chain([item], items), workers, method)
        else:
            yield task(item)


def _in_workers(task: Callable[[T], R], items: Iterator[T], workers: int, method: str) -> Iterator[R]:
    context: Any = multiprocessing.get_context(method)
    processes: dict[Connection, Any] = {}
    busy: dict[Any, int] = {}  # pipe -> the number of its item
    finished: dict[int, Any] = {}
    sent = given = 0

    def start() -> Connection:
        ours, theirs = context.Pipe()
        arguments = (task, [ours, *processes]) if method == "fork" else (pickle.dumps(task), [])
        process = context.Process(target=_serve, args=(theirs, *arguments), daemon=True)
        process.start()
        processes[ours] = process
        theirs.close()
        return ours

    try:
        waiting = next(items, None)  # read while the workers compute, so that a free one never waits for it
        while waiting is not None or given < sent:
            if waiting is not None and len(busy) < workers and sent - given < AHEAD * workers:
                pipe = next(iter(processes.keys() - busy.keys()), None) or start()
                pipe.send(waiting)
                busy[pipe], sent = sent, sent + 1
                waiting = next(items, None)
            elif given in finished:
                result, given = finished.pop(given), given + 1
                if isinstance(result, Exception):
                    raise result
                yield result
            else:
                for pipe in busy.keys() & wait(busy):
                    finished[busy.pop(pipe)] = pipe.recv()
    except (EOFError, OSError) as error:
        raise InputError(
            "a worker process died or could not start, most often for lack of memory: lower --workers"
        ) from error
    finally:
        for pipe, process in processes.items():
            process.kill()
            process.join()
            pipe.close()


def _serve(pipe: Connection, task: Any, inherited: list[Connection]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and is the parent's to handle
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for other in inherited:  # or they would stay open when the parent dies
        other.close()
    with suppress(EOFError, OSError):
        while True:
            item = pipe.recv()
            try:
                if isinstance(task, bytes):  # this imports torch, for which the parent need not wait to send
                    task = pickle.loads(task)
                    settle()
                result = task(item)
            except Exception as error:
                error.add_note(f"In a worker:\n{traceback.format_exc()}")
                result = error
            pipe.send(result)
