"""This process cuts the input into chunks, workers answer them, and this process writes the answers in order."""

import os
import signal
import sqlite3
import sys
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TextIO

import torch
from tqdm import tqdm

from docgraph import extractor as extractors
from docgraph.errors import InputError
from docgraph.formats import docred, report, rows
from docgraph.formats.files import expand
from docgraph.formats.summary import Summary
from docgraph.job.answers import Answer, Answerer
from docgraph.job.options import Options
from docgraph.job.outputs import DELIMITERS, check_output, choose_format, extension, inside, model_files, open_file
from docgraph.job.parts import Parts, identity
from docgraph.job.shares import chunks, shares
from docgraph.job.tally import Tally, counted
from docgraph.job.workers import cores, ordered_map
from docgraph.memory import settle
from docgraph.progress import progress, say

CHUNK = 256_000  # characters of input, 100 to 150 abstracts; an eighth of that for a transformer
FORKS = sys.platform == "linux"  # macOS's libraries do not survive a fork, and nor does CUDA
GPU_WORKERS = 4  # each holds a copy of the model there


def run(options: Options) -> int:
    """Do the job, and return its exit status."""
    world = int(os.environ.get("WORLD_SIZE", 0)) if "RANK" in os.environ else 0
    shared = world > 1 or (world == 1 and bool(options.summary or options.output not in (None, "-")))
    summary_alone = options.summary and not options.format and (shared or sys.stdout.isatty())
    if options.output is None and not summary_alone:
        options = replace(options, output="-")

    with ExitStack() as stack:
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that `kill` cleans up as Ctrl-C does
        stack.callback(signal.signal, signal.SIGTERM, previous)
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        job = Job(options)
        if shared:
            return job.share(int(os.environ["RANK"]), world)
        results = stack.enter_context(closing(job.compute(range(len(job.shares)))))
        try:
            return job.finish(answer for _, answer in results)
        except BrokenPipeError:
            if options.summary:
                say(f"{options.summary} is not written, as standard output closed early; send rows to a file with -o")
            raise


class Job:
    def __init__(self, options: Options) -> None:
        """Everything that can be checked before any work is checked here."""
        self.options = options
        self.format = None if options.output is None else choose_format(options.output, options.format)
        if options.gold and self.format != "html":
            raise InputError("--gold marks relations in the HTML page; add -o report.html, or score the file with eval")
        if options.summary is not None and extension(options.summary) not in DELIMITERS:
            raise InputError(f"{options.summary}: a summary is a table; end its name in .csv or .tsv")
        if options.workers is not None and options.workers < 1:
            raise InputError(f"--workers {options.workers} leaves none to work; give 1 or more")
        files, self.unsupported = expand(options.inputs)
        spelling: dict[str, str] = {}  # a path can be a document's id, so a file that is given twice must keep one
        self.files = [spelling.setdefault(os.path.realpath(path), path) for path in files]
        self.shares = shares(self.files)
        named = {"-o": options.output, "--summary": options.summary}
        self.outputs = {flag: path for flag, path in named.items() if path is not None and path != "-"}
        if len({os.path.realpath(path).casefold() for path in self.outputs.values()}) < len(self.outputs):
            raise InputError(f"{options.summary}: -o and --summary name the same file; give them one each")
        for flag, path in self.outputs.items():
            check_output(flag, path, [*options.inputs, *self.files, *model_files(options)])
        self.extractor = extractors.load(
            options.checkpoint,
            device=options.device,
            precision=options.precision,
            parser=options.parser,
            tagger=options.tagger,
            relations=options.relations,
        )
        self.wanted = self.extractor.wanted(options.threshold)
        settle()

    def compute(self, numbers: Iterable[int]) -> Generator[tuple[int, Answer | str], None, None]:
        """The answers of these shares, each after its share's number."""
        model = self.extractor.model
        on_cpu = model.device.type == "cpu"
        workers = max(1, cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
        workers = self.options.workers or (workers if on_cpu else min(workers, GPU_WORKERS))
        method = "fork" if on_cpu and FORKS else "spawn"
        cut = chunks(((n, self.shares[n]) for n in numbers), CHUNK if model.recipe.encoder == "lstm" else CHUNK // 8)
        tqdm.monitor_interval = 0  # its thread could hold a lock across the fork
        task = Answerer(self.extractor, self.wanted, self.options, self.format)
        with closing(ordered_map(task, cut, workers, method)) as results:
            numbered = ((number, answer) for number, answers in results for answer in answers)
            yield from progress(numbered, "predicting", "documents")

    def share(self, rank: int, world: int) -> int:
        """Do this process's part of a job under torchrun."""
        options = self.options
        if options.output == "-":
            raise InputError("under torchrun, processes cannot share standard output; name a file with -o")
        for path in self.files:
            if not (os.path.isfile(path) or os.path.isdir(path)):
                raise InputError(f"{name(path)}: under torchrun, processes cannot share a stream; save it in files")
        for output in self.outputs.values():
            if any(inside(output, path) for path in options.inputs):
                raise InputError(f"{output}: other processes would take it for input; write outside the input folder")
        settings = [self.wanted, self.format, bool(options.summary), options.gold, options.parser, options.precision]
        parts = Parts(next(iter(self.outputs.values())), self.shares, [identity(self.extractor, options), settings])
        mine = parts.assigned(rank, world)
        new = sorted(parts.missing().intersection(mine))
        with closing(self.compute(new)) as results:
            parts.write(new, results)

        def files(numbers: Iterable[int]) -> int:
            return sum(len(self.shares[number]) for number in numbers)

        line = f"process {rank}: read {counted(files(new), 'file')}, and skipped {files(mine) - files(new):,} finished"
        if missing := parts.missing():
            say(f"{line}; the process that finishes the last of {files(missing):,} more writes the output")
            return 0
        say(line)
        if rank and not new:  # whoever wrote the last part saw them all too, and process 0 answers for a plain rerun
            return 0
        parts.remove_stale()
        return self.finish(parts.read())

    def finish(self, answers: Iterable[Answer | str]) -> int:
        """Write the outputs and the closing lines."""
        with scratch() as database:
            tally, summary = Tally(database), Summary(database)
            accepted = tally.accept(answers)
            first = next(accepted, None)
            if first is None:  # every cause has been named, and an earlier output is worth more than an empty one
                return 1

            def texts() -> Iterator[str]:
                for answer in chain([first], accepted):
                    summary.add(answer.facts)
                    yield answer.text
                self.check(tally)

            if self.options.output:
                with written(self.options.output) as file:
                    self.write(texts(), file, summary, tally)
            else:
                deque(texts(), maxlen=0)
            if self.options.summary:
                with written(self.options.summary) as file:
                    summary.write(file, DELIMITERS[extension(self.options.summary)])
        for line in tally.lines(self.extractor.schema, self.wanted.threshold, self.unsupported):
            say(line)
        return 1 if tally.counts["errors"] else 0

    def write(self, texts: Iterable[str], file: TextIO, summary: Summary, tally: Tally) -> None:
        if self.format == "html":
            report.write_report(texts, file, summary, tally.counts, self.options.gold, self.extractor.schema.undirected)
        elif self.format == "json":
            docred.write_submission(texts, file)
        else:
            if self.format in DELIMITERS:
                mark = rows.BYTE_ORDER_MARK if self.format == "csv" else ""
                file.write(mark + rows.table([rows.COLUMNS], DELIMITERS[self.format]))
            file.writelines(texts)

    def check(self, tally: Tally) -> None:
        """The mistakes that show only when all has been read, and before an output takes its name."""
        if tally.counts["untagged"] == tally.counts["documents"]:
            raise InputError(f"{name(self.files[0])}: its documents have no mentions, and {extractors.NO_TAGGER}")
        for path in self.options.inputs if self.options.gold else ():
            if path not in tally.labelled and not any(Path(file).is_relative_to(path) for file in tally.labelled):
                raise InputError(f"{name(path)}: it holds no relations to compare with; leave it or --gold out")


def name(path: str) -> str:
    return "standard input" if path == "-" else path


@contextmanager
def scratch() -> Iterator[sqlite3.Connection]:
    """A nameless database for what grows with the input. SQLite moves it to disk past two megabytes."""
    try:
        with closing(sqlite3.connect("")) as database:
            yield database
    except sqlite3.OperationalError as error:
        raise InputError(f"the temporary folder cannot be written ({error}); make room, or set TMPDIR") from error


@contextmanager
def written(path: str) -> Iterator[TextIO]:
    existed = os.path.exists(path)
    with open_file(path) as file:
        yield file
    if path != "-":
        say(f"{'replaced' if existed else 'wrote'} {path}")
