"""Whole jobs through the command line, beside another checkout's: epochs with their dev scoring, and `predict`."""

import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from benchmarks import measure
from benchmarks.measure import Ratio, Table
from docgraph.corpora import named
from docgraph.document import Document

HERE = Path(__file__).resolve().parents[1]
ABSTRACTS = 12_000
FROZEN = "--encoder google-bert/bert-base-uncased --set frozen_layers=8 encoder_dropout=false"
EPOCHS = {  # the corpus, its training and dev documents, and flags
    "DHG": ("cdr", 500, 500, "--model dhg"),
    "GCGCN": ("docred", 768, 256, "--model gcgcn"),
    "DHG, MiniLM whole": ("cdr", 32, 32, "--model dhg --encoder sentence-transformers/all-MiniLM-L6-v2"),
    "DHG, bert-base, 8 layers frozen": ("cdr", 16, 16, f"--model dhg {FROZEN}"),
}
# A small process starts each job, because Linux counts the memory of a process's parent as its own.
WATCHER = """
import resource, subprocess, sys, time
start, status = time.perf_counter(), subprocess.call(sys.argv[1:])
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


def tables(args: Namespace) -> Iterator[Table]:
    """Only with --against, since they take minutes and need the corpora."""
    if not args.against:
        return
    title = "Epochs with their dev scoring"
    if chosen := [name for name in EPOCHS if measure.wanted(args, f"{title}: {name}")]:
        header = ["model", "train + dev documents", "epoch", "this checkout", "the other", "speed"]
        yield Table(title, header, (row for name in chosen for row in epochs(name, args)))
    if measure.wanted(args, title := f"The predict command on {ABSTRACTS:,} abstracts"):
        yield Table(
            title, ["checkout", "model", "time", "abstracts a second", "largest process", "speed"], predict(args)
        )


def epochs(name: str, args: Namespace) -> Iterator[list[Any]]:
    """The second epoch is like all later ones. The first fills the caches."""
    corpus, train, dev, flags = EPOCHS[name]
    with tempfile.TemporaryDirectory() as folder:
        files = subset(corpus, train, dev, Path(folder))
        seconds: list[list[float]] = []
        for checkout in (HERE, args.against):
            out = Path(folder, f"run-{len(seconds)}")
            options = [*flags.split(), "--train", files[0], "--dev", files[1], "--parser", args.parser or "none"]
            command(checkout, args, "train.py", *options, "--epochs", "2", "--out", out)
            seconds.append([json.loads(line)["seconds"] for line in (out / "log.jsonl").read_text().splitlines()])
    for epoch, (ours, theirs) in enumerate(zip(*seconds, strict=True), 1):
        yield [name, f"{train} + {dev}", str(epoch), f"{ours} s", f"{theirs} s", Ratio(theirs / ours)]


def predict(args: Namespace) -> Iterator[list[Any]]:
    """CDR's 1,500 abstracts, eight times over, from the start of the process to its end."""
    theirs = args.against.resolve() / "docgraph" / "ready" / "cdr"
    runs = [("the other", args.against, "the other's", theirs), ("this", HERE, "the other's", theirs)]
    with tempfile.TemporaryDirectory() as folder:
        documents = [document for split in named.SPLITS["cdr"] for document in named.load("cdr", split)]
        source = write_pubtator(Path(folder, "abstracts.pubtator"), list(islice(cycle(documents), ABSTRACTS)))
        times: list[float] = []
        for name, checkout, owner, model in [*runs, ("this", HERE, "its own", "cdr")]:
            seconds, peak = command(
                checkout, args, "predict.py", model, source, "-o", Path(folder, f"{len(times)}.jsonl")
            )
            times.append(seconds)
            speed = Ratio(times[0] / seconds) if name == "this" else ""
            yield [name, owner, f"{seconds:.1f} s", f"{ABSTRACTS / seconds:,.0f}", f"{peak / 1e6:,.0f} MB", speed]


def subset(corpus: str, train: int, dev: int, folder: Path) -> list[Path]:
    """The first documents of CDR's two splits, or of DocRED's training set, in files that any version reads."""
    if corpus == "cdr":
        sizes = {"train": train, "dev": dev}
        return [write_pubtator(folder / f"{s}.pubtator", named.load("cdr", s)[:n], s) for s, n in sizes.items()]
    path = named._fetch("docred", named.SPLITS["docred"]["train"])
    records = json.loads(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())
    (folder / "train.json").write_text(json.dumps(records[:train]))
    (folder / "dev.json").write_text(json.dumps(records[train : train + dev]))
    return [folder / "train.json", folder / "dev.json"]


def write_pubtator(path: Path, documents: list[Document], prefix: str = "") -> Path:
    """Under new ids, so that a document may recur."""
    with path.open("w", encoding="utf-8") as file:
        for number, document in enumerate(documents, 1):
            lines = [document.source, *(f"0\t{r.type}\t{r.head}\t{r.tail}" for r in document.relations)]
            print(re.sub(r"(?m)^[^|\t]+", f"{prefix}{number}", "\n".join(lines)), end="\n\n", file=file)
    return path


def command(checkout: Path, args: Namespace, *words: str | Path) -> tuple[float, int]:
    """Run a checkout's script. Returns the seconds, and the most bytes that it or any one of its workers held."""
    environment = os.environ | dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(args.threads))
    environment["PYTHONPATH"] = str(checkout.resolve())
    environment.pop("THP_MEM_ALLOC_ENABLE", None)  # run.py sets it, and users do not
    line = [sys.executable, "-c", WATCHER, sys.executable, *words, "--device", str(args.device)]
    done = subprocess.run(line, cwd=checkout, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{words[0]} failed in {checkout}: {done.stderr[-500:]}")
    seconds, peak = done.stdout.split()[-2:]
    return float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024)
