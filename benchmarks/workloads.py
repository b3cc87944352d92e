"""The documents that each model is measured on: its paper's corpus, or generated ones of like shape."""

import random
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import torch

from docgraph.corpora import named as corpora
from docgraph.corpora.parsers import Parser
from docgraph.corpora.vectors import load_vectors
from docgraph.document import Document, Entity, Mention, Relation
from docgraph.formats.text import by_first_mention
from docgraph.models import Recipe
from docgraph.models.batch import Layout
from docgraph.models.model import PARTS, Model
from docgraph.models.vocabulary import Vocabulary
from docgraph.schema import Schema
from docgraph.training.checkpoint import Checkpoint
from docgraph.training.loop import shuffled_batches
from docgraph.training.scores import Scorer
from docgraph.training.step import Trainer
from docgraph.training.task import RelationTask


@dataclass(frozen=True)
class Shape:
    """Means per document of a training set, and its numbers of types."""

    sentences: float
    tokens: float
    entities: float
    mentions: float
    pronouns: float
    entity_types: int
    relation_types: int


SHAPES = {"cdr": Shape(9.2, 233, 6.9, 18.8, 2, 2, 1), "docred": Shape(7.9, 198, 19.5, 25.9, 5.3, 6, 96)}


def generate(shape: Shape, count: int) -> list[Document]:
    rng, documents = np.random.default_rng(0), []
    for number in range(count):
        lengths = 1 + rng.poisson(shape.tokens / shape.sentences - 1, 2 + rng.poisson(shape.sentences - 2))
        tokens = ["it" if rng.random() < shape.pronouns / shape.tokens else f"w{n}" for n in range(lengths.sum())]
        size = 2 + rng.poisson(shape.entities - 2)
        owners = np.append(np.arange(size), rng.integers(size, size=rng.poisson(shape.mentions - shape.entities)))
        places = rng.integers(len(tokens), size=len(owners))
        entities = [
            Entity(
                str(n),
                f"type{n % shape.entity_types}",
                tuple(Mention(at, at + 1, tokens[at]) for at in np.unique(places[owners == n]).tolist()),
            )
            for n in range(size)
        ]
        # With two entity types, relations run from the one to the other, as in CDR.
        ends = [(0, 1)] if shape.entity_types == 2 else rng.integers(size, size=(12, 2)).tolist()
        relations = {Relation(str(h), str(t), f"r{rng.integers(shape.relation_types)}") for h, t in ends if h != t}
        borders = tuple(accumulate(lengths.tolist(), initial=0))
        documents.append(
            Document(str(number), tuple(tokens), borders, by_first_mention(entities), tuple(sorted(relations)))
        )
    return documents


def with_tree(document: Document) -> Document:
    """Each sentence gets a random dependency tree."""
    rng, heads = random.Random(document.id), [-1] * len(document.tokens)
    for start, end in pairwise(document.borders):
        order = rng.sample(range(start, end), end - start)
        for place in range(1, len(order)):
            heads[order[place]] = order[rng.randrange(place)]
    return replace(document, heads=tuple(heads))


def lengthened(document: Document, times: int) -> Document:
    """The text several times over. Each copy mentions the same entities again."""
    shifts = range(0, times * len(document.tokens), len(document.tokens))
    entities = [
        replace(e, mentions=tuple(Mention(m.start + s, m.end + s, m.text) for s in shifts for m in e.mentions))
        for e in document.entities
    ]
    borders = (0, *(border + shift for shift in shifts for border in document.borders[1:]))
    heads = document.heads and tuple(-1 if head < 0 else head + shift for shift in shifts for head in document.heads)
    return Document(document.id, document.tokens * times, borders, tuple(entities), document.relations, heads)


class Workload:
    """A model's default recipe, and training documents for it. Nothing is downloaded."""

    def __init__(self, recipe: Recipe, documents: list[Document], source: str) -> None:
        self.recipe, self.documents, self.source = recipe, documents, source
        self.schema = Schema.learn(documents)

    @classmethod
    def load(cls, model: str, corpus: str, parser: str | None) -> "Workload":
        recipe = PARTS[model].recipes["default"]  # as for a user's own corpus
        real = corpora._find(corpus, corpora.SPLITS[corpus]["train"]) is not None
        documents = corpora.load(corpus, "train") if real else generate(SHAPES[corpus], 512)
        source = f"the real {corpus} training set" if real else f"generated documents shaped like {corpus}'s"
        if recipe.reads_parses and real and parser:
            documents, source = Parser(parser)(documents), f"{source}, parsed by {parser}"
        elif recipe.reads_parses:
            documents, source = list(map(with_tree, documents)), f"{source}, with generated dependency trees"
        return cls(recipe, documents, source)

    def batches(self, size: int) -> list[list[Document]]:
        """Full batches as training draws them, from the fewest tokens to the most."""
        copies = -(-3 * size // len(self.documents))  # enough for a middle one
        drawn = shuffled_batches(self.documents * copies, size, np.random.default_rng(0))
        return sorted((batch for batch in drawn if len(batch) == size), key=count_tokens)

    def batch(self, size: int) -> list[Document]:
        batches = self.batches(size)
        return batches[len(batches) // 2]

    def layout(self, size: int) -> Layout:
        return Layout(self.batch(size), self.schema)

    @cached_property
    def words(self) -> Counter[str]:
        return Counter(token for document in self.documents for token in document.tokens)

    def trainer(self, device: torch.device) -> Trainer:
        """A new model on a frozen random table. It learns slowly, so that repeating one batch leaves it typical."""
        recipe = replace(self.recipe, lr=1e-6)
        tokenizer, table = load_vectors("random", recipe.vector_width, self.words)
        model = Model(recipe, self.schema, Vocabulary(tokenizer), torch.from_numpy(table))
        trainer = Trainer(RelationTask(Checkpoint(model.to(device)), self.documents, [], Scorer()), recipe, 10**6)
        trainer.step(trainer.examples(self.documents[:1], np.random.default_rng(0)))  # allocates the optimiser's state
        model.zero_grad()
        return trainer


def count_tokens(documents: list[Document]) -> int:
    return sum(len(document.tokens) for document in documents)
