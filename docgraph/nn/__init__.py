"""Layers over the operators. Each takes `x, edge_index, ...` as in PyG, or a prebuilt graph in place of the indices."""

from docgraph.nn.basic import Dropout, Linear, Mean, segment_max, uniform
from docgraph.nn.bilinear import PairBilinear, PairGraph
from docgraph.nn.edge_aware import DenseConv, EdgeGate, FeatureGraph
from docgraph.nn.relational import RGCNConv, WRGCNConv
from docgraph.nn.relational_graph import Links, RelationalGraph

__all__ = [
    "DenseConv",
    "Dropout",
    "EdgeGate",
    "FeatureGraph",
    "Linear",
    "Links",
    "Mean",
    "PairBilinear",
    "PairGraph",
    "RGCNConv",
    "RelationalGraph",
    "WRGCNConv",
    "segment_max",
    "uniform",
]
