"""Where a job writes: checked before any work, and whole or not at all."""

import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from docgraph.atomic import replacing
from docgraph.errors import InputError
from docgraph.job.options import FORMATS, Options
from docgraph.training.checkpoint import READY, folder_of

RUN_FILE = re.compile(r"(config|tokenizer|run|dev|test)\.json|log\.jsonl|.*\.safetensors")
DELIMITERS = {"csv": ",", "tsv": "\t"}


def extension(path: str) -> str:
    return Path(path).suffix.lower().removeprefix(".")


def choose_format(output: str, format: str | None) -> str:
    format = format or ("jsonl" if output == "-" else extension(output))
    if format not in FORMATS:
        raise InputError(f"{output}: its name tells no format; end it in .{', .'.join(FORMATS)}, or add --format")
    return format


def tagger_files(options: Options) -> list[Path]:
    folders = [READY / "tagger", *([Path(options.tagger).expanduser()] if options.tagger else [])]
    return [path for folder in folders for path in sorted(folder.glob("*")) if path.is_file()]


def model_files(options: Options) -> list[Path]:
    """A run's own files, but not the predictions that a user keeps beside them."""
    found = [] if options.checkpoint.startswith("hf://") else folder_of(options.checkpoint).rglob("*")
    return [path for path in found if RUN_FILE.fullmatch(path.name)] + tagger_files(options)


def check_output(flag: str, output: str, inputs: Iterable[str | Path]) -> None:
    """Refuse an output that has no place, or would destroy one of `inputs` or a file in one of them."""
    folder = Path(os.path.realpath(output)).parent
    if not os.path.isdir(folder):
        raise InputError(f"{output}: there is no folder {Path(output).parent}; create it first")
    if not os.access(folder, os.W_OK):
        raise InputError(f"{output}: cannot be written (its folder is read-only); write elsewhere")
    if len(os.fsencode(Path(output).name)) > 200:  # of 255, with room for what a temporary file's name adds
        raise InputError(f"{output}: cannot be written (the name is too long); shorten it")
    if output and not os.path.exists(os.path.realpath(output)):  # "in.csv/" and "absent/../in.csv" lead to in.csv
        return
    if not os.path.isfile(output):
        raise InputError(f"{output}: not a plain file; give {flag} the name of a file")
    status = os.stat(output)
    for path in inputs:
        if path != "-" and inside(output, path):
            raise InputError(f"{output}: it is in the input folder {path}, and would be lost; give {flag} another name")
        with suppress(OSError):  # standard input may be no file
            if os.path.samestat(status, os.stat(sys.stdin.fileno() if path == "-" else path)):
                raise InputError(f"{output}: this is also an input, and would be lost; give {flag} another name")


def inside(path: str, folder: str | Path) -> bool:
    return os.path.isdir(folder) and Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


@contextmanager
def open_file(path: str) -> Iterator[TextIO]:
    """UTF-8 whatever the locale; "-" is standard output. A file takes its name only once it is whole."""
    try:
        if path == "-":
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
            yield sys.stdout
            sys.stdout.flush()
            return
        with (
            replacing(Path(path).resolve()) as temporary,
            temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file,
        ):
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        if path == "-":
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        name = "standard output" if path == "-" else path
        raise InputError(f"{name}: cannot be written ({error.strerror}); make room or write elsewhere") from error
