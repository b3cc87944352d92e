"""A layout's gold relations as a matrix, for training alone."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from docgraph.document import Document
from docgraph.models.batch import Layout, starts
from docgraph.schema import Schema

Triples = Callable[[Document], Iterable[tuple[str, str, int]]]  # a head's id, a tail's id and a column


def gold(layout: Layout, schema: Schema) -> NDArray[np.float32]:
    """[P, R]. A refit may meet types that only dev has, which are left out."""
    known = schema.relation_number

    def facts(document: Document) -> list[tuple[str, str, int]]:
        return [(r.head, r.tail, known[kind]) for r in document.relations if (kind := r.type.casefold()) in known]

    return marks(layout, schema, facts, len(known))


def marks(layout: Layout, schema: Schema, triples: Triples, columns: int) -> NDArray[np.float32]:
    """[P, columns], with a 1 for each triple that names a candidate pair."""
    found = []
    for document, first in zip(layout.documents, starts(layout.sizes).tolist(), strict=True):
        number = {entity.id: first + n for n, entity in enumerate(document.entities)}
        found += [(number[h], number[t], column) for h, t, column in triples(document) if h in number and t in number]
    head, tail, column = np.array(found, np.int64).reshape(-1, 3).T
    matrix = np.zeros((len(layout.pair_cell) + 1, columns), np.float32)  # the last row takes non-candidates
    matrix[layout.pair(head, tail), column] = 1
    if schema.undirected:
        matrix[layout.pair(tail, head), column] = 1
    return matrix[:-1]
