"""GCGCN's edge-aware gated convolution (eq. 4-7 and 9), less its matrix products, which are torch's for everyone.

On the sparse graph there is one head, and `scores` are given. On the complete graph, four heads compute their own.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.utils import scatter, softmax

from benchmarks import measure
from benchmarks.measure import OURS, Comparison, Figures, Result, leaf
from benchmarks.workloads import Workload
from docgraph.models.gcgcn import HEADS
from docgraph.models.gcgcn import Graph as GCGCNGraph
from docgraph.ops import edge_dot, edge_softmax, edge_sum, gated_pool


def ours(graph: GCGCNGraph, *inputs: Tensor) -> list[Tensor]:
    vector, slots, keys, queries, edges, nodes, *scores = inputs
    if len(scores) == 1:
        attended = graph.sparse
        weights = sparse_weights = edge_softmax(scores[0], attended)
    else:
        attended = graph.complete
        weights = edge_softmax(edge_dot(scores[0], scores[1], attended), attended)
        sparse_weights = weights.index_select(0, graph.sparse_in_complete)
    pooled = gated_pool(slots, keys, queries, vector, graph.slots)
    return [pooled, edge_sum(nodes, attended, weights), edge_sum(edges, graph.incoming, sparse_weights)]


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
    def of(cls, graph: GCGCNGraph, complete: bool) -> "Indices":
        attended, edge = graph.complete if complete else graph.sparse, graph.slots.pool.target
        share = 1 / torch.bincount(edge)[edge, None]
        sparse = graph.sparse.target, graph.sparse_in_complete.clone()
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


def both_passes(complete: bool, workload: Workload, size: int, device: torch.device, large: bool) -> Comparison:
    graph, d = GCGCNGraph.of(workload.layout(size), workload.recipe).to(device), workload.recipe.width
    at, heads = Indices.of(graph, complete), HEADS if complete else 1
    slots, edges, nodes = len(at.slot_edge), graph.sparse.num_edges, graph.sparse.num_targets
    shapes: list[tuple[int, ...]] = [(slots, d), (slots, d), (nodes, d), (edges, d), (nodes, heads, d // heads)]
    shapes += [shapes[-1]] * 2 if complete else [(edges, 1)]
    vector = (torch.randn(d, device=device) * d**-0.5).requires_grad_()
    inputs = [vector, *(leaf(*shape, device=device) for shape in shapes)]
    measure.any_length(*at, *inputs[1:])
    peers = {"reference": reference, "compiled reference": compiled_reference, "PyG": on_pyg}
    functions = {OURS: partial(ours, graph)} | {name: partial(peer, at) for name, peer in peers.items()}
    contenders = measure.with_gradients(functions, inputs)
    # Inputs are read twice and their gradients written; outputs are written and their gradients read. Indices and
    # the values between operators are not counted.
    moved = 3 * sum(x.nbytes for x in inputs) + 2 * sum(y.nbytes for y in ours(graph, *inputs))
    if large:
        contenders["copy"] = measure.copying(moved, device)

    def judge(figures: dict[str, Figures]) -> Iterator[Result]:
        yield measure.against_fastest("speed over the fastest peer", figures, peers, 2)
        if large:
            yield measure.bandwidth(figures, moved, None if vector.is_cpu else 0.7)

    return Comparison(contenders, judge)
