"""Train a model, choosing its epoch and threshold on the dev set."""

import os
import statistics
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from docgraph import recipes
from docgraph.cli.eval import has_test, predictions, read_split, report
from docgraph.cli.options import add_runtime
from docgraph.corpora import named as corpora
from docgraph.corpora.parsers import Parser
from docgraph.errors import InputError
from docgraph.recipes import Recipe
from docgraph.schema import Schema

if TYPE_CHECKING:
    from docgraph.training.checkpoint import Checkpoint
    from docgraph.training.protocol import Experiment


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", type=str.lower, choices=list(recipes.RECIPES), help="default: dhg, or the model of --init")
    add("--data", type=str.lower, choices=corpora.NAMES, help="a named corpus")
    add("--train", nargs="+", metavar="FILE", help="your own training files, or those that replace the corpus's")
    add("--dev", metavar="FILE", help="likewise for the dev set")
    add("--undirected", action="store_true", help="relations have no direction")
    add("--distant", action="store_true", help="train on DocRED's distantly supervised documents")
    add("--recipe", default="default", help="default, paper (its hyperparameters), best, or for dhg small")
    add("--encoder", metavar="lstm|HUB_NAME|FOLDER", help="default: lstm")
    add("--vectors", metavar="FILE|HUB_NAME|random", help="GloVe or word2vec, or a hub model's subword table")
    add("--parser", metavar="stanza[:PACKAGE]|spacy:NAME_OR_FOLDER|none", help="for DHG's dependency edges")
    add("--epochs", type=int)
    parts = "; ".join(f"{model}: {', '.join(names)}" for model, names in recipes.ABLATIONS.items())
    add("--without", nargs="+", type=str.lower, metavar="PART", help=f"ablations ({parts})")
    add("--set", nargs="+", action="extend", default=[], metavar="NAME=VALUE", help="any setting in recipes.py")
    add("--seed", type=int, nargs="+", default=[1], metavar="N", help="several seeds train one after another")
    add("--out", type=Path, metavar="FOLDER", help="where the checkpoint goes (default: runs/MODEL-DATA)")
    add("--resume", action="store_true", help="continue the interrupted run in --out")
    add("--init", metavar="CHECKPOINT", help="start from this model's architecture and weights")
    add("--curriculum", metavar="CHECKPOINT", help="order the training documents by this model's F1, noisiest first")
    add("--refit", action="store_true", help="then retrain on train + dev, with the chosen epochs and threshold")
    add_runtime(parser)


def run(args: Namespace) -> int:
    from torch import distributed

    from docgraph.training import checkpoint

    _check(args)
    init = checkpoint.load(args.init) if args.init else None
    recipe = _recipe(args, init)
    out = args.out or Path("runs") / f"{recipe.model}-{args.data or 'own'}"
    if out.is_file():
        raise InputError(f"{out} is a file: --out takes a folder")
    used = any(path.is_file() and path.suffix != ".partial" for path in out.rglob("*"))
    if used and not (args.resume and (out / "run.json").exists()):
        cure = "pass --resume to continue its run, or " * (out / "run.json").exists()
        raise InputError(f"{out} is not empty: {cure}choose another --out")

    experiment = _experiment(args, recipe, init)
    parallel = int(os.environ.get("WORLD_SIZE", 1)) > 1  # under torchrun
    if parallel:  # the first process scores dev while the others wait
        distributed.init_process_group(
            "nccl" if experiment.device.type == "cuda" else "gloo", timeout=timedelta(hours=3)
        )
    try:
        folders = {seed: out / f"seed-{seed}" if len(args.seed) > 1 else out for seed in args.seed}
        with experiment.claim(out, args.seed):
            scores = {folder: experiment.run(seed, folder) for seed, folder in folders.items()}
    finally:
        if parallel:
            distributed.destroy_process_group()
    if not parallel or os.environ["RANK"] == "0":
        _summarise(experiment, scores)
    return 0


def _check(args: Namespace) -> None:
    if not args.data and not (args.train and args.dev):
        raise InputError("name a corpus with --data, or give your own with both --train and --dev")
    if args.distant and (args.data != "docred" or args.train):
        raise InputError("--distant is the training set of --data docred, and excludes --train")
    if not all(0 <= seed < 2**63 for seed in args.seed) or len(set(args.seed)) < len(args.seed):
        raise InputError("--seed takes distinct whole numbers from 0 up")


def _recipe(args: Namespace, init: "Checkpoint | None") -> Recipe:
    changes = dict(recipes.setting(text) for text in args.set)
    flags = {name: getattr(args, name) for name in ("model", "encoder", "vectors", "parser", "epochs")}
    flags["without"] = args.without and tuple(sorted(set(args.without)))
    changes |= {name: value for name, value in flags.items() if value is not None}
    if init:
        fixed = init.model.recipe.architecture()
        if clashes := [name for name in fixed if changes.get(name, fixed[name]) != fixed[name]]:
            raise InputError(f"the --init checkpoint has another {', '.join(clashes)}: leave that setting out")
        changes = {"parser": init.model.recipe.parser} | changes | fixed
    recipe = recipes.choose(changes.get("model", "dhg"), args.recipe.lower(), args.data, changes.get("encoder", "lstm"))
    recipe = replace(recipe, **changes)
    library, _, name = recipe.parser.partition(":")
    if library.lower() == "spacy" and name and Path(name).is_dir():  # the checkpoint will be used from elsewhere
        recipe = replace(recipe, parser=f"spacy:{Path(name).absolute()}")
    if init and recipe.reads_parses != init.model.recipe.reads_parses:
        raise InputError(f"the --init checkpoint was trained with --parser {init.model.recipe.parser}: keep that")
    return recipe


def _experiment(args: Namespace, recipe: Recipe, init: "Checkpoint | None") -> "Experiment":
    import torch

    from docgraph.devices import choose_device
    from docgraph.extractor import parser_spec
    from docgraph.graphs import limits
    from docgraph.training import checkpoint
    from docgraph.training.examples import agreement
    from docgraph.training.protocol import Experiment

    device = choose_device(args.device)
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", device.index or 0)))
        torch.cuda.set_device(device)
    parser = Parser(recipe.parser)
    teacher = checkpoint.load(args.curriculum) if args.curriculum else None
    given = {"train": args.train, "dev": args.dev and [args.dev]}
    files = {split: [str(Path(name).absolute()) for name in names] for split, names in given.items() if names}
    dev = read_split(args.data, files, "dev")
    train = read_split(args.data, files, "distant" if args.distant else "train")
    if not any(document.relations for document in dev):
        raise InputError(f"{args.dev} has no relations, and the epoch and threshold are chosen on it: give labels")
    schema = Schema.learn(train, args.undirected or bool(init and init.model.schema.undirected))
    if init:
        init.check_held_out(dev)
        schema = init.model.schema.continued(schema)
    schema.check_fit(dev, args.dev or "dev")
    for document in (*train, *dev):
        limits.load(schema.restrict(document))
    if teacher:
        parsed = Parser(parser_spec(teacher.model))(train)
        f1 = agreement(teacher.model.to(device), teacher.threshold, parsed)
        train = [train[number] for number in sorted(range(len(train)), key=f1.__getitem__)]
    if recipe.reads_parses:
        train, dev = parser(train), parser(dev)
    scorer = corpora.scorer(args.data, schema.undirected)
    print(f"{recipe.model} on {device}: {len(train):,} training and {len(dev):,} dev documents", file=sys.stderr)
    return Experiment(recipe, schema, train, dev, scorer, device, args.data, files, init, args.refit, bool(teacher))


def _summarise(experiment: "Experiment", scores: dict[Path, dict[str, Any]]) -> None:
    """The dev table of the run with the median dev F1. Only a finished protocol goes on to score the test set."""
    from docgraph.training import checkpoint

    f1 = {folder: found.get("filtered", found)["f1"] for folder, found in scores.items()}
    median = sorted(f1, key=f1.__getitem__)[(len(f1) - 1) // 2]
    if len(f1) > 1:
        for folder, value in f1.items():
            print(f"{folder}: dev F1 {value:.2f}" + " (the median)" * (folder == median))
        mean, deviation = statistics.mean(f1.values()), statistics.stdev(f1.values())
        print(f"mean {mean:.2f}, deviation {deviation:.2f}, from {min(f1.values()):.2f} to {max(f1.values()):.2f}\n")
    selection = median / "selection" if experiment.refit else median
    print(report(checkpoint.load(selection), selection, "dev", scores[median]))
    if (experiment.refit or len(f1) > 1) and has_test(experiment.corpus):
        saved = checkpoint.load(median)
        test = read_split(saved.corpus, {}, "test")
        found = predictions(saved, test, str(experiment.device))
        print("\n" + report(saved, median, "test", experiment.scorer.score(test, found)))
