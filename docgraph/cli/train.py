"""Train a model, choosing its epoch and threshold on the dev set."""

import os
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import Any

import docgraph
from docgraph.cli.options import add_runtime
from docgraph.cli.tables import report
from docgraph.corpora import named
from docgraph.errors import InputError

ARGUMENTS = "train dev test data model recipe seed undirected refit resume init distant curriculum device"
SETTINGS = "encoder vectors parser epochs without terms weak"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", type=str.lower, help="dhg, gcgcn or tagger (default: dhg, or the model of --init)")
    add("--data", type=str.lower, choices=named.NAMES, help="a named corpus")
    add("--train", nargs="+", metavar="FILE", help="your own training files, or those that replace the corpus's")
    add("--dev", metavar="FILE", help="likewise for the dev set")
    add("--test", metavar="FILE", help="likewise for the test set, which is scored once training has ended")
    add("--undirected", action="store_const", const=True, help="relations have no direction (default: as labels show)")
    add("--directed", action="store_const", const=False, dest="undirected", help="they have one")
    add("--distant", action="store_true", help="train on DocRED's distantly supervised documents")
    add("--recipe", type=str.lower, default="default", help="default, paper (its settings), best, or for dhg small")
    add("--encoder", metavar="lstm|HUB_NAME|FOLDER", help="default: lstm")
    add("--vectors", metavar="FILE|HUB_NAME|random", help="GloVe or word2vec, or a hub model's subword table")
    add("--parser", metavar="stanza[:PACKAGE]|spacy:NAME_OR_FOLDER|none", help="for DHG's dependency edges")
    add("--terms", metavar="mesh|none|FILE", help="the names that a tagger links to (default: mesh)")
    add("--weak", nargs="+", metavar="FILE", help="more documents for a tagger, which a program annotated")
    add("--epochs", type=int)
    add("--without", nargs="+", metavar="PART", help="ablations: see docs/results.md")
    add("--set", nargs="+", action="extend", default=[], metavar="NAME=VALUE", help="any setting of models/recipe.py")
    add("--seed", type=int, nargs="+", default=[1], metavar="N", help="several seeds train one after another")
    add("--out", type=Path, metavar="FOLDER", help="where the checkpoint goes (default: runs/MODEL-DATA)")
    add("--resume", action="store_true", help="continue the run in --out, also with more seeds or epochs")
    add("--init", metavar="CHECKPOINT", help="start from this model's architecture and weights")
    add("--curriculum", metavar="CHECKPOINT", help="order the training documents by this model's F1, noisiest first")
    add("--refit", action=BooleanOptionalAction, help="then train anew on train + dev (default: for --data cdr)")
    add_runtime(parser)


def run(args: Namespace) -> int:
    from docgraph import evaluation
    from docgraph.tagging.tagger import History
    from docgraph.training import checkpoint

    settings = settings_of(args)
    model = args.model or (checkpoint.load(args.init).model.recipe.model if args.init else "dhg")
    out = args.out or Path("runs", f"{model}-{args.data or 'own'}")
    saved = docgraph.train(out=out, **{name: getattr(args, name) for name in ARGUMENTS.split()}, **settings).checkpoint
    if os.environ.get("RANK", "0") != "0":
        return 0
    dev = evaluation.recorded(out)
    print(report(out, dev), flush=True)
    # Only a finished protocol goes on to score a corpus's test set.
    if args.test or (evaluation.has_test(saved.corpus, {}) and (saved.refit or len(dev.scores) > 1)):
        precision = "auto" if isinstance(saved, History) else saved.model.precision
        loading = {"device": args.device, "precision": precision, "parser": args.parser}
        print("\n" + report(out, evaluation.examine(out, args.test, None, None if args.test else "test", **loading)))
    return 0


def settings_of(args: Namespace) -> dict[str, Any]:
    flags = {name: getattr(args, name) for name in SETTINGS.split() if getattr(args, name) is not None}
    return dict(map(_setting, args.set)) | flags | ({"precision": args.precision} if args.precision != "auto" else {})


def _setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    name = name.strip().lower().replace("-", "_")
    if name in (*ARGUMENTS.split(), "out", "head", "relabel", "on_epoch"):
        raise InputError(f"--set {text}: there is no such setting; see --help for the flags")
    return name, value
