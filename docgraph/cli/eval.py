"""Score a checkpoint on a labelled corpus."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from docgraph.cli.options import add_runtime
from docgraph.cli.predict import open_output
from docgraph.corpora import named as corpora
from docgraph.corpora.parsers import Parser
from docgraph.document import Document, Prediction
from docgraph.errors import InputError
from docgraph.formats.docred import write_submission
from docgraph.formats.files import read_all
from docgraph.published import published
from docgraph.training.scores import table

if TYPE_CHECKING:
    from docgraph.training.checkpoint import Checkpoint


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", help="a run's --out folder, or cdr for the model in the package")
    add("--split", type=str.lower, choices=["dev", "test"], help="default: test if it has labels, else dev")
    add("--data", metavar="NAME_OR_FILE", help="default: the corpus that the checkpoint was trained on")
    add("--parser", help="where the checkpoint's parser is now")
    add("--json", action="store_true", help="print one JSON object instead of a table")
    add("--submission", metavar="FILE", help="instead of scoring DocRED's test set, write its predictions for CodaLab")
    add_runtime(parser)


def run(args: Namespace) -> int:
    from docgraph.training import checkpoint

    if args.submission and Path(args.submission).exists():  # it may be one of the corpus's own files
        raise InputError(f"{args.submission} exists: remove it, or give --submission another name")
    saved = checkpoint.load(args.checkpoint)
    named = args.data and args.data.lower() in corpora.NAMES
    corpus = args.data.lower() if named else saved.corpus
    if args.data and not named:
        if args.split:
            raise InputError("--split chooses a part of a named corpus: leave it out when --data is a file")
        split, documents = args.data, read_all([args.data])
    else:
        split = args.split or ("test" if has_test(corpus) or args.submission else "dev")
        documents = read_split(corpus, saved.files if corpus == saved.corpus else {}, split)
    if args.submission:
        with open_output(args.submission) as file:
            write_submission(zip(documents, predictions(saved, documents, args.device, args.parser), strict=True), file)
        return 0
    if not any(document.relations for document in documents):
        raise InputError(f"{split} has no labels to score against: use predict, or for DocRED --submission result.json")
    saved.model.schema.check_fit(documents, split)
    saved.check_held_out(documents)
    scorer = corpora.scorer(corpus, saved.model.schema.undirected)
    scores = scorer.score(documents, predictions(saved, documents, args.device, args.parser))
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


def predictions(
    saved: "Checkpoint", documents: list[Document], device: str | None, parser: str | None = None
) -> list[list[Prediction]]:
    from docgraph.devices import choose_device
    from docgraph.extractor import parser_spec, predict
    from docgraph.graphs import limits

    model = saved.model.to(choose_device(device))
    for document in documents:  # before the parser spends time on them
        limits.load(model.schema.restrict(document))
    return predict(model, Parser(parser_spec(model, parser))(documents), saved.threshold)


def report(saved: "Checkpoint", name: str | Path, split: str, scores: dict[str, Any], corpus: str | None = None) -> str:
    """A table, under a line that says what was scored."""
    corpus = corpus or saved.corpus
    data = f"{corpus} {split}" if split in ("dev", "test") else split
    if corpus == saved.corpus and split in saved.files:
        data = f"{Path(saved.files[split][0]).name} (given as {split})"
    trained = "train + dev" if saved.refitted else "train"
    heading = f"{name} on {data}; trained on {trained}, epoch {saved.epoch}, threshold {saved.threshold:.3f}"
    return f"{heading}\n{table(scores, published(saved.model.recipe, corpus, split))}"
