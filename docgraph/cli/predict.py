"""Find the relations in your own documents."""

from argparse import ArgumentParser, Namespace
from dataclasses import fields

from docgraph.cli.options import add_runtime
from docgraph.job.options import FORMATS, Options


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", metavar="CHECKPOINT", help="a folder that train wrote, or cdr for the ready model")
    add(
        "inputs",
        metavar="INPUT",
        nargs="+",
        help="text, PubMed XML, MEDLINE, CSV, PubTator, BioC, DocRED or JSON Lines, plain or gzip; a folder of them; "
        "or - for standard input",
    )
    add(
        "-o",
        "--output",
        metavar="FILE",
        help="a .jsonl, .csv, .tsv, .pubtator, .json (DocRED submission) or .html file (default: standard output)",
    )
    add("--format", type=str.lower, choices=FORMATS, help="the output's format (default: its extension, or jsonl)")
    add("--summary", metavar="TABLE", help="a .csv or .tsv file with a row for each head, relation and tail")
    add("--threshold", type=float, help="keep scores from this value up, 0 to 1 (default: the checkpoint's)")
    add("--relations", metavar="NAME", nargs="+", help="the relations to return (default: the checkpoint's)")
    add("--gold", action="store_true", help="in the HTML page, mark right, wrong and missed against the input")
    add("--tagger", metavar="FOLDER", help="your own tagger, for documents that bring no mentions")
    add("--parser", help="where the checkpoint's parser is now, such as spacy:FOLDER")
    add("--workers", metavar="N", type=int, help="how many processes compute (default: one for each core)")
    add_runtime(parser)


def run(args: Namespace) -> int:
    from docgraph.job.run import run

    return run(Options(**{field.name: getattr(args, field.name) for field in fields(Options)}))
