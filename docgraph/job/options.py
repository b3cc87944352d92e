"""What a job is asked to do. docs/predict.md explains each option."""

from dataclasses import dataclass

FORMATS = ("jsonl", "csv", "tsv", "pubtator", "json", "html")


@dataclass(frozen=True)
class Options:
    checkpoint: str
    inputs: list[str]
    output: str | None = None
    format: str | None = None
    summary: str | None = None
    threshold: float | None = None
    relations: list[str] | None = None
    gold: bool = False
    parser: str | None = None
    tagger: str | None = None
    workers: int | None = None
    device: str | None = None
    precision: str = "auto"
    backend: str = "native"
