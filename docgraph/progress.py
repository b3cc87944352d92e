"""What goes to standard error while work is under way."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
QUIET_SECONDS = 30


def say(line: str) -> None:
    tqdm.write(line, file=sys.stderr)


def progress(items: Iterable[Item], label: str, unit: str, total: int | None = None) -> Iterator[Item]:
    """A bar on a terminal. In a file, such as a cluster job's log, a line now and then."""
    if sys.stderr.isatty():
        yield from tqdm(items, label, total, leave=False, unit=f" {unit}")
        return
    began = last = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - last >= QUIET_SECONDS:
            say(f"{label}: {done:,}{f' of {total:,}' if total else ''} {unit} in {now - began:.0f} s")
            last = now
