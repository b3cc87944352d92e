"""Documents to relations, with a trained model."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from docgraph import limits
from docgraph.cache import reveal
from docgraph.corpora.parsers import Parser
from docgraph.devices import choose_device, choose_precision
from docgraph.document import Document, Prediction
from docgraph.errors import InputError
from docgraph.models import Recipe
from docgraph.training import checkpoint as checkpoints
from docgraph.training.checkpoint import Checkpoint
from docgraph.training.predict import predict

WINDOW_TOKENS = 65_536  # how far a stream reads ahead, to batch documents of like length


class Extractor:
    """A trained model, ready for new documents."""

    def __init__(self, checkpoint: Checkpoint, parser: str | None = None) -> None:
        self.checkpoint, self.model, self.threshold = checkpoint, checkpoint.model, checkpoint.threshold
        self.schema = self.model.schema
        self.parser = Parser(parser_spec(self.model.recipe, parser), cache=False, device=self.model.device)

    def check(self, document: Document) -> None:
        """Raise InputError if the document is past a size limit."""
        limits.check(self.schema.restrict(document))

    def candidates(self, document: Document) -> int:
        return self.schema.candidates(document)

    def predict(self, document: Document, threshold: float | None = None) -> list[Prediction]:
        """The document's relations, best first."""
        [(_, predictions)] = self.stream([document], threshold)
        return predictions

    def stream(
        self, documents: Iterable[Document], threshold: float | None = None
    ) -> Iterator[tuple[Document, list[Prediction]]]:
        """Each document with its relations, in the input's order and in constant memory."""
        window, tokens = [], 0
        for document in documents:
            self.check(document)
            window.append(document)
            tokens += len(document.tokens) + 32  # empty documents take room too
            if tokens >= WINDOW_TOKENS:
                yield from self._flush(window, threshold)
                window, tokens = [], 0
        yield from self._flush(window, threshold)

    def _flush(self, window: list[Document], threshold: float | None) -> Iterator[tuple[Document, list[Prediction]]]:
        found = predict(self.model, self.parser(window), self.threshold if threshold is None else threshold)
        return zip(window, found, strict=True)


def load(
    checkpoint: str | Path,
    *,
    device: str | None = None,
    precision: str = "auto",
    parser: str | None = None,
    model: type | None = None,
    head: type | None = None,
) -> Extractor:
    """Open a run's folder, "hf://user/name" on the Hugging Face hub, or "cdr" for the model in the package.

    `parser` replaces the one that it names. `model` and `head` are your own classes, if it was trained with any.
    """
    saved, where = checkpoints.load(checkpoint, [own for own in (model, head) if own]), choose_device(device)
    saved.model.to(where).precision = choose_precision(precision, where, saved.model.recipe.encoder != "lstm")
    return Extractor(saved, parser)


def parser_spec(recipe: Recipe, override: str | None = None) -> str:
    """The parser that a model's documents must go through."""
    if not recipe.reads_parses:
        return "none"
    if override and override.strip().lower() == "none":
        raise InputError(f"this model was trained on parses by {recipe.parser}: --parser must name a parser")
    library, colon, name = recipe.parser.partition(":")
    return override or library + colon + reveal(name)
