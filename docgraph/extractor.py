"""Predictions from a trained model."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from docgraph.corpora.parsers import Parser
from docgraph.devices import choose_device
from docgraph.document import Document, Prediction
from docgraph.errors import InputError
from docgraph.graphs import limits
from docgraph.graphs.layout import Layout
from docgraph.models.model import Model
from docgraph.training import checkpoint as checkpoints

BATCH_TOKENS = 4_096  # with padding
WINDOW_TOKENS = 65_536  # how far a stream reads ahead, to batch documents of like length


class Extractor:
    """A trained model, ready for new documents."""

    def __init__(self, model: Model, threshold: float, parser: str | None = None) -> None:
        self.model, self.schema, self.threshold = model, model.schema, threshold
        self.parser = Parser(parser_spec(model, parser), cache=False)

    def check(self, document: Document) -> None:
        """Raise InputError if the document is past a size limit."""
        limits.load(self.schema.restrict(document))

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


def load(checkpoint: str | Path, *, device: str | None = None, parser: str | None = None) -> Extractor:
    """Open a run's folder, or "cdr" for the model in the package. `parser` replaces the one that it names."""
    saved = checkpoints.load(checkpoint)
    return Extractor(saved.model.to(choose_device(device)), saved.threshold, parser)


def parser_spec(model: Model, override: str | None = None) -> str:
    """The parser that a model's documents must go through."""
    if not model.recipe.reads_parses:
        return "none"
    if override and override.strip().lower() == "none":
        raise InputError(f"this model was trained on parses by {model.recipe.parser}: --parser must name a parser")
    return override or model.recipe.parser


@torch.no_grad()
def predict(model: Model, documents: Sequence[Document], threshold: float) -> list[list[Prediction]]:
    """For each parsed document, the relations that score at least `threshold`, best first."""
    model.eval()
    documents = [replace(model.schema.restrict(document), relations=()) for document in documents]
    results: list[list[Prediction]] = [[] for _ in documents]
    for numbers in _batches(model, documents):
        layout = Layout([documents[number] for number in numbers], model.schema)
        scores = model(model.batch(layout).to(model.device)).sigmoid_().mean(0).cpu().numpy()  # [P, R]
        pairs, relations = np.nonzero(scores >= np.float64(threshold))
        order = np.argsort(-scores[pairs, relations], kind="stable")
        pairs, relations = pairs[order], relations[order]
        owner = layout.entity_document.tolist()
        sentences = [
            {bisect_right(layout.documents[at].borders, mention.start) - 1 for mention in entity.mentions}
            for at, entity in zip(owner, layout.entities, strict=True)
        ]
        columns = layout.pair_head[pairs], layout.pair_tail[pairs], relations, scores[pairs, relations]
        for head, tail, relation, score in zip(*(column.tolist() for column in columns), strict=True):
            shared = tuple(sorted(sentences[head] & sentences[tail]))
            found = Prediction(
                layout.entities[head], layout.entities[tail], model.schema.relations[relation], score, shared
            )
            results[numbers[owner[head]]].append(found)
    return results


def _batches(model: Model, documents: Sequence[Document]) -> Iterator[list[int]]:
    """The documents that have a candidate pair, by length, in batches no heavier than one document may be."""
    batch: list[int] = []
    total = 0.0
    for number in sorted(range(len(documents)), key=lambda number: len(documents[number].tokens)):
        document = documents[number]
        if not model.schema.candidates(document):
            continue
        load = limits.load(document)
        if batch and (total + load > 1 or (len(batch) + 1) * len(document.tokens) > BATCH_TOKENS):
            yield batch
            batch, total = [], 0.0
        batch.append(number)
        total += load
    if batch:
        yield batch
