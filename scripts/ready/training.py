"""Training, on the package's own optimiser step."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from docgraph import Document
from docgraph.corpora.vectors import DEVIATION, load_vectors
from docgraph.models.batch import Batch
from docgraph.models.dhg import RECIPES
from docgraph.models.model import Model
from docgraph.models.vocabulary import Vocabulary
from docgraph.progress import progress
from docgraph.schema import Schema
from docgraph.training.checkpoint import Checkpoint
from docgraph.training.loop import chunks
from docgraph.training.scores import Scorer
from docgraph.training.step import Trainer
from docgraph.training.task import RelationTask
from scripts.ready.lessons import Lessons

RECIPE = replace(RECIPES["small"], model="dhg", precision="float32", warmup=0.03, decay=True, batch_size=4)
SCHEMA = Schema(("Chemical", "Disease"), ("CID", "treats"), (("Chemical", "Disease"),))
WIDE = 384  # columns of BERT's table that the model's own are learnt from
COMMON = 2_500  # subwords that also get a vector of their own


class Student(nn.Module):
    """The model, with a subword table that is learnt: a linear map of BERT's, plus a vector for each common subword.

    The map carries what is learnt over to words that training never shows. `finished` folds both into a plain table.
    """

    def __init__(self, texts: Iterable[Document]) -> None:
        super().__init__()
        tokenizer, table = load_vectors(RECIPE.vectors, WIDE, Counter())
        vocabulary, width = Vocabulary(tokenizer), RECIPE.vector_width
        self.wide: Tensor
        self.slot: Tensor
        self.register_buffer("wide", torch.from_numpy(table * (DEVIATION / table[:, :width].std())), persistent=False)
        self.register_buffer("slot", torch.zeros(len(table), dtype=torch.int64))
        counts = Counter(piece for text in texts for token in text.tokens for piece in vocabulary.pieces(token))
        self.slot[[piece for piece, _ in counts.most_common(COMMON)]] = torch.arange(1, COMMON + 1)
        self.narrow = nn.Parameter(torch.eye(WIDE, width))
        self.own = nn.Embedding.from_pretrained(torch.zeros(COMMON + 1, width), freeze=False, padding_idx=0)
        self.model = Model(RECIPE, SCHEMA, vocabulary, self.wide[:, :width])
        self.model.members[0].head.start_from(0.15)
        self.encoder().table = None  # until `forward` or `finished` makes it

    def encoder(self) -> Any:
        return self.model.members[0].encoder

    def rows(self, pieces: Tensor) -> Tensor:
        return self.wide[pieces] @ self.narrow + 3 * self.own(self.slot[pieces])  # 3: these learn too slowly otherwise

    def forward(self, batch: Batch) -> list[Tensor]:
        pieces, places = batch.words[0].unique(return_inverse=True)
        self.encoder().table = self.rows(pieces)
        logits = self.model(batch._replace(words=(places, *batch.words[1:])))
        self.encoder().table = None
        return logits

    @torch.no_grad()
    def finished(self) -> Model:
        table = self.rows(torch.arange(len(self.wide))).half()
        model = Model(RECIPE, SCHEMA, self.model.vocabulary, table)
        model.load_state_dict(self.model.state_dict() | {"members.0.encoder.table": table})
        return model.eval()


def learn(
    student: Student,
    lessons: Lessons,
    abstracts: Sequence[Sequence[Document]],
    short_texts: int,
    lr: float,
    dropout: float,
) -> None:
    """A step for each group of `abstracts`, with so many `short_texts` beside it. Leaves the averaged weights."""
    for module in student.modules():
        if isinstance(module, nn.Dropout):
            module.p = dropout
    task: Any = RelationTask(Checkpoint(student.model), [], [], Scorer(), lessons.relabel)

    class Task:
        model, loss = student, task.loss

    trainer = Trainer(Task, replace(RECIPE, lr=lr), len(abstracts))  # type: ignore[arg-type]
    rng = np.random.default_rng(lessons.rng.getrandbits(32))
    for group in progress(abstracts, "training", "steps", len(abstracts)):
        documents = [*map(lessons.abstract, group), *lessons.short_texts(short_texts)]
        batch, labels = task.example(documents, rng)
        trainer.step([(batch, labels, 1 / RECIPE.batch_size)])
    student.load_state_dict(trainer.averaged.state_dict())


def course(rng: random.Random, *rounds: Sequence[tuple[Sequence[Document], float]]) -> list[list[Document]]:
    """The abstracts of each step. A round takes a share of each corpus, and goes on where the last one stopped."""
    streams: dict[int, Iterator[Document]] = {}
    steps = []
    for shares in rounds:
        drawn: list[Document] = []
        for corpus, share in shares:
            stream = streams.setdefault(id(corpus), cycle(rng.sample(corpus, len(corpus))))
            drawn += islice(stream, round(share * len(corpus)))
        steps += chunks(rng.sample(drawn, len(drawn)), RECIPE.batch_size)
    return steps
