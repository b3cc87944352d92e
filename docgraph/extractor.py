"""From documents, or plain text, to relations."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from docgraph import limits
from docgraph.cache import reveal
from docgraph.corpora.parsers import Parser
from docgraph.devices import choose_device, choose_precision
from docgraph.document import Document, Prediction
from docgraph.errors import InputError
from docgraph.formats.text import raw_document
from docgraph.models import Recipe
from docgraph.training import checkpoint as checkpoints
from docgraph.training.checkpoint import Checkpoint
from docgraph.training.predict import predict

if TYPE_CHECKING:
    from docgraph.tagging import Tagger

Result = tuple[Document, list[Prediction]]
Names = str | Sequence[str] | None

WINDOW_TOKENS = 65_536  # how far a stream reads ahead, to batch documents of like length
READY_TYPES = ("Chemical", "Disease")  # what the tagger in the package finds
NO_TAGGER = (
    "the built-in tagger finds only Chemical and Disease, which are not this model's types; "
    "give documents with mentions, or your own tagger (--tagger FOLDER)"
)


class Wanted(NamedTuple):
    """Which predictions are returned."""

    threshold: float
    relations: tuple[str, ...]


class Extractor:
    """A trained model, ready for new documents."""

    def __init__(
        self, checkpoint: Checkpoint, parser: str | None = None, tagger: "Tagger | None" = None, relations: Names = None
    ) -> None:
        self.checkpoint, self.model, self.threshold = checkpoint, checkpoint.model, checkpoint.threshold
        self.schema, self.own_tagger = self.model.schema, tagger
        self.parser = Parser(parser_spec(self.model.recipe, parser), cache=False, device=self.model.device)
        self.relations = self.named(checkpoint.shown or self.schema.relations if relations is None else relations)

    def predict(
        self, document: Document | str, threshold: float | None = None, relations: Names = None
    ) -> list[Prediction]:
        """The relations of a document or a text, best first."""
        [(_, predictions)] = self.stream([document], threshold, relations)
        return predictions

    def stream(
        self, documents: Iterable[Document | str], threshold: float | None = None, relations: Names = None
    ) -> Iterator[Result]:
        """Each document, tagged if it brought no mentions, with its relations: in order, and in constant memory.

        An error is raised only after all the good documents that were read have been given.
        """
        if isinstance(documents, str):
            raise InputError(
                "stream takes documents or texts, not one string: use predict(text), or docgraph.read(path)"
            )
        return self._stream(documents, self.wanted(threshold, relations))

    def _stream(self, documents: Iterable[Document | str], wanted: Wanted) -> Iterator[Result]:
        for window, failure in self._windows(documents):
            results = self.attempt(window, wanted)
            yield from (result for result in results if not isinstance(result, InputError))
            if error := next((result for result in results if isinstance(result, InputError)), failure):
                raise error

    def _windows(self, documents: Iterable[Document | str]) -> Iterator[tuple[list[Document], Exception | None]]:
        """The last comes with the error that ended the input, if one did. Nothing is read past that."""
        window, tokens = [], 0
        try:
            for number, given in enumerate(documents):
                window.append(self._admitted(given, number))
                tokens += len(window[-1].tokens) + 32  # empty documents take room too
                if tokens >= WINDOW_TOKENS:
                    yield window, None
                    window, tokens = [], 0
        except Exception as error:
            yield window, error
        else:
            yield window, None

    def _admitted(self, given: Document | str, number: int) -> Document:
        if not isinstance(given, Document | str):
            raise InputError(f"{given!r:.40} is neither a document nor a text: for a file, use docgraph.read(path)")
        document = raw_document(str(number), given) if isinstance(given, str) else given
        if not document.annotated and not self.tags:
            if isinstance(given, str):
                raise InputError(f"text must be tagged, but {NO_TAGGER}")
            warnings.warn(f"documents with no mentions give no relations: {NO_TAGGER}", stacklevel=4)
        self.check(document)
        return document

    def attempt(self, documents: Sequence[Document], wanted: Wanted) -> list[Result | InputError]:
        """Score the documents together. One that is past a limit has its error in its place."""
        ready, errors = dict(enumerate(documents)), {}

        def refuse(numbers: list[int]) -> None:
            for number in numbers:
                try:
                    self.check(ready[number])
                except InputError as error:
                    errors[number] = error
                    del ready[number]

        refuse(list(ready))
        if self.tags and (raw := [number for number, document in ready.items() if not document.annotated]):
            ready.update(zip(raw, (self.own_tagger or ready_tagger())([ready[n] for n in raw]), strict=True))
            refuse(raw)
        found = iter(predict(self.model, self.parser(list(ready.values())), wanted.threshold) if ready else ())
        return [
            errors.get(n) or (ready[n], [p for p in next(found) if p.relation in wanted.relations])
            for n in range(len(documents))
        ]

    def wanted(self, threshold: float | None = None, relations: Names = None) -> Wanted:
        """A caller's choices, checked, and the checkpoint's where there is none."""
        threshold = self.threshold if threshold is None else threshold
        if not (isinstance(threshold, Real) and 0 <= threshold <= 1):
            raise InputError(f"a threshold of {threshold!r} is not a score; give a number from 0 to 1")
        return Wanted(float(threshold), self.relations if relations is None else self.named(relations))

    def named(self, relations: str | Sequence[str]) -> tuple[str, ...]:
        """The model's spelling of relations that are named in any letter case."""
        names, known = [relations] if isinstance(relations, str) else list(relations), self.schema.relation_number
        unknown = [name for name in names if str(name).casefold() not in known]
        if unknown or not names:
            cause = f"the model knows no relation {unknown[0]!r}" if unknown else "no relation is named"
            raise InputError(f"{cause}: choose from {', '.join(self.schema.relations)}")
        return tuple(self.schema.relations[known[name.casefold()]] for name in names)

    @property
    def tags(self) -> bool:
        """Whether a tagger serves this model."""
        return self.own_tagger is not None or all(map(self.schema.knows, READY_TYPES))

    def check(self, document: Document) -> None:
        """Raise InputError if the document is past a size limit."""
        limits.check(self.schema.restrict(document))

    def candidates(self, document: Document) -> int:
        return self.schema.candidates(document)


@cache
def ready_tagger() -> "Tagger":
    """The one in the package, loaded when it is first needed."""
    return _load_tagger(None)


def _load_tagger(folder: str | Path | None) -> "Tagger":
    from docgraph.tagging import load

    return load(folder)


def load(
    checkpoint: str | Path,
    *,
    device: str | None = None,
    precision: str = "auto",
    parser: str | None = None,
    tagger: str | Path | None = None,
    relations: Names = None,
    model: type | None = None,
    head: type | None = None,
) -> Extractor:
    """Open a run's folder, "hf://user/name" on the Hugging Face hub, or "cdr" for the model in the package.

    `parser` replaces the one that it names, `tagger` is the folder of your own, and `relations` are those to return.
    `model` and `head` are your own classes, if it was trained with any.
    """
    saved, where = checkpoints.load(checkpoint, [own for own in (model, head) if own]), choose_device(device)
    saved.model.to(where).precision = choose_precision(precision, where, saved.model.recipe.encoder != "lstm")
    return Extractor(saved, parser, None if tagger is None else _load_tagger(tagger), relations)


def parser_spec(recipe: Recipe, override: str | None = None) -> str:
    """The parser that a model's documents must go through."""
    if not recipe.reads_parses:
        return "none"
    if override and override.strip().lower() == "none":
        raise InputError(f"this model was trained on parses by {recipe.parser}: --parser must name a parser")
    library, colon, name = recipe.parser.partition(":")
    return override or library + colon + reveal(name)
