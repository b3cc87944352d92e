"""Under torchrun, each share's answers are saved as a part. The process that finds them all writes the outputs."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

import torch

from docgraph.errors import InputError
from docgraph.extractor import Extractor
from docgraph.job.answers import Answer
from docgraph.job.options import Options
from docgraph.job.outputs import open_file, tagger_files
from docgraph.job.shares import size


class Parts:
    """A part's name is a hash of all that its answers depend on, so a part that exists is finished and current."""

    def __init__(self, output: str, shares: list[list[str]], settings: object) -> None:
        self.folder, self.shares = Path(f"{output}.parts"), shares
        self.paths = []
        for share in shares:
            key = json.dumps([settings, [stamp for path in share for stamp in stamps(path)]])
            self.paths.append(self.folder / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.part")
        self.folder.mkdir(exist_ok=True)

    def assigned(self, rank: int, world: int) -> list[int]:
        """The largest share goes first, to the process with the least. All of them work this out alike."""
        loads, mine = [0] * world, []
        first = {path: number for number, path in reversed(list(enumerate(self.paths)))}  # a file may be given twice
        for bytes, number in sorted(((sum(map(size, self.shares[n])), n) for n in first.values()), reverse=True):
            lightest = loads.index(min(loads))
            loads[lightest] += bytes
            mine += [number] * (lightest == rank)
        return sorted(mine)

    def missing(self) -> set[int]:
        names = set(os.listdir(self.folder))
        return {number for number, path in enumerate(self.paths) if path.name not in names}

    def write(self, numbers: list[int], results: Iterable[tuple[int, Answer | str]]) -> None:
        for number, group in groupby(results, lambda result: result[0]):
            with open_file(str(self.paths[number])) as file:
                file.writelines(json.dumps(answer) + "\n" for _, answer in group)
        for number in self.missing().intersection(numbers):  # a share that gave nothing is finished too
            self.paths[number].touch()

    def read(self) -> Iterator[Answer | str]:
        for path in self.paths:
            try:
                with path.open(encoding="utf-8") as file:
                    for item in map(json.loads, file):
                        yield item if isinstance(item, str) else Answer(*item)
            except (OSError, ValueError, TypeError) as error:
                raise InputError(f"{path}: this part cannot be read ({error}); delete it and run again") from error

    def remove_stale(self) -> None:
        for path in {*self.folder.glob("*.part"), *self.folder.glob(".*.part.*")}.difference(self.paths):
            path.unlink(missing_ok=True)


def identity(extractor: Extractor, options: Options) -> str:
    """A hash of the model, the tagger and docgraph's own code."""
    model, package = extractor.model, Path(__file__).parents[1]
    total = hashlib.sha256(repr((model.recipe, model.schema, model.vocabulary.tokenizer.to_str())).encode())
    for weights in model.state_dict().values():
        total.update(weights.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    for path in [*sorted(package.rglob("*.py")), *tagger_files(options)]:
        total.update(path.read_bytes())
    return total.hexdigest()


def stamps(path: str) -> Iterator[tuple[str, int, int, int]]:
    """What changes with an input, without reading it. A copy can keep the time of modification, but not of change."""
    for file in sorted(Path(path).iterdir()) if os.path.isdir(path) else [Path(path)]:
        status = file.stat()
        yield str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns
