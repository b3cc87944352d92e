"""The tables of docs/results.md, from the records in results/runs/. Each stands after a line `<!-- NAME -->` there."""

import json
import re
import statistics
from collections.abc import Callable, Iterator
from functools import reduce
from pathlib import Path
from typing import Any

from results import rows
from results.rows import Row

RUNS = Path(__file__).parent / "runs"
PAGE = Path(__file__).parents[1] / "docs" / "results.md"
TESTED = rows.CDR | rows.ON_GDA  # the other rows never score a test set
Table = Iterator[list[str]]


def records(name: str) -> dict[int, dict[str, Any]]:
    found = {int(path.suffixes[0][1:]): json.loads(path.read_text()) for path in RUNS.glob(f"{name}.*.json")}
    return dict(sorted(found.items()))


def values(name: str, path: str) -> list[float]:
    """Of each seed that has it, the figure at a path such as "dev.filtered.f1"."""
    found: Iterator[Any] = (
        reduce(lambda part, key: part.get(key, {}), path.split("."), record) for record in records(name).values()
    )
    return [value for value in found if value != {}]


def mean(name: str, path: str, digits: int = 1) -> str:
    found = values(name, path)
    return f"{statistics.mean(found):.{digits}f}" if found else ""


def seeds(name: str, path: str) -> str:
    return ", ".join(f"{value:.1f}" for value in values(name, path))


def spans(name: str, path: str) -> str:
    overall, intra, inter = (mean(name, f"{path}{part}.f1") for part in ("", ".intra", ".inter"))
    return f"{overall} ({intra}, {inter})" if intra else overall


def listed(table: dict[str, Row], columns: dict[str, Callable[[str], str]], first: str = "model") -> Table:
    yield [first, "paper", *columns, "minutes", "row"]
    for name, row in table.items():
        earlier = "†" * any(record["version"] == "0.1.0" for record in records(name).values())
        cells = [cell(name) for cell in columns.values()]
        cells[0] = cells[0] or "not run"
        yield [row.label + earlier, row.paper, *cells, mean(name, "cpu_minutes", 0), f"`{name}`"]


def cdr() -> Table:
    columns = {
        "train + dev, filtered": lambda name: spans(name, "refitted.filtered"),
        "strict": lambda name: mean(name, "refitted.f1"),
        "train alone, filtered": lambda name: spans(name, "test.filtered"),
        "strict ": lambda name: mean(name, "test.f1"),
        "dev": lambda name: mean(name, "dev.filtered.f1"),
    }
    return listed(rows.CDR, columns)


def cdr_seeds() -> Table:
    yield ["filtered F1 by seed", "dev", "test, train alone", "test, train + dev"]
    for name, row in rows.CDR.items():
        if records(name):
            yield [row.label, *(seeds(name, f"{split}.filtered.f1") for split in ("dev", "test", "refitted"))]


def on_cdr_dev(table: dict[str, Row], first: str) -> Table:
    path = "dev.filtered.f1"
    return listed(table, {"ours": lambda name: mean(name, path), "by seed": lambda name: seeds(name, path)}, first)


def depths() -> Table:
    yield ["reasoning layers", *(f"{layers} structure layers" for layers in range(4))]
    cells = [f"{mean(name, 'dev.filtered.f1') or 'not run'} ({row.paper})" for name, row in rows.DEPTHS.items()]
    yield from ([str(layers), *cells[4 * layers : 4 * layers + 4]] for layers in range(4))


def on_docred(table: dict[str, Row], first: str) -> Table:
    columns = {
        "ours": lambda name: " / ".join(filter(None, (mean(name, key, 2) for key in ("dev.f1", "dev.ign_f1")))),
        "F1 by seed": lambda name: seeds(name, "dev.f1"),
        "intra, inter": lambda name: ", ".join(filter(None, (mean(name, f"dev.{s}.f1") for s in ("intra", "inter")))),
        "evidence F1": lambda name: mean(name, "dev.evidence_f1"),
    }
    return listed(table, columns, first)


def evidence() -> Table:
    yield ["evidence sentences", *map(str, range(7))]
    yield ["facts", *(f"{max(values('gcgcn-lstm', f'dev.evidence.{n}.gold'), default=0):,}" for n in range(7))]
    for name in "gcgcn-lstm", "gcgcn-without-block1", "gcgcn-without-block2":
        yield [f"`{name}`", *(mean(name, f"dev.evidence.{n}.recall") or "not run" * (n == 0) for n in range(7))]


TABLES: dict[str, Callable[[], Table]] = {
    "cdr": cdr,
    "cdr-seeds": cdr_seeds,
    "gda": lambda: listed(rows.ON_GDA, {"ours": lambda name: spans(name, "test")}),
    "dhg-parts": lambda: on_cdr_dev(rows.DHG_PARTS, "without"),
    "dhg-depths": depths,
    "stand-in": lambda: on_cdr_dev(rows.STAND_IN, "DHG-LSTM"),
    "docred": lambda: on_docred(rows.DOCRED, "model"),
    "gcgcn-parts": lambda: on_docred(rows.GCGCN_PARTS, "without"),
    "evidence": evidence,
}


def filled(page: str) -> str:
    def table(match: re.Match[str]) -> str:
        header, *body = TABLES[match[1]]()
        lines = ["|" + "".join(f" {cell.strip()}".rstrip() + " |" for cell in line) for line in (header, *body)]
        return "\n".join([f"<!-- {match[1]} -->", "", lines[0], "|---" * len(header) + "|", *lines[1:], ""])

    return re.sub(r"<!-- ([\w-]+) -->\n(?:\n(?:\|.*\n)+)?", table, page)
