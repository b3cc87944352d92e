"""Document-level relation extraction: DHG and GCGCN on hand-written kernels."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from docgraph.document import Document, Entity, Mention, Prediction, Relation
from docgraph.errors import InputError

if TYPE_CHECKING:
    from docgraph.evaluation import evaluate
    from docgraph.experiment import train
    from docgraph.extractor import load
    from docgraph.formats.text import build_document

__all__ = [
    "Document",
    "Entity",
    "InputError",
    "Mention",
    "Prediction",
    "Relation",
    "build_document",
    "evaluate",
    "load",
    "read",
    "train",
]
_HOMES = {"build_document": "formats.text", "evaluate": "evaluation", "load": "extractor", "train": "experiment"}


def __getattr__(name: str) -> Any:
    """Importing torch takes seconds, which `docgraph --help` should not wait for."""
    if name in _HOMES:
        return getattr(importlib.import_module(f"docgraph.{_HOMES[name]}"), name)
    if name in ("models", "nn", "ops", "tagging"):
        return importlib.import_module(f"docgraph.{name}")
    raise AttributeError(f"module 'docgraph' has no attribute {name!r}")


def read(*paths: str | Path) -> list[Document]:
    """The documents of files in any supported format."""
    from docgraph.formats.files import read_all

    return read_all(paths)
