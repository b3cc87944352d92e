"""Measure the kernels and the whole job beside the fastest alternatives, as Markdown tables. See docs/kernels.md."""

import json
import os
import sys
import time
import traceback
import warnings
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # our kernels ask for huge pages, so let torch's have them too
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler announces every start and stop

import torch

from benchmarks import batches, jobs, measure, steps, sweeps
from benchmarks.measure import Ratio
from docgraph.devices import choose_device
from docgraph.errors import InputError
from docgraph.ops import native

SOURCES = [batches.tables, sweeps.tables, steps.tables, jobs.tables]


def run(args: Namespace) -> int:
    args.device = device = choose_device(args.device)
    if not native.enabled(torch.empty(0, device=device)):
        raise InputError(f"there are no kernels for {device}: run `python setup.py build_ext`")
    if args.against and not (args.against / "docgraph").is_dir():
        raise InputError(f"--against {args.against}: give the folder of another checkout of docgraph")
    torch.set_num_threads(args.threads)
    measure.keep_freed_memory()
    say = partial(print, file=sys.stderr if args.json else sys.stdout, flush=True)
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
    hardware = torch.cuda.get_device_name() if device.type == "cuda" else f"CPU ({native.cpu_target})"
    say(f"{hardware}, {args.threads} threads, torch {torch.__version__}")

    ratios, printed, failed, start = [], 0, False, time.perf_counter()
    for source in SOURCES:
        torch.manual_seed(0)
        try:
            for title, header, lazy in source(args):
                if not (rows := list(lazy)):
                    continue
                printed += 1
                lines = [header, ["---"] * len(header), *(row + [""] * (len(header) - len(row)) for row in rows)]
                say(f"\n**{title}**\n", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n")
                cells = [(row[0], column, cell) for row in rows for column, cell in zip(header, row, strict=False)]
                ratios += [{"name": f"{title}: {r}, {c}", "ratio": x} for r, c, x in cells if isinstance(x, Ratio)]
        except InputError:
            raise
        except Exception:  # the other tables are still worth having
            traceback.print_exc()
            failed = True
    if not printed and not failed:
        raise InputError("--only matches no comparison: try aggregation, gated, layer, convolution, sweep or step")
    say(f"\n{time.perf_counter() - start:.0f} s")
    if args.json:
        print(json.dumps(ratios, indent=1))
    return int(failed)


def main() -> int:
    parser = ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--json", action="store_true", help="print {name, ratio} for each figure, and the tables to stderr")
    add("--device", default="cpu")
    add("--only", nargs="+", default=[""], metavar="SUBSTRING", help="the comparisons whose name holds one of these")
    add("--parser", help="for DHG's dependency edges, as in train.py (default: generated trees)")
    add("--against", type=Path, metavar="CHECKOUT", help="also compare whole jobs with this built checkout")
    add("--threads", type=int, default=2, choices=range(1, 1025), metavar="N")
    add("--profile", action="store_true", help="also list where our time goes")
    warnings.filterwarnings("ignore", ".*([Ss]parse|Profiler clears|TensorFloat32|torch.jit.script)")
    try:
        return run(parser.parse_args())
    except InputError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    sys.exit(main())
