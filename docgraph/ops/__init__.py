"""The operators. They know nothing of documents, and make sense in any graph model."""

from docgraph.ops.aggregate import aggregate
from docgraph.ops.attention import self_attention
from docgraph.ops.dropout import dropout
from docgraph.ops.edge_conv import edge_dot, edge_score, edge_softmax, edge_sum, gated_pool
from docgraph.ops.edge_graph import EdgeGraph, SlotGraph
from docgraph.ops.gate import gated_update
from docgraph.ops.lstm import bilstm
from docgraph.ops.native import backend
from docgraph.ops.sequences import Sequences
from docgraph.ops.typed_graph import TypedGraph
from docgraph.ops.typed_linear import typed_linear

__all__ = [
    "EdgeGraph",
    "Sequences",
    "SlotGraph",
    "TypedGraph",
    "aggregate",
    "backend",
    "bilstm",
    "dropout",
    "edge_dot",
    "edge_score",
    "edge_softmax",
    "edge_sum",
    "gated_pool",
    "gated_update",
    "self_attention",
    "typed_linear",
]
