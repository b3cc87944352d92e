import multiprocessing
import os
import signal
import subprocess
import sys
import time
from itertools import count, islice
from operator import neg

import pytest

from docgraph.errors import InputError
from docgraph.job import workers
from docgraph.job.workers import ordered_map

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these tests fork")


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(workers, "PATIENCE", {"fork": 0, "spawn": 0})
    before = multiprocessing.active_children()
    yield
    assert multiprocessing.active_children() == before


def uneven(number):
    time.sleep(0.05 * (number == 0))
    return number, os.getpid()


def test_results_keep_their_order_and_an_endless_input_is_read_only_a_little_ahead():
    numbers = count()
    results = ordered_map(uneven, numbers, 3, "fork")
    found = list(islice(results, 30))
    results.close()
    assert [number for number, _ in found] == list(range(30)) and next(numbers) <= 31 + 3 * workers.AHEAD
    assert len({pid for _, pid in found} - {os.getpid()}) == 3


def test_workers_are_spawned_where_they_cannot_be_forked():
    assert list(ordered_map(neg, range(5), 2, "spawn")) == [0, -1, -2, -3, -4]


def test_little_work_starts_no_worker(monkeypatch):
    monkeypatch.setattr(workers, "PATIENCE", {"fork": 1_000})
    assert {pid for _, pid in ordered_map(uneven, range(5), 4, "fork")} == {os.getpid()}


def test_an_error_comes_in_its_turn():
    results = ordered_map(int, ["1", "2", "x", "4"], 2, "fork")
    assert (next(results), next(results)) == (1, 2)
    with pytest.raises(ValueError, match="invalid literal"):
        next(results)


def test_a_dead_worker_ends_the_job():
    with pytest.raises(InputError, match="a worker process died"):
        list(ordered_map(lambda number: number == 3 and signal.raise_signal(signal.SIGKILL), range(9), 2, "fork"))


def test_workers_end_when_their_parent_is_killed():
    program = """
import itertools, signal
from docgraph.job import workers
workers.PATIENCE["fork"] = 0
for number in workers.ordered_map(abs, itertools.count(), 3, "fork"):
    if number == 20:
        signal.raise_signal(signal.SIGKILL)
"""
    # The workers hold the captured pipes open for as long as they live.
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (-signal.SIGKILL, b"")
