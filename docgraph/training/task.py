"""Relation extraction as the training loop sees it: noisy tokens, labels, the loss, and the score on dev."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from docgraph.document import Document
from docgraph.models.batch import Batch, Layout
from docgraph.models.labels import gold, marks
from docgraph.models.model import Model
from docgraph.schema import Schema
from docgraph.training import checkpoint
from docgraph.training.checkpoint import Checkpoint
from docgraph.training.checks import fingerprint
from docgraph.training.loop import chunks
from docgraph.training.predict import predict
from docgraph.training.scores import Scorer

FLOOR = 0.01  # the lowest threshold that is considered
Labels = tuple[Tensor, Tensor]  # gold [P, R], and weights [P, 1] or [P, R]
Relabel = Callable[[Layout, Tensor, Tensor], Labels]


class RelationTask:
    def __init__(
        self,
        start: Checkpoint,
        train: Sequence[Document],
        dev: Sequence[Document],
        scorer: Scorer,
        relabel: Relabel | None = None,
    ) -> None:
        self.start, self.model, self.dev, self.scorer, self.relabel = start, start.model, dev, scorer, relabel
        recipe = self.model.recipe
        self.rare = rare_words(train) if recipe.encoder == "lstm" and recipe.vectors == "random" else set()
        if recipe.priors:  # a second copy of a document would tell it its own labels
            distinct = list({fingerprint(document): document for document in train}.values())
            for member in self.model.members:
                member.head.priors.learn(Layout(part, self.model.schema) for part in chunks(distinct, 256))

    def example(self, documents: Sequence[Document], rng: np.random.Generator) -> tuple[Batch, Labels]:
        layout = Layout(documents, self.model.schema)
        batch = self.model.batch(layout, noisy_tokens(layout, self.model.recipe.masking, self.rare, rng))
        gold, weights = labels(layout, self.model.schema, self.scorer)
        return batch, self.relabel(layout, gold, weights) if self.relabel else (gold, weights)

    def loss(self, logits: list[Tensor], labels: Labels) -> Tensor:
        gold, weights = labels
        losses = [member.head.loss(each, gold) for member, each in zip(self.model.members, logits, strict=True)]
        return (torch.stack(losses) * weights).sum() / len(losses)

    def score(self, model: Model) -> dict[str, Any]:
        if not self.dev:
            return {}
        threshold, f1 = self.scorer.best_threshold(self.dev, predict(model, self.dev, FLOOR), FLOOR)
        return {"dev_f1": f1, "threshold": threshold}

    def save(self, model: Model, line: dict[str, Any], folder: Path) -> None:
        threshold = line.get("threshold", self.start.threshold)
        checkpoint.save(replace(self.start, model=model, threshold=threshold, epoch=line["epoch"]), folder)


def rare_words(documents: Sequence[Document]) -> set[str]:
    count = Counter(token.lower() for document in documents for token in document.tokens)
    return {word for word, times in count.items() if times == 1}


def noisy_tokens(layout: Layout, masking: float, rare: set[str], rng: np.random.Generator) -> list[str]:
    """Hide whole entities behind their type's name, so that the model reads the context rather than learning names
    by heart; and make half of the `rare` words unknown, so that the unknown word's vector is trained.
    """
    tokens = list(layout.tokens)
    if rare:
        tokens = ["" if token.lower() in rare and rng.random() < 0.5 else token for token in tokens]
    hidden = np.append(rng.random(len(layout.entities)) < masking, False)
    entity = layout.word_entity()
    for word in np.flatnonzero(hidden[entity]).tolist():
        tokens[word] = layout.entities[entity[word]].type.lower()
    return tokens


def labels(layout: Layout, schema: Schema, scorer: Scorer) -> tuple[Tensor, Tensor]:
    """The gold matrix [P, R], and each pair's weight [P, 1] in the loss: 0 where the corpus's scorer leaves it out."""
    ignored = marks(layout, schema, lambda document: [(head, tail, 0) for head, tail in scorer.ignored(document)], 1)
    return torch.from_numpy(gold(layout, schema)), torch.from_numpy(1 - ignored)
