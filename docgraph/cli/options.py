"""The flags that every command has."""

from argparse import ArgumentParser


def add_runtime(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--backend", choices=["native", "reference"], default="native", help="our kernels, or their PyTorch references"
    )
    parser.add_argument("--device", help="cpu, cuda, cuda:1, ... (default: a GPU if there is one)")
