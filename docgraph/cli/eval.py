"""Score a checkpoint on a labelled corpus."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from docgraph.cli.options import add_runtime
from docgraph.data import corpora
from docgraph.data.files import read_all
from docgraph.data.parsers import Parser
from docgraph.document import Document
from docgraph.errors import InputError
from docgraph.metrics import Scorer, table
from docgraph.published import published

if TYPE_CHECKING:
    from docgraph.checkpoint import Checkpoint


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", help="a run's --out folder, or cdr for the model in the package")
    add("--split", type=str.lower, choices=["dev", "test"], help="default: test if it has labels, else dev")
    add("--data", metavar="NAME_OR_FILE", help="default: the corpus that the checkpoint was trained on")
    add("--parser", help="where the checkpoint's parser is now")
    add("--json", action="store_true", help="print one JSON object instead of a table")
    add_runtime(parser)


def run(args: Namespace) -> int:
    from docgraph import checkpoint

    saved = checkpoint.load(args.checkpoint)
    named = args.data and args.data.lower() in corpora.NAMES
    corpus = args.data.lower() if named else saved.corpus
    if args.data and not named:
        if args.split:
            raise InputError("--split chooses a part of a named corpus: leave it out when --data is a file")
        split, documents = args.data, read_all([args.data])
    else:
        split = args.split or ("test" if has_test(corpus) else "dev")
        documents = read_split(corpus, saved.files if corpus == saved.corpus else {}, split)
    if not any(document.relations for document in documents):
        cure = f"for a submission file, run: docgraph predict {args.checkpoint} FILE -o result.json"
        raise InputError(f"{split} has no labels to score against; {cure}")
    saved.model.schema.check_fit(documents, split)
    saved.check_held_out(documents)
    scores = evaluate(saved, documents, corpora.scorer(corpus, saved.model.schema.undirected), args.device, args.parser)
    print(json.dumps(scores) if args.json else report(saved, args.checkpoint, split, scores, corpus))
    return 0


def has_test(corpus: str | None) -> bool:
    """Whether there is a labelled test set. DocRED's labels are not public."""
    return corpus not in (None, "docred")


def read_split(corpus: str | None, files: dict[str, list[str]], split: str) -> list[Document]:
    if split in files:
        return read_all(files[split])
    if corpus is None:
        raise InputError(f"this model was trained on files, and has no {split} set: pass --data FILE")
    return corpora.load(corpus, split)


def evaluate(
    saved: "Checkpoint", documents: list[Document], scorer: Scorer, device: str | None, parser: str | None = None
) -> dict[str, Any]:
    from docgraph.devices import choose_device
    from docgraph.graphs import limits
    from docgraph.inference import parser_spec, predict

    model = saved.model.to(choose_device(device))
    for document in documents:  # before the parser spends time on them
        limits.load(model.schema.restrict(document))
    return scorer.score(documents, predict(model, Parser(parser_spec(model, parser))(documents), saved.threshold))


def report(saved: "Checkpoint", name: str | Path, split: str, scores: dict[str, Any], corpus: str | None = None) -> str:
    """A table, under a line that says what was scored."""
    corpus = corpus or saved.corpus
    data = f"{corpus} {split}" if split in ("dev", "test") else split
    if corpus == saved.corpus and split in saved.files:
        data = f"{Path(saved.files[split][0]).name} (given as {split})"
    trained = "train + dev" if saved.refitted else "train"
    heading = f"{name} on {data}; trained on {trained}, epoch {saved.epoch}, threshold {saved.threshold:.3f}"
    return f"{heading}\n{table(scores, published(saved.model.recipe, corpus, split))}"
