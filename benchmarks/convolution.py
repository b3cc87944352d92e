"""GCGCN's edge-aware gated convolution (eq. 4-7 and 9), less its matrix products, which are torch's for everyone.

On the sparse graph there is one head, and `scores` are given. On the complete graph, four heads compute their own.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.utils import scatter, softmax

from benchmarks import measure
from benchmarks.measure import OURS, Call, leaf
from benchmarks.workloads import Workload
from docgraph.devices import to_device
from docgraph.models.gcgcn import HEADS, Graph, entity_graph
from docgraph.ops import edge_dot, edge_softmax, edge_sum, gated_pool


def ours(graph: Graph, *inputs: Tensor) -> list[Tensor]:
    vector, slots, keys, queries, edges, nodes, *scores = inputs
    if len(scores) == 1:
        attended = graph.sparse.edges
        weights = sparse_weights = edge_softmax(scores[0], attended)
    else:
        attended, featured = graph.complete.edges, graph.complete.featured
        assert featured is not None
        weights = edge_softmax(edge_dot(scores[0], scores[1], attended), attended)
        sparse_weights = weights.index_select(0, featured)
    pooled = gated_pool(slots, keys, queries, vector, graph.slots)
    return [pooled, edge_sum(nodes, attended, weights), edge_sum(edges, graph.sparse.incoming, sparse_weights)]


class Indices(NamedTuple):
    """What the peers read, made ahead."""

    slot_ends: Tensor  # [2 * slots] the two nodes of each slot's edge
    slot_edge: Tensor
    slot_share: Tensor  # [slots, 1] of its edge's mean
    source: Tensor  # of the graph that is attended over
    target: Tensor
    sparse_target: Tensor
    sparse_in_complete: Tensor

    @classmethod
    def of(cls, graph: Graph, complete: bool) -> "Indices":
        attended, edge = (graph.complete if complete else graph.sparse).edges, graph.slots.pool.target
        share = 1 / torch.bincount(edge)[edge, None]
        assert graph.complete.featured is not None
        sparse = graph.sparse.edges.target, graph.complete.featured.clone()
        return cls(graph.slots.ends.target, edge, share, attended.source, attended.target, *sparse)


def ragged(add: Callable, normalise: Callable, at: Indices, *inputs: Tensor) -> list[Tensor]:
    """The references of docgraph.ops.edge_conv, without the gathers that these particular graphs make needless."""
    vector, slots, keys, queries, edges, nodes, *scores = inputs
    count = nodes.shape[0]
    if len(scores) == 1:
        weights = sparse_weights = normalise(scores[0], at.target, count)
    else:
        dots = (scores[0].index_select(0, at.source) * scores[1].index_select(0, at.target)).sum(2)
        weights = normalise(dots, at.target, count)
        sparse_weights = weights.index_select(0, at.sparse_in_complete)
    hidden = torch.tanh(keys[:, None] + queries.index_select(0, at.slot_ends).view(-1, 2, keys.shape[1]))
    # As a sum the compiler can fuse it; as a product it is the faster without.
    gates = torch.sigmoid((hidden * vector).sum(2) if torch.compiler.is_compiling() else hidden @ vector)
    return [
        add((gates * at.slot_share)[:, :, None] * slots[:, None], at.slot_edge, edges.shape[0]),
        add(weights[:, :, None] * nodes.index_select(0, at.source), at.target, count),
        add(sparse_weights[:, :, None] * edges[:, None], at.sparse_target, count),
    ]


def _add(rows: Tensor, index: Tensor, count: int) -> Tensor:
    return rows.new_zeros(count, *rows.shape[1:]).index_add_(0, index, rows)


def _normalise(scores: Tensor, index: Tensor, count: int) -> Tensor:
    top = scores.new_full((count, scores.shape[1]), -torch.inf)
    top = top.scatter_reduce(0, index[:, None].expand_as(scores), scores.detach(), "amax")
    exp = (scores - top.index_select(0, index)).exp()
    return exp / _add(exp, index, count).index_select(0, index)


def reference(at: Indices, *inputs: Tensor) -> list[Tensor]:
    return ragged(_add, _normalise, at, *inputs)


def on_pyg(at: Indices, *inputs: Tensor) -> list[Tensor]:
    return ragged(lambda x, i, n: scatter(x, i, 0, n), lambda x, i, n: softmax(x, i, num_nodes=n), at, *inputs)


compiled_reference = measure.compiled(reference)


def both_passes(complete: bool, workload: Workload, size: int, device: torch.device) -> dict[str, Call]:
    graph, d = to_device(entity_graph(workload.layout(size), True), device), workload.recipe.width
    at, heads = Indices.of(graph, complete), HEADS if complete else 1
    slots, edges, nodes = len(at.slot_edge), graph.sparse.edges.num_edges, graph.sparse.edges.num_targets
    shapes: list[tuple[int, ...]] = [(slots, d), (slots, d), (nodes, d), (edges, d), (nodes, heads, d // heads)]
    shapes += [shapes[-1]] * 2 if complete else [(edges, 1)]
    vector = (torch.randn(d, device=device) * d**-0.5).requires_grad_()
    inputs = [vector, *(leaf(*shape, device=device) for shape in shapes)]
    measure.any_length(*at, *inputs[1:])
    peers = {"torch": reference, "compiled": compiled_reference, "PyG": on_pyg}
    functions = {OURS: partial(ours, graph)} | {name: partial(peer, at) for name, peer in peers.items()}
    return measure.with_gradients(functions, inputs)
