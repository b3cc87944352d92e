"""Score a checkpoint, or a folder of seeds, on a labelled corpus."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from docgraph.cli.options import add_runtime
from docgraph.cli.tables import report
from docgraph.corpora import named


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", help="a run's --out folder, hf://user/name, or cdr or tagger for those in the package")
    add("--split", type=str.lower, choices=["dev", "test"], help="default: test if it has labels, else dev")
    add("--data", metavar="NAME_OR_FILE", help="default: the corpus that the checkpoint was trained on")
    add("--parser", help="where the checkpoint's parser is now")
    add("--raw", action="store_true", help="score relations from the text alone, with a tagger's mentions")
    add("--tagger", metavar="FOLDER", help="the tagger for --raw (default: the one in the package)")
    add("--json", action="store_true", help="print one JSON object instead of a table")
    add("--submission", metavar="FILE", help="instead of scoring DocRED's test set, write its predictions for CodaLab")
    add_runtime(parser)


def run(args: Namespace) -> int:
    from docgraph import evaluation

    loading = {"device": args.device, "precision": args.precision, "parser": args.parser}
    corpus = args.data.lower() if args.data and args.data.lower() in named.NAMES else None
    file = None if corpus else args.data
    if args.submission:
        evaluation.submit(args.checkpoint, Path(args.submission), file, corpus, args.split, **loading)
        return 0
    result = evaluation.examine(args.checkpoint, file, corpus, args.split, raw=args.raw, tagger=args.tagger, **loading)
    print(json.dumps(evaluation.combined(result.scores)) if args.json else report(args.checkpoint, result))
    return 0
