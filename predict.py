"""The same as `docgraph predict`, from a checkout."""

import sys

from docgraph.cli import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
