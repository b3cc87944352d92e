"""Edge-aware gated convolution (GCGCN eq. 2-9) on ragged batches, as five operators on the edges u -> v of a graph.

    weights = edge_softmax(edge_dot(keys, queries, graph), graph)  # [E, H]
    nodes = edge_sum(values, graph, weights)                       # [T, H, c]

S, T and E count sources, targets and edges, H heads, and c and d columns. Inputs of mixed dtype are cast to the widest,
and sums of 16-bit values are kept in float32. Each `*_reference` is its operator's definition.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from docgraph.ops import native
from docgraph.ops.edge_graph import EdgeGraph, SlotGraph


def edge_score_reference(source: Tensor, target: Tensor, vector: Tensor, graph: EdgeGraph) -> Tensor:
    return torch.tanh(source.index_select(0, graph.source) + target.index_select(0, graph.target)) @ vector


def edge_dot_reference(source: Tensor, target: Tensor, graph: EdgeGraph) -> Tensor:
    source = source[:, None] if source.dim() == 2 else source
    return (source.index_select(0, graph.source) * target.index_select(0, graph.target)).sum(-1)


def edge_softmax_reference(scores: Tensor, graph: EdgeGraph) -> Tensor:
    target, zeros = graph.target, scores.new_zeros(graph.num_targets, scores.shape[1])
    top = zeros.scatter_reduce(0, target[:, None].expand_as(scores), scores.detach(), "amax", include_self=False)
    exp = (scores - top.index_select(0, target)).exp()
    return exp / zeros.index_add(0, target, exp).index_select(0, target)


def edge_sum_reference(x: Tensor, graph: EdgeGraph, weights: Tensor | None = None) -> Tensor:
    messages = x.index_select(0, graph.source)
    if weights is not None:
        messages = weights[:, :, None] * (messages[:, None] if x.dim() == 2 else messages)
    return messages.new_zeros(graph.num_targets, *messages.shape[1:]).index_add_(0, graph.target, messages)


def gated_pool_reference(values: Tensor, keys: Tensor, queries: Tensor, vector: Tensor, graph: SlotGraph) -> Tensor:
    gates = torch.sigmoid(edge_score_reference(keys, queries, vector, graph.ends))  # eq. 4
    return edge_sum_reference(values, graph.pool, (gates / graph._divisors).view(-1, 2))  # eq. 5


def edge_score(source: Tensor, target: Tensor, vector: Tensor, graph: EdgeGraph) -> Tensor:
    """[S, d], [T, d], [d] -> [E]: vector . tanh(source[u] + target[v]) for each edge (eq. 2, 4)."""
    source, target, vector = native.promote(source, target, vector)
    _check_score(source, target, vector, graph, ("source", "target"))
    if not native.enabled(source):
        return _widened(edge_score_reference, graph, source=source, target=target, vector=vector)
    return _score(source, target, vector, graph._index, graph.num_edges)


def edge_dot(source: Tensor, target: Tensor, graph: EdgeGraph) -> Tensor:
    """source[u] . target[v] for each edge and head (eq. 9).

    source [S, H, c], or [S, c] shared by the heads, and target [T, H, c] -> [E, H].
    """
    source, target = native.promote(source, target)
    if target.dim() != 3:
        raise ValueError(f"target must have shape [targets, heads, width], not {list(target.shape)}")
    _check("target", target, (graph.num_targets, *target.shape[1:]), graph)
    _check("source", source, (graph.num_sources, *target.shape[2 if source.dim() == 2 else 1 :]), graph)
    if not native.enabled(source):
        return _widened(edge_dot_reference, graph, source=source, target=target)
    return _dot(source, target, graph._index, graph.num_edges)


def edge_softmax(scores: Tensor, graph: EdgeGraph) -> Tensor:
    """[E, H] -> [E, H]: softmax over the edges that share a target (eq. 2, 6, 9)."""
    (scores,) = native.promote(scores)
    _check("scores", scores, (graph.num_edges, _heads(scores)), graph)
    if not native.enabled(scores):
        return _widened(edge_softmax_reference, graph, scores=scores)
    return _softmax(scores, graph._index, graph.num_sources, graph.num_targets)


def edge_sum(x: Tensor, graph: EdgeGraph, weights: Tensor | None = None) -> Tensor:
    """The sum of x[u] over each target's edges, or zero if it has none (eq. 3, 5, 7).

    Without weights: x [S, c] -> [T, c]. With weights [E, H]: x [S, H, c], or [S, c] shared by the heads -> [T, H, c].
    """
    if weights is None:
        (x,) = native.promote(x)
        _check("x", x, (graph.num_sources, _last_size(x)), graph)
        if not native.enabled(x):
            return _widened(edge_sum_reference, graph, x=x)
        return _sum(x, None, graph._index, graph.num_targets, graph.num_edges, False)
    x, weights = native.promote(x, weights)
    _check("weights", weights, (graph.num_edges, _heads(weights)), graph)
    heads = weights.shape[1:] if x.dim() > 2 else ()
    _check("x", x, (graph.num_sources, *heads, _last_size(x)), graph)
    if not native.enabled(x):
        return _widened(edge_sum_reference, graph, x=x, weights=weights)
    return _sum(x, weights, graph._index, graph.num_targets, graph.num_edges, weights.requires_grad)


def gated_pool(values: Tensor, keys: Tensor, queries: Tensor, vector: Tensor, graph: SlotGraph) -> Tensor:
    """values [slots, c], keys [slots, d], queries [nodes, d], vector [d] -> [E, 2, c] (eq. 4-5).

    For the source and the target n of each edge: the mean over the edge's slots s of
    sigmoid(vector . tanh(keys[s] + queries[n])) * values[s]. An edge without slots gets zero.
    """
    values, keys, queries, vector = native.promote(values, keys, queries, vector)
    ends, pool = graph.ends, graph.pool
    _check("values", values, (pool.num_sources, _last_size(values)), pool)
    _check_score(keys, queries, vector, ends, ("keys", "queries"))
    if not native.enabled(values):
        return _widened(gated_pool_reference, graph, values=values, keys=keys, queries=queries, vector=vector)
    gates = _gate(keys, queries, vector, ends._index, graph._divisors)
    return _sum(values, gates, pool._index, pool.num_targets, pool.num_edges, gates.requires_grad)


def _last_size(x: Tensor) -> int:
    return x.shape[-1] if x.dim() else 1


def _heads(x: Tensor) -> int:
    return x.shape[-1] if x.dim() > 1 else 1


def _check(name: str, x: Tensor, shape: tuple[int, ...], graph: EdgeGraph) -> None:
    if x.shape != shape:
        raise ValueError(f"{name} must have shape {list(shape)}, not {list(x.shape)}")
    if x.device != graph._index.device:
        raise ValueError(f"{name} is on {x.device} and the graph on {graph._index.device}; move it with graph.to")


def _check_score(source: Tensor, target: Tensor, vector: Tensor, graph: EdgeGraph, names: tuple[str, str]) -> None:
    width = _last_size(source)
    _check(names[0], source, (graph.num_sources, width), graph)
    _check(names[1], target, (graph.num_targets, width), graph)
    _check("vector", vector, (width,), graph)


def _widened(reference: Callable[..., Tensor], graph: EdgeGraph | SlotGraph, **inputs: Tensor) -> Tensor:
    """Run a reference at the precision of the kernels."""
    like = next(iter(inputs.values()))
    wide = {name: x.to(native.accumulator(like.dtype)) for name, x in inputs.items()}
    with torch.autocast(like.device.type, enabled=False):
        return reference(graph=graph, **wide).to(like.dtype)


def _edges(index: Tensor, sources: int, targets: int, count: int) -> dict[str, Tensor | int]:
    """The fields of `Edges` in csrc/edge_conv.h."""
    return dict(index=index, sources=sources, targets=targets, count=count)


def _launch_score(source: Tensor, target: Tensor, vector: Tensor, index: Tensor, **results: Any) -> None:
    graph = _edges(index, source.shape[0], target.shape[0], results["out"].numel())
    inputs = dict(source=source, target=target, vector=vector)
    native.launch("EdgeScore", source, graph=graph, **inputs, **results, width=vector.shape[0])


def _launch_score_backward(
    grad: Tensor, source: Tensor, target: Tensor, vector: Tensor, index: Tensor, slopes: Tensor | None
) -> list[Tensor]:
    edges, (targets, width) = grad.numel(), target.shape
    # Where targets are few and their edges many, cut these up: a GPU wants thousands of short tasks.
    pieces = (
        1 if native.is_fake(grad) else 1 + min(edges // (16 if native.runs_cuda(grad) else 256), 16384) // (targets + 1)
    )
    grad_source = source.new_empty(*source.shape)
    of_target = source.new_empty(pieces, targets, width, dtype=native.accumulator(source.dtype))
    of_vector = torch.empty_like(of_target)
    graph = _edges(index, source.shape[0], targets, edges)
    inputs = dict(source=source, target=target, vector=vector, grad=grad, slopes=slopes)
    outputs = dict(grad_source=grad_source, partial_target=of_target, partial_vector=of_vector)
    scratch = {
        "of_sources": native.stretches(source, edges, 2 * width),
        "of_targets": native.stretches(source, edges if pieces < 32 else 0, 2 * width),  # or the pieces will do
    }
    native.launch("EdgeScoreBackward", source, graph=graph, **inputs, **outputs, **scratch, width=width, pieces=pieces)
    return [
        grad_source,
        (of_target.sum(0) if pieces > 1 else of_target[0]).to(source.dtype),
        of_vector.sum((0, 1)).to(source.dtype),
    ]


def _score_forward(source: Tensor, target: Tensor, vector: Tensor, index: Tensor, edges: int) -> Tensor:
    out = source.new_empty(edges)
    _launch_score(source, target, vector, index, divisors=None, out=out, slopes=None)
    return out


def _score_backward(
    grad: Tensor, source: Tensor, target: Tensor, vector: Tensor, index: Tensor, edges: int
) -> list[Tensor]:
    return _launch_score_backward(grad, source, target, vector, index, None)


def _gate_forward(
    keys: Tensor, queries: Tensor, vector: Tensor, index: Tensor, divisors: Tensor
) -> tuple[Tensor, Tensor]:
    gates = keys.new_empty(keys.shape[0], 2)
    slopes = torch.empty_like(gates, dtype=native.accumulator(keys.dtype))
    _launch_score(keys, queries, vector, index, divisors=divisors, out=gates, slopes=slopes)
    return gates, slopes


def _gate_backward(
    grad: Tensor,
    gates: Tensor,
    slopes: Tensor,
    keys: Tensor,
    queries: Tensor,
    vector: Tensor,
    index: Tensor,
    divisors: Tensor,
) -> list[Tensor]:
    return _launch_score_backward(grad, keys, queries, vector, index, slopes)


def _dot_forward(source: Tensor, target: Tensor, index: Tensor, edges: int) -> Tensor:
    targets, heads, width = target.shape
    out = source.new_empty(edges, heads)
    graph = _edges(index, source.shape[0], targets, edges)
    sizes = dict(heads=heads, source_heads=heads if source.dim() == 3 else 1, width=width)
    native.launch("EdgeDot", out, graph=graph, source=source, target=target, out=out, **sizes)
    return out


def _dot_backward(grad: Tensor, source: Tensor, target: Tensor, index: Tensor, edges: int) -> list[Tensor]:
    grad = grad.contiguous()
    return [
        _launch_sum(target, grad, index, edges, source.new_empty(*source.shape), reverse=True),
        _launch_sum(source, grad, index, edges, target.new_empty(*target.shape), reverse=False),
    ]


def _softmax_forward(scores: Tensor, index: Tensor, sources: int, targets: int) -> Tensor:
    edges, heads = scores.shape
    out = scores.new_empty(edges, heads)
    graph, stretches = _edges(index, sources, targets, edges), native.stretches(out, edges, 2 * heads)
    native.launch("EdgeSoftmax", out, graph=graph, scores=scores, out=out, stretches=stretches, heads=heads)
    return out


def _softmax_backward(
    grad: Tensor, out: Tensor, scores: Tensor, index: Tensor, sources: int, targets: int
) -> list[Tensor]:
    edges, heads = out.shape
    grad_scores = out.new_empty(edges, heads)
    fields = dict(graph=_edges(index, sources, targets, edges), stretches=native.stretches(out, edges, 2 * heads))
    native.launch("EdgeSoftmaxBackward", out, **fields, grad=grad, out=out, grad_scores=grad_scores, heads=heads)
    return [grad_scores]


def _launch_sum(x: Tensor, weights: Tensor | None, index: Tensor, edges: int, out: Tensor, reverse: bool) -> Tensor:
    rows = (out.shape[0], x.shape[0]) if reverse else (x.shape[0], out.shape[0])
    graph, heads, width = _edges(index, *rows, edges), 1 if weights is None else weights.shape[1], x.shape[-1]
    sizes = dict(heads=heads, x_heads=heads if x.dim() == 3 else 1, out_heads=heads if out.dim() == 3 else 1)
    outputs = dict(out=out, stretches=native.stretches(out, edges, sizes["out_heads"] * width))
    native.launch("EdgeSum", out, graph=graph, x=x, weights=weights, **outputs, **sizes, width=width, reversed=reverse)
    return out


def _sum_forward(x: Tensor, weights: Tensor | None, index: Tensor, targets: int, edges: int, trained: bool) -> Tensor:
    shape = (targets, x.shape[-1]) if weights is None else (targets, weights.shape[1], x.shape[-1])
    return _launch_sum(x, weights, index, edges, x.new_empty(*shape), reverse=False)


def _sum_backward(
    grad: Tensor, x: Tensor, weights: Tensor | None, index: Tensor, targets: int, edges: int, trained: bool
) -> list[Tensor]:
    """`trained` says whether the weights need a gradient."""
    grad = grad.contiguous()
    grad_x = _launch_sum(grad, weights, index, edges, x.new_empty(*x.shape), reverse=True)
    return [grad_x, _dot_forward(x, grad, index, edges)] if trained else [grad_x]


_score = native.define("edge_score", _score_forward, _score_backward)
_gate = native.define("edge_gate", _gate_forward, _gate_backward, save_output=True)
_dot = native.define("edge_dot", _dot_forward, _dot_backward)
_softmax = native.define("edge_softmax", _softmax_forward, _softmax_backward, save_output=True)
_sum = native.define("edge_sum", _sum_forward, _sum_backward)
