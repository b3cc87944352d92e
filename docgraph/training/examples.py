"""What the training loop feeds a model: the order of documents, noisy tokens, and labels."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from docgraph.document import Document
from docgraph.extractor import predict
from docgraph.graphs.layout import Layout
from docgraph.models.model import Model
from docgraph.schema import Schema
from docgraph.training.scores import Scorer

POOL = 32  # batches whose documents are sorted by length together


def shuffled_batches(documents: Sequence[Document], size: int, rng: np.random.Generator) -> list[list[Document]]:
    """Batches in random order, each of documents of like length."""
    shuffled = [documents[number] for number in rng.permutation(len(documents))]
    pools = (sorted(pool, key=lambda document: len(document.tokens)) for pool in chunks(shuffled, POOL * size))
    batches = [batch for pool in pools for batch in chunks(pool, size)]
    return [batches[number] for number in rng.permutation(len(batches))]


def chunks(documents: Sequence[Document], size: int) -> list[list[Document]]:
    return [list(documents[start : start + size]) for start in range(0, len(documents), size)]


def agreement(teacher: Model, threshold: float, documents: Sequence[Document]) -> list[float]:
    """A trained model's F1 on each document's labels: the lower, the noisier they are (GCGCN section 5.6)."""
    scorer = Scorer(teacher.schema.undirected)
    return [
        scorer.f1(document, found)
        for part in chunks(documents, 512)
        for document, found in zip(part, predict(teacher, part, threshold), strict=True)
    ]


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
    """The gold matrix [P, R], and [P, 1] whether each pair counts: the corpus's scorer may leave some out."""
    facts, ignored = [], []
    first = 0
    for document in layout.documents:
        number = {entity.id: first + n for n, entity in enumerate(document.entities)}
        first += len(document.entities)
        facts += [
            (number[relation.head], number[relation.tail], schema.relation_number[relation.type.casefold()])
            for relation in document.relations
            if relation.head in number and relation.tail in number
            if relation.type.casefold() in schema.relation_number  # a refit may meet types that only dev has
        ]
        ignored += [(number[h], number[t], 0) for h, t in scorer.ignored(document) if h in number and t in number]

    def marks(triples: list[tuple[int, int, int]], columns: int) -> Tensor:
        head, tail, column = np.array(triples, np.int64).reshape(-1, 3).T
        matrix = np.zeros((len(layout.pair_cell) + 1, columns), np.float32)  # the last row takes non-candidates
        matrix[layout.pair(head, tail), column] = 1
        if schema.undirected:
            matrix[layout.pair(tail, head), column] = 1
        return torch.from_numpy(matrix[:-1])

    return marks(facts, len(schema.relations)), 1 - marks(ignored, 1)
