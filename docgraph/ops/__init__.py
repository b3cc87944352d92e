"""The operators. They know nothing of documents, and make sense in any graph model."""

from docgraph.ops.aggregate import TypedGraph, aggregate
from docgraph.ops.edge_conv import EdgeGraph, SlotGraph, edge_dot, edge_score, edge_softmax, edge_sum, gated_pool
from docgraph.ops.gate import gated_update
from docgraph.ops.native import backend

__all__ = [
    "EdgeGraph",
    "SlotGraph",
    "TypedGraph",
    "aggregate",
    "backend",
    "edge_dot",
    "edge_score",
    "edge_softmax",
    "edge_sum",
    "gated_pool",
    "gated_update",
]
