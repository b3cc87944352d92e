"""A model's relations for parsed documents."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from docgraph import limits
from docgraph.devices import tensor_cores, to_device
from docgraph.document import Document, Prediction
from docgraph.evidence import evidence, sentences_of
from docgraph.models.batch import Layout
from docgraph.models.model import Model
from docgraph.passages import predict_by_passage

BATCH_TOKENS = 16_384  # a candidate pair counts as two; a transformer takes a quarter


def predict(model: Model, documents: Sequence[Document], threshold: float) -> list[list[Prediction]]:
    """For each parsed document, the relations that score at least `threshold`, best first."""
    model.eval()
    documents = [replace(model.schema.restrict(document), relations=()) for document in documents]
    return predict_by_passage(partial(_whole, model, threshold), documents, model.schema.longest)


@torch.no_grad()
def _whole(model: Model, threshold: float, documents: Sequence[Document]) -> list[list[Prediction]]:
    results: list[list[Prediction]] = [[] for _ in documents]
    for numbers in _batches(model, documents):
        layout = Layout([documents[number] for number in numbers], model.schema)
        with tensor_cores(model.precision, model.device):
            scores = model.scores(to_device(model.batch(layout), model.device)).cpu().numpy()  # [P, R]
        pairs, relations = np.nonzero(scores >= np.float64(threshold))
        order = np.argsort(-scores[pairs, relations], kind="stable")
        pairs, relations = pairs[order], relations[order]
        owner = layout.entity_document.tolist()
        sentences = [sentences_of(layout.documents[at], e) for at, e in zip(owner, layout.entities, strict=True)]
        columns = layout.pair_head[pairs], layout.pair_tail[pairs], relations, scores[pairs, relations]
        for head, tail, relation, score in zip(*(column.tolist() for column in columns), strict=True):
            cited = evidence(sentences[head], sentences[tail])
            shared = () if sentences[head].isdisjoint(sentences[tail]) else cited
            fact = layout.entities[head], layout.entities[tail], model.schema.relations[relation]
            results[numbers[owner[head]]].append(Prediction(*fact, score, shared, cited))
    return results


def _batches(model: Model, documents: Sequence[Document]) -> Iterator[list[int]]:
    """The documents that have a candidate pair, by length, in batches no heavier than one document may be."""
    batch: list[int] = []
    total, room = 0.0, BATCH_TOKENS if model.recipe.encoder == "lstm" else BATCH_TOKENS // 4
    for number in sorted(range(len(documents)), key=lambda number: len(documents[number].tokens)):
        document = documents[number]
        if not (pairs := model.schema.candidates(document)):
            continue
        load = max(limits.share(document), (len(document.tokens) + 2 * pairs) / room)
        if batch and total + load > 1:
            yield batch
            batch, total = [], 0.0
        batch.append(number)
        total += load
    if batch:
        yield batch
