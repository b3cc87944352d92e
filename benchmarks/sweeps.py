"""Every operator and layer on random graphs of many sizes and shapes, beside PyG and plain torch."""

import statistics
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric.utils import scatter, softmax

from benchmarks import aggregation, measure
from benchmarks.measure import OURS, Call, Ratio, Table
from docgraph import nn, ops
from docgraph.devices import to_device

DEGREE = 8
BUILDING = f"{OURS} with building"
Functions = dict[str, Callable[..., Any]]


class Cell(NamedTuple):
    nodes: int
    heads: int  # or types of edge
    width: int  # of a head
    hubs: bool

    def __str__(self) -> str:
        return f"{self.nodes:,} nodes, {self.heads} x {self.width}{', hubs' * self.hubs}"

    def edges(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Unsorted edges and their types. With hubs, a tenth of all ends are at a ten-thousandth of the nodes."""
        rng, count = np.random.default_rng(0), DEGREE * self.nodes
        ends = rng.permutation(self.nodes)[(self.nodes * rng.random((2, count)) ** (4 if self.hubs else 1)).astype(int)]
        return torch.tensor(ends, device=device), torch.tensor(rng.integers(self.heads, size=count), device=device)


def rgcn(cell: Cell, device: torch.device) -> dict[str, Call]:
    """Both layers get the edges afresh on each call."""
    ours = nn.RGCNConv(cell.width, cell.width, cell.heads).to(device)
    theirs = torch_geometric.nn.RGCNConv(cell.width, cell.width, cell.heads)
    theirs.weight, theirs.root, theirs.bias = ours.weight, ours.root, ours.bias
    edges, x = cell.edges(device), measure.leaf(cell.nodes, cell.width, device=device)
    functions = {OURS: lambda x, *_: ours(x, *edges), "PyG": lambda x, *_: theirs(x, *edges)}
    return measure.with_gradients(functions, [x, *ours.parameters()])


def operator(name: str, cell: Cell, device: torch.device) -> dict[str, Call]:
    """Ours on a prebuilt graph, ours with building it on each call, and the peers."""
    (edges, edge_type), (nodes, heads, width, _) = cell.edges(device), cell
    (u, v), count, wide = edges, edges.shape[1], heads * width
    slot_edge = torch.randint(nodes, (count,), device=device)  # slots on the first edges
    types, edge_type = min(heads, 8), edge_type % 8
    peers: Functions = {}
    build: Callable[[], Any] = partial(ops.EdgeGraph, edges, nodes, nodes)
    layer = torch.nn.Module()  # an operator has no parameters
    ours: Callable[..., Tensor]
    shapes: list[tuple[int, ...]]
    match name:
        case "aggregate":
            return aggregation.aggregation(ops.TypedGraph(edges, edge_type, nodes, types), wide, device)
        case "gated_update":
            inputs = [measure.leaf(nodes, wide, device=device) for _ in range(3)]
            return measure.with_gradients({OURS: ops.gated_update, "torch": aggregation.gate_reference}, inputs)
        case "edge_score":
            ours, shapes = lambda g, a, b, w: ops.edge_score(a, b, w, g), [(nodes, wide), (nodes, wide), (wide,)]
        case "edge_dot":
            ours, shapes = lambda g, a, b: ops.edge_dot(a, b, g), [(nodes, heads, width)] * 2
        case "edge_dot, shared source":
            ours, shapes = lambda g, a, b: ops.edge_dot(a, b, g), [(nodes, width), (nodes, heads, width)]
        case "edge_softmax":
            ours, shapes = lambda g, s: ops.edge_softmax(s, g), [(count, heads)]
            peers["PyG"] = lambda s: softmax(s, v, num_nodes=nodes)
        case "edge_sum":
            ours, shapes = lambda g, x: ops.edge_sum(x, g), [(nodes, wide)]
            peers["PyG"] = lambda x: scatter(x.index_select(0, u), v, 0, nodes)
            matrix = torch.sparse_coo_tensor(edges.flip(0), torch.ones(count, device=device), (nodes, nodes))
            peers["sparse.mm"] = partial(torch.sparse.mm, matrix.to_sparse_csr())
        case "edge_sum, weighted" | "edge_sum, shared source":
            rows = (nodes, heads, width) if "weighted" in name else (nodes, width)
            ours, shapes = lambda g, x, w: ops.edge_sum(x, g, w), [rows, (count, heads)]
            peers["PyG"] = lambda x, w: scatter(
                w[:, :, None] * x.index_select(0, u).view(count, -1, width), v, 0, nodes
            )
        case "gated_pool":
            build = partial(ops.SlotGraph, edges[:, :nodes], slot_edge, nodes)
            ours, shapes = (
                lambda g, x, k, q, w: ops.gated_pool(x, k, q, w, g),
                [*[(count, wide)] * 2, (nodes, wide), (wide,)],
            )
        case "WRGCNConv":
            layer, build = (
                nn.WRGCNConv(wide, types),
                partial(nn.RelationalGraph.from_edges, edges, edge_type, nodes, types),
            )
            ours, shapes = lambda g, x, *_: layer(x, g), [(nodes, wide)]
            peers["PyG"] = aggregation.wrgcn_on_pyg(layer, edges, edge_type)
        case "EdgeGate":
            layer, build = nn.EdgeGate(wide), partial(ops.SlotGraph, edges[:, :nodes], slot_edge, nodes)
            ours, shapes = lambda g, x, slots, *_: layer(x, g, slots), [(nodes, wide), (count, wide)]
        case _:
            layer, build = nn.DenseConv(4 * width, min(heads, 4)), partial(nn.FeatureGraph, edges, nodes)
            shapes = [(nodes, 4 * width), (count, min(heads, 4)), (count, 4 * width)]
            ours = lambda g, x, weights, vectors, *_: layer(x, g, weights, vectors)  # noqa: E731
    graph = to_device(build(), device)
    peers["torch"] = ops.backend("reference")(partial(ours, graph))
    functions = {OURS: partial(ours, graph), BUILDING: lambda *x: ours(to_device(build(), device), *x), **peers}
    inputs = [measure.leaf(*shape, device=device) for shape in shapes]
    return measure.with_gradients(functions, [*inputs, *layer.to(device).parameters()])


OPERATORS = [
    *("aggregate", "gated_update", "edge_score", "edge_dot", "edge_dot, shared source", "edge_softmax", "edge_sum"),
    *("edge_sum, weighted", "edge_sum, shared source", "gated_pool", "WRGCNConv", "EdgeGate", "DenseConv"),
]
SHAPES = [(1, 64, False), (3, 21, True), (8, 4, False), (32, 1, True)]  # (heads, width, hubs)
RGCN_SHAPES = [(3, 64, False), (3, 129, True), (20, 37, True), (100, 17, False)]  # (types, width, hubs)


def _rgcn_rows(args: Namespace) -> Iterator[list[Any]]:
    found = []
    for nodes in (100, 1_000, 10_000, 100_000):
        cells = [Cell(nodes, *shape) for shape in RGCN_SHAPES]
        found += [measure.speedup(measure.race(f"RGCNConv, {c}", rgcn(c, args.device), args, 0.5)) for c in cells]
        yield [f"{nodes:,} nodes", *found[-len(cells) :]]
    yield ["geometric mean of all", Ratio(statistics.geometric_mean(found))]


def _operator_row(name: str, args: Namespace) -> list[Any]:
    cells = [Cell(nodes, *shape) for nodes, shape in product((100, 2_000, 20_000), SHAPES)]
    times = {cell: measure.race(f"{name}, {cell}", operator(name, cell, args.device), args, 0.2) for cell in cells}
    ratios = {cell: measure.speedup(found) for cell, found in times.items()}
    worst = min(cells, key=ratios.__getitem__)
    building = [measure.speedup(found, BUILDING) for found in times.values() if BUILDING in found]
    return [
        name,
        Ratio(statistics.geometric_mean(ratios.values())),
        ratios[worst],
        str(worst),
        min(building, default=""),
    ]


def tables(args: Namespace) -> Iterator[Table]:
    if measure.wanted(args, "sweep RGCNConv"):
        header = [f"{types} types, width {width}{', hubs' * hubs}" for types, width, hubs in RGCN_SHAPES]
        yield Table("RGCNConv against PyG's, with graph building", ["both passes", *header], _rgcn_rows(args))
    header = ["both passes", "geometric mean", "worst cell", "which is", "worst with graph building"]
    rows = (_operator_row(name, args) for name in OPERATORS if measure.wanted(args, f"sweep {name}"))
    yield Table("Random graphs, against the fastest of PyG and plain torch", header, rows)
