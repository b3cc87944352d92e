"""DHG's operators and layer, on the graph of its structure tier."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch_geometric.nn import RGCNConv
from torch_geometric.utils import scatter

from benchmarks import measure
from benchmarks.measure import OURS, Call, any_length, leaf
from benchmarks.workloads import Workload
from docgraph.models.batch import Index, Layout, join
from docgraph.models.dhg import structure_links
from docgraph.nn import Links, RelationalGraph, WRGCNConv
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


def aggregation_peers(graph: TypedGraph, width: int, device: torch.device) -> dict[str, Callable[..., Tensor]]:
    """Functions of (x, weight)."""
    row, source = (index.to(device).clone() for index in neighbours(graph))
    row_type, rows = graph.row_type.to(device).clone(), len(graph.row_type)
    share = 1 / torch.bincount(row, minlength=rows)
    matrix = Matrix(row, source, row_type[row], share[row], (rows, graph.num_nodes))
    both = [matrix, Matrix(source, row, row_type[row], share[row], (graph.num_nodes, rows))]
    means, sizes = matrix.csr(matrix.share), [count * width for count in graph.rows_per_type]
    return {
        "embedding_bag": matrix.bag,
        "sparse.mm": lambda x, w: torch.sparse.mm(means, x) * w.index_select(0, row_type)[:, None],
        "PyG scatter": lambda x, w: (
            scatter(x.index_select(0, source), row, 0, rows) * (share * w.index_select(0, row_type))[:, None]
        ),
        "embedding_bag, own backward": partial(Transposed.apply, Matrix.bag, both, sizes),
        "sparse.mm, own backward": partial(Transposed.apply, Matrix.mm, both, sizes),
    }


def aggregation(host: TypedGraph, width: int, device: torch.device) -> dict[str, Call]:
    graph, peers = host.to(device), aggregation_peers(host, width, device)
    x, weight = leaf(graph.num_nodes, width, device=device), torch.rand(graph.num_types, device=device) + 0.5
    functions = {OURS: lambda x, weight: aggregate(x, graph, weight), **peers}
    return measure.with_gradients(functions, [x, weight.requires_grad_()])


def both_passes(workload: Workload, size: int, device: torch.device) -> dict[str, Call]:
    return aggregation(structure(workload.layout(size))[1].typed, workload.recipe.width, device)


def gate_reference(logits: Tensor, update: Tensor, state: Tensor) -> Tensor:
    return torch.lerp(state, update.tanh(), logits.sigmoid())


compiled_gate = torch.compile(gate_reference)


def gate(workload: Workload, size: int, device: torch.device) -> dict[str, Call]:
    inputs = [leaf(len(workload.layout(size).tokens), workload.recipe.width, device=device) for _ in range(3)]
    any_length(*inputs)
    return measure.with_gradients({OURS: gated_update, "torch": gate_reference, "compiled": compiled_gate}, inputs)


def written_out(links: Links, nodes: int) -> Index:
    """[2, E] every directed edge of one type, sorted by target."""
    member, group = links.groups[:, np.argsort(links.groups[1], kind="stable")]
    first, second = member[np.stack(join(group, group))]
    cut = np.hstack([links.excluded, links.excluded[::-1]])
    keep = (first != second) & ~np.isin(first * nodes + second, cut[0] * nodes + cut[1])
    plain = np.hstack([links.edges, links.members])
    edges = np.hstack([plain, plain[::-1], np.stack([first, second])[:, keep]])
    return edges[:, np.argsort(edges[1], kind="stable")]


def wrgcn_on_pyg(layer: WRGCNConv, edge_index: Tensor, edge_type: Tensor) -> Callable[..., Tensor]:
    """The layer as a user of PyG would write it, on the same parameters."""
    types, width, _ = layer.matrices.shape
    convolution = RGCNConv(width, width, types, bias=False)
    del convolution.weight, convolution.root

    def call(h: Tensor, *_: Tensor) -> Tensor:
        convolution.weight, convolution.root = layer.alpha[:, None, None] * layer.matrices, layer.own.weight.T
        u = convolution(h, edge_index, edge_type)
        gate = F.linear(u, layer.gate_update.weight, layer.gate_update.bias)
        return gate_reference(torch.addmm(gate, h, layer.gate_state.weight.T), u, h)

    return call


def layer(workload: Workload, size: int, device: torch.device) -> dict[str, Call]:
    (types, graph), width = structure(workload.layout(size)), workload.recipe.width
    graph, nodes, ours = graph.to(device), graph.typed.num_nodes, WRGCNConv(width, len(types)).to(device)
    edges = [written_out(links, nodes) for links in types]
    edge_type = np.repeat(np.arange(len(edges)), [part.shape[1] for part in edges])
    on_pyg = wrgcn_on_pyg(ours, *(torch.tensor(index, device=device) for index in (np.hstack(edges), edge_type)))
    functions = {OURS: lambda h, *_: ours(h, graph), "PyG": on_pyg}
    return measure.with_gradients(functions, [leaf(nodes, width, device=device), *ours.parameters()])
