"""The flags that every command has."""

from argparse import ArgumentParser


def add_runtime(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--backend", choices=["native", "reference"], default="native", help="our kernels, or their PyTorch references")
    add("--device", help="cpu, cuda, cuda:1, ... (default: a GPU if there is one)")
    add(
        "--precision",
        type=str.lower,
        choices=["auto", "float32", "bfloat16"],
        default="auto",
        help="auto is the fastest that the processor has, and float32 is exact",
    )
