"""Document-level relation extraction: DHG and GCGCN on hand-written kernels."""

from pathlib import Path
from typing import TYPE_CHECKING

from docgraph.document import Document, Entity, Mention, Prediction, Relation
from docgraph.errors import InputError
from docgraph.formats.files import read_all
from docgraph.formats.text import build_document

if TYPE_CHECKING:
    from docgraph.extractor import Extractor

__all__ = ["Document", "Entity", "InputError", "Mention", "Prediction", "Relation", "build_document", "load", "read"]


def load(checkpoint: str | Path, *, device: str | None = None, parser: str | None = None) -> "Extractor":
    """Open a run's folder, or "cdr" for the model in the package. `parser` replaces the one that it names."""
    from docgraph import (
        extractor as inference,  # importing torch takes seconds, which `docgraph --help` should not wait for
    )

    return inference.load(checkpoint, device=device, parser=parser)


def read(*paths: str | Path) -> list[Document]:
    """The documents of files in any supported format."""
    return read_all(paths)
