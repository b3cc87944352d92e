"""The same as `docgraph eval`, from a checkout."""

import sys

from docgraph.cli import main

if __name__ == "__main__":
    sys.exit(main(["eval", *sys.argv[1:]]))
