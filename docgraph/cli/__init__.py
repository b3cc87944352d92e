"""Document-level relation extraction with DHG and GCGCN."""

import errno
import os
import sys
from argparse import ArgumentParser
from collections.abc import Sequence

from docgraph.cli import eval, predict, train
from docgraph.errors import InputError
from docgraph.memory import settle


def main(argv: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(prog="docgraph", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    modules = {"train": train, "eval": eval, "predict": predict}
    for name, module in modules.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    args = parser.parse_args(argv)
    if "OMP_WAIT_POLICY" not in os.environ:  # threads that spin long make a busy machine several times slower
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    try:
        from docgraph.ops import backend

        settle()
        with backend(args.backend):
            return modules[args.command].run(args)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        return 141
    except InputError as error:
        print(f"docgraph: {error}", file=sys.stderr)
        return 1
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        cure = ("; make room" + ", and continue with --resume" * (args.command == "train")) * full
        place = error.filename or ("standard output" if full else None)
        print(f"docgraph: {place}: {error.strerror}{cure}" if place else f"docgraph: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("docgraph: interrupted" + "; continue with --resume" * (args.command == "train"), file=sys.stderr)
        return 130
