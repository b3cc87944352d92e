"""Find the relations in your own documents."""

from __future__ import annotations

import io
import os
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from tqdm import tqdm

from docgraph.atomic import replacing
from docgraph.cli.options import add_runtime
from docgraph.document import Document
from docgraph.errors import InputError
from docgraph.formats.characters import Result
from docgraph.formats.docred import write_submission
from docgraph.formats.files import read
from docgraph.formats.pubtator import write_pubtator
from docgraph.formats.report import write_report
from docgraph.formats.rows import write_jsonl, write_tsv

if TYPE_CHECKING:
    from docgraph.extractor import Extractor

WRITERS: dict[str, Callable[[Iterable[Result], TextIO], None]] = {
    "jsonl": write_jsonl,
    "tsv": write_tsv,
    "pubtator": write_pubtator,
    "json": write_submission,
    "html": write_report,
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", metavar="CHECKPOINT", help="a folder that train wrote, or cdr for the ready model")
    add(
        "inputs",
        metavar="INPUT",
        nargs="+",
        help="PubTator, BioC, DocRED or JSON Lines, plain or gzip; - is standard input",
    )
    add(
        "-o",
        "--output",
        metavar="FILE",
        default="-",
        help="a .jsonl, .tsv, .pubtator, .json (DocRED submission) or .html file (default: standard output)",
    )
    add("--format", type=str.lower, choices=WRITERS, help="the output's format (default: its extension, or jsonl)")
    add("--threshold", type=float, help="keep scores from this value up, 0 to 1 (default: the checkpoint's)")
    add("--gold", action="store_true", help="in the HTML page, mark right, wrong and missed against the input")
    add("--parser", help="where the checkpoint's parser is now, such as spacy:FOLDER")
    add_runtime(parser)


def run(args: Namespace) -> int:
    format = choose_format(args.output, args.format)
    if args.gold and format != "html":
        raise InputError("--gold marks relations in the HTML page; add -o report.html, or score the file with eval")
    if args.threshold is not None and not 0 <= args.threshold <= 1:
        raise InputError(f"--threshold {args.threshold} is not a score; give a number from 0 to 1")
    if args.output != "-":
        model_files = [os.path.join(args.checkpoint, name) for name in ("config.json", "tokenizer.json", "log.jsonl")]
        check_output(args.output, args.inputs + model_files)

    from docgraph.extractor import load

    extractor = load(args.checkpoint, device=args.device, precision=args.precision, parser=args.parser)
    threshold = extractor.threshold if args.threshold is None else args.threshold
    write = WRITERS[format]
    if format == "html":
        write = partial(write_report, gold=args.gold, undirected=extractor.schema.undirected)

    job = Job(extractor, threshold)
    documents = job.documents(args.inputs)
    first = next(documents, None)
    if first is None:  # every cause has been named, and an earlier output is worth more than an empty one
        return 1
    with open_output(args.output) as file:
        write(job.results(chain([first], documents)), file)
    for line in job.summary():
        say(line)
    return 1 if job.errors else 0


@dataclass
class Job:
    """One pass over the input, and the counts that explain its result."""

    extractor: Extractor
    threshold: float
    done: int = 0
    errors: int = 0
    pairs: int = 0
    relations: int = 0
    unlinked: Counter[str] = field(default_factory=Counter)  # mentions by type
    unknown: Counter[str] = field(default_factory=Counter)

    def documents(self, paths: list[str]) -> Iterator[Document]:
        """Those that can be read and are within the limits. Each of the others is named as it comes."""
        for path in paths:
            for document in read(path):
                if isinstance(document, InputError):
                    self.refuse(str(document))
                    continue
                try:
                    self.extractor.check(document)
                except InputError as error:
                    self.refuse(f"{'standard input' if path == '-' else path}: {error}")
                else:
                    yield document

    def refuse(self, message: str) -> None:
        self.errors += 1
        say(f"docgraph: {message}")

    def results(self, documents: Iterable[Document]) -> Iterator[Result]:
        stream = self.extractor.stream(documents, self.threshold)
        for document, predictions in tqdm(stream, "predicting", unit=" documents", leave=False, disable=None):
            self.done += 1
            self.pairs += self.extractor.candidates(document)
            self.relations += len(predictions)
            self.unlinked.update(document.unlinked)
            for entity in document.entities:
                if not self.extractor.schema.knows(entity.type):
                    self.unknown[entity.type] += len(entity.mentions)
            yield document, predictions

    def summary(self) -> Iterator[str]:
        for counts, cause in (self.unlinked, "with no id"), (self.unknown, "of a type that the model does not know"):
            if counts:
                by_type = ", ".join(f"{type} {count:,}" for type, count in counts.most_common())
                yield f"passed over {counted(counts.total(), 'mention')} {cause}: {by_type}"
        result = f"{counted(self.relations, 'relation')} in {counted(self.done, 'document')}"
        if not self.pairs:
            kinds = sorted(f"{head}-{tail}" for head, tail in self.extractor.schema.pairs)
            listed = ", ".join(kinds[:5]) + (", ..." if len(kinds) > 5 else "")
            yield f"{result}: no candidate pair, since no document has two entities with ids that pair up as {listed}"
        elif not self.relations:
            pairs = counted(self.pairs, "candidate pair")
            yield f"{result}: {pairs} scored below the threshold of {self.threshold:.3g}; --threshold lowers it"
        else:
            yield f"{result} ({counted(self.pairs, 'candidate pair')}, threshold {self.threshold:.3g})"
        if self.errors:
            yield f"the result is incomplete: see the {counted(self.errors, 'error')} above"


def choose_format(output: str, format: str | None) -> str:
    format = format or ("jsonl" if output == "-" else Path(output).suffix.lower().removeprefix("."))
    if format not in WRITERS:
        raise InputError(f"{output}: its name tells no format; end it in .{', .'.join(WRITERS)}, or add --format")
    return format


def check_output(output: str, inputs: list[str]) -> None:
    """Refuse, before any work, an output that has no place or would destroy something."""
    if not os.path.isdir(Path(output).parent):
        raise InputError(f"{output}: there is no folder {Path(output).parent}; create it first")
    if not os.path.exists(output):
        return
    if not os.path.isfile(output):
        raise InputError(f"{output}: not a plain file; name a file, or leave -o out for standard output")
    for path in inputs:
        with suppress(OSError):  # an input that cannot be read is named in its turn
            if os.path.samestat(os.stat(output), os.stat(sys.stdin.fileno() if path == "-" else path)):
                raise InputError(f"{output}: this is also an input, and would be lost; give -o another name")


@contextmanager
def open_output(output: str) -> Iterator[TextIO]:
    """UTF-8 whatever the locale. A file takes its name only once it is whole."""
    if output == "-":
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        yield sys.stdout
        sys.stdout.flush()
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that `kill` cleans up as Ctrl-C does
    existed = os.path.exists(output)
    try:
        with (
            replacing(Path(output).resolve()) as temporary,
            temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file,
        ):
            yield file
    except OSError as error:
        raise InputError(f"{output}: cannot be written ({error.strerror}); make room or write elsewhere") from error
    finally:
        signal.signal(signal.SIGTERM, previous)
    say(f"{'replaced' if existed else 'wrote'} {output}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def say(line: str) -> None:
    tqdm.write(line, file=sys.stderr)
