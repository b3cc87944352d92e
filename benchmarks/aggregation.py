"""DHG's operators and layer, on the graph of its structure tier."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch_geometric.nn import RGCNConv
from torch_geometric.utils import scatter

from benchmarks import measure
from benchmarks.measure import OURS, Comparison, Figures, Result, against_fastest, any_length, leaf
from benchmarks.workloads import Workload
from docgraph.models.batch import Index, Layout, join
from docgraph.models.dhg import WRGCNConv, structure_links
from docgraph.nn import Links, RelationalGraph
from docgraph.ops import TypedGraph, aggregate, gated_update


def structure(layout: Layout) -> tuple[list[Links], RelationalGraph]:
    types = list(structure_links(layout, 0).values())
    return types, RelationalGraph(types, len(layout.tokens) + len(layout.sentence_start))


def neighbours(graph: TypedGraph) -> tuple[Tensor, Tensor]:
    """(row, source) of every edge, sorted. No peer knows groups, so their edges are written out."""
    source, target, _, divisor = graph._lists[1].long().T
    nodes, rows, sign = graph.num_nodes, len(graph.row_node), divisor.sign().float()
    size, own, every = nodes + graph.num_groups, target < rows, torch.arange(nodes)
    takes = torch.sparse_coo_tensor(torch.stack([target[own], source[own]]), sign[own], (rows, size))
    members = torch.stack([torch.cat([every, target[~own] - rows + nodes]), torch.cat([every, source[~own]])])
    holds = torch.sparse_coo_tensor(members, torch.ones(members.shape[1]), (size, nodes))
    counts = torch.sparse.mm(takes, holds).coalesce()
    row, source = counts.indices().repeat_interleave(counts.values().long(), dim=1)
    return row, source


class Matrix:
    """A sparse matrix in CSR form, whose values are shares times the weights of their types."""

    def __init__(self, row: Tensor, column: Tensor, kind: Tensor, share: Tensor, shape: tuple[int, int]) -> None:
        row, order = row.sort(stable=True)
        self.starts = torch.searchsorted(row, torch.arange(shape[0] + 1, device=row.device), out_int32=True)
        self.column, self.kind, self.share, self.shape = column[order].int(), kind[order], share[order], shape

    def values(self, weight: Tensor) -> Tensor:
        return self.share * weight.index_select(0, self.kind)

    def csr(self, values: Tensor) -> Tensor:
        return torch.sparse_csr_tensor(self.starts, self.column, values, self.shape, check_invariants=False)

    def bag(self, x: Tensor, weight: Tensor) -> Tensor:
        values = self.values(weight)
        return F.embedding_bag(
            self.column, x, self.starts, mode="sum", per_sample_weights=values, include_last_offset=True
        )

    def mm(self, x: Tensor, weight: Tensor) -> Tensor:
        return torch.sparse.mm(self.csr(self.values(weight)), x)


class Transposed(torch.autograd.Function):
    """A peer with a hand-written backward pass on a transpose made ahead, as ours has; torch's own sorts every time.

    It is also spared a pass over memory by a formula for the weights' gradient that would fail on a zero weight.
    """

    @staticmethod
    def forward(ctx: Any, product: Callable, both: list[Matrix], sizes: list[int], x: Tensor, weight: Tensor) -> Tensor:
        out = product(both[0], x.detach(), weight.detach())
        ctx.product, ctx.transpose, ctx.sizes = product, both[1], sizes
        ctx.save_for_backward(out, weight)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        out, weight = ctx.saved_tensors
        dots = list(map(torch.dot, grad.view(-1).split(ctx.sizes), out.view(-1).split(ctx.sizes)))
        return None, None, None, ctx.product(ctx.transpose, grad, weight.detach()), torch.stack(dots) / weight


@measure.compiled
def compiled_reference(source: Tensor, row: Tensor, row_type: Tensor, share: Tensor, x: Tensor, w: Tensor) -> Tensor:
    return x.new_zeros(len(share), x.shape[1]).index_add(0, row, x[source]) * (share * w[row_type])[:, None]


def aggregation_peers(graph: TypedGraph, width: int, device: torch.device) -> dict[str, Callable[..., Tensor]]:
    """Functions of (x, weight)."""
    row, source = (index.to(device).clone() for index in neighbours(graph))
    row_type, rows = graph.row_type.to(device).clone(), len(graph.row_type)
    share = 1 / torch.bincount(row, minlength=rows)
    matrix = Matrix(row, source, row_type[row], share[row], (rows, graph.num_nodes))
    both = [matrix, Matrix(source, row, row_type[row], share[row], (graph.num_nodes, rows))]
    means, sizes = matrix.csr(matrix.share), [count * width for count in graph.rows_per_type]
    any_length(source, row, row_type, share)
    return {
        "embedding_bag": matrix.bag,
        "sparse.mm": lambda x, w: torch.sparse.mm(means, x) * w.index_select(0, row_type)[:, None],
        "PyG scatter": lambda x, w: (
            scatter(x.index_select(0, source), row, 0, rows) * (share * w.index_select(0, row_type))[:, None]
        ),
        "compiled reference": partial(compiled_reference, source, row, row_type, share),
        "embedding_bag, own backward": partial(Transposed.apply, Matrix.bag, both, sizes),
        "sparse.mm, own backward": partial(Transposed.apply, Matrix.mm, both, sizes),
    }


def both_passes(workload: Workload, size: int, device: torch.device, large: bool) -> Comparison:
    host, width = structure(workload.layout(size))[1].graph, workload.recipe.width
    graph, peers = host.to(device), aggregation_peers(host, width, device)
    x, weight = leaf(graph.num_nodes, width, device=device), torch.rand(graph.num_types, device=device) + 0.5
    any_length(x)
    functions = {OURS: lambda x, weight: aggregate(x, graph, weight), **peers}
    contenders = measure.with_gradients(functions, [x, weight.requires_grad_()])
    # x is read twice and its gradient written; the rows are written and their gradient read; each list is read once.
    moved = 3 * x.nbytes + 2 * len(graph.row_node) * width * 4 + sum(part.nbytes for part in graph._lists)
    if large:
        contenders["copy"] = measure.copying(moved, device)

    def judge(figures: dict[str, Figures]) -> Iterator[Result]:
        yield against_fastest("speed over the fastest peer", figures, peers, 3 if x.is_cpu else 2)
        stock = [name for name in peers if "own backward" not in name]
        yield against_fastest("speed over the fastest with torch's backward", figures, stock, None)
        if large:
            yield measure.bandwidth(figures, moved, None if x.is_cpu else 0.7)

    return Comparison(contenders, judge)


def forward_pass(workload: Workload, size: int, device: torch.device, large: bool) -> Comparison:
    graph = structure(workload.layout(size))[1].graph.to(device)
    x = torch.randn(graph.num_nodes, workload.recipe.width, device=device)
    weight = torch.rand(graph.num_types, device=device)
    ours = partial(aggregate, x, graph, weight)
    moved = x.nbytes + ours().nbytes + sum(part.nbytes for part in graph._lists[:2])

    def judge(figures: dict[str, Figures]) -> Iterator[Result]:
        if x.is_cpu:
            yield Result("time over a copy's", figures[OURS].seconds / figures["copy"].seconds, 1.5, at_most=True)
        else:
            yield measure.bandwidth(figures, moved, 0.7 if large else None)

    return Comparison({OURS: ours, "copy": measure.copying(moved, device)}, judge)


def gate_reference(logits: Tensor, update: Tensor, state: Tensor) -> Tensor:
    return torch.lerp(state, update.tanh(), logits.sigmoid())


compiled_gate = torch.compile(gate_reference)


def gate(workload: Workload, size: int, device: torch.device, large: bool) -> Comparison:
    inputs = [leaf(len(workload.layout(size).tokens), workload.recipe.width, device=device) for _ in range(3)]
    any_length(*inputs)
    peers = {"reference": gate_reference, "compiled reference": compiled_gate}
    contenders = measure.with_gradients({OURS: gated_update, **peers}, inputs)
    moved = 11 * inputs[0].nbytes  # forward, three matrices in and one out; backward, four in and three out
    if large:
        contenders["copy"] = measure.copying(moved, device)

    def judge(figures: dict[str, Figures]) -> Iterator[Result]:
        yield against_fastest("speed over the fastest peer", figures, peers, None)
        if large:
            yield measure.bandwidth(figures, moved, None if device.type == "cpu" else 0.7)

    return Comparison(contenders, judge)


def written_out(links: Links, nodes: int) -> Index:
    """[2, E] every directed edge of one type, sorted by target."""
    member, group = links.groups[:, np.argsort(links.groups[1], kind="stable")]
    first, second = member[np.stack(join(group, group))]
    cut = np.hstack([links.excluded, links.excluded[::-1]])
    keep = (first != second) & ~np.isin(first * nodes + second, cut[0] * nodes + cut[1])
    plain = np.hstack([links.edges, links.members])
    edges = np.hstack([plain, plain[::-1], np.stack([first, second])[:, keep]])
    return edges[:, np.argsort(edges[1], kind="stable")]


class Convolution(RGCNConv):
    """PyG's layer, with each type's edges picked out ahead rather than masked on every call."""

    def forward(self, x: Tensor, edges: list[Tensor], matrices: Tensor, root: Tensor) -> Tensor:
        out = x @ root
        for edge_index, matrix in zip(edges, matrices.unbind(), strict=True):
            means = self.propagate(edge_index, x=x, edge_type_ptr=None, size=(len(x), len(x)))
            out = torch.addmm(out, means, matrix)
        return out


def layer(workload: Workload, size: int, device: torch.device, large: bool) -> Comparison:
    (types, tier), width = structure(workload.layout(size)), workload.recipe.width
    tier, nodes = tier.to(device), tier.graph.num_nodes
    ours, convolution = WRGCNConv(width, len(types)).to(device), Convolution(width, width, len(types))
    edges = [torch.from_numpy(written_out(links, nodes)).contiguous().to(device) for links in types]

    def on_pyg(h: Tensor, *_: Tensor) -> Tensor:
        u = convolution(h, edges, ours.alpha[:, None, None] * ours.matrices, ours.own.weight.T)
        return gate_reference(torch.addmm(ours.gate_update(u), h, ours.gate_state.weight.T), u, h)

    functions = {OURS: lambda h, *_: ours(h, tier), "PyG RGCNConv": on_pyg}
    contenders = measure.with_gradients(functions, [leaf(nodes, width, device=device), *ours.parameters()])
    goal = 1.7 if device.type == "cpu" else None
    return Comparison(contenders, lambda figures: [against_fastest("speed over PyG", figures, ["PyG RGCNConv"], goal)])
