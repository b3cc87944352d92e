import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from docgraph.nn import Links, RelationalGraph, RGCNConv, WRGCNConv
from docgraph.ops import TypedGraph, backend, typed_linear

geometric = pytest.importorskip("torch_geometric")
TYPES = 4


def edges(seed, sources=11, targets=11, count=40):
    """With loops, duplicates, an isolated node and an empty type."""
    rng = np.random.default_rng(seed)
    edge_index = torch.tensor(rng.integers([[sources - 1], [targets - 1]], size=(2, count)))
    return edge_index, torch.tensor(rng.choice([0, 1, 3], count))


def results(layer, x, *graph):
    out = layer(x, *graph)
    leaves = [*(x if isinstance(x, tuple) else [x]), *layer.parameters()]
    grad = torch.linspace(-1, 1, out.numel(), dtype=out.dtype, device=out.device).view(out.shape)
    return out, *torch.autograd.grad(out, leaves, grad, materialize_grads=True)


@pytest.fixture(params=["RGCNConv", "WRGCNConv"])
def layer(request):
    torch.manual_seed(0)
    return RGCNConv(6, 6, TYPES, num_bases=2) if request.param == "RGCNConv" else WRGCNConv(6, TYPES)


@pytest.mark.parametrize("implementation", ["native", "reference"])
@pytest.mark.parametrize("channels", [6, (6, 9)], ids=str)
@pytest.mark.parametrize(
    "options",
    [{}, {"num_bases": 2}, {"num_blocks": 3}, {"aggr": "sum"}, {"aggr": "add", "root_weight": False, "bias": False}],
    ids=str,
)
def test_rgcn_is_pygs(channels, options, implementation):
    torch.manual_seed(0)
    theirs = geometric.nn.RGCNConv(channels, 12, TYPES, **options).double()
    torch.manual_seed(0)
    ours = RGCNConv(channels, 12, TYPES, **options).double()
    assert_close(ours.state_dict(), theirs.state_dict())  # one seed gives the same start
    assert repr(ours) == repr(theirs)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    x, y = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(11, 6), (7, 9)])
    arguments = (x, *edges(0)) if channels == 6 else ((x, y), *edges(0, targets=7))
    with backend(implementation):
        assert_close(results(ours, *arguments), results(theirs, *arguments))


@pytest.mark.parametrize("nodes", [0, 3])
def test_a_graph_without_edges(nodes, poisoned_memory):
    ours, x = RGCNConv(2, 3, TYPES), torch.randn(nodes, 2, requires_grad=True)
    out, _, grad_weight, *_ = results(ours, x, *edges(0, count=0))
    assert_close(out, x @ ours.root)
    assert not grad_weight.any()


def test_wrgcn_is_pygs_rgcn_with_weights_and_a_gate():
    ours, theirs = WRGCNConv(6, TYPES).double(), geometric.nn.RGCNConv(6, 6, TYPES, bias=False).double()
    torch.nn.init.normal_(ours.alpha)
    theirs.load_state_dict({"weight": ours.alpha[:, None, None] * ours.matrices, "root": ours.own.weight.T})
    h = torch.randn(11, 6, dtype=torch.float64)
    u = theirs(h, *edges(0))
    gate = (ours.gate_update(u) + ours.gate_state(h)).sigmoid()
    assert_close(ours(h, *edges(0)), gate * u.tanh() + (1 - gate) * h)


def test_on_every_device_and_on_features_that_need_no_gradient(layer, device):
    x, graph = torch.randn(11, 6), edges(1)
    with backend("reference"):
        expected = torch.autograd.grad(layer(x, *graph).square().sum(), [*layer.parameters()])
    out = layer.to(device)(x.to(device), *[index.to(device) for index in graph])
    found = torch.autograd.grad(out.square().sum(), [*layer.parameters()])
    assert_close(found, expected, check_device=False, rtol=1e-4, atol=1e-4)


def test_a_pyg_batch_gives_each_graph_its_own_result(layer):
    graphs = [geometric.data.Data(torch.randn(11, 6), edges(n)[0], edge_type=edges(n)[1]) for n in range(3)]
    batch = geometric.data.Batch.from_data_list(graphs)
    alone = torch.cat([layer(graph.x, graph.edge_index, graph.edge_type) for graph in graphs])
    assert_close(layer(batch.x, geometric.EdgeIndex(batch.edge_index), batch.edge_type), alone)


def test_edges_changed_in_place_are_read_again(layer):
    x, (edge_index, edge_type) = torch.randn(11, 6), edges(0)
    layer(x, edge_index, edge_type)
    edge_index.numpy()[:], edge_type.numpy()[:] = edges(1)
    assert_close(layer(x, edge_index, edge_type), layer(x, *edges(1)))


def test_autocast_lowers_the_products_and_returns_full_precision(layer):
    x = torch.randn(11, 6, requires_grad=True)
    expected = results(layer, x, *edges(0))
    with torch.autocast("cpu", torch.bfloat16):
        found = results(layer, x, *edges(0))
    for value, wanted in zip(found, expected, strict=True):
        assert_close(value, wanted, rtol=0, atol=0.03 * wanted.abs().max().item())


def test_torch_func_builds_the_graph_and_differentiates(layer):
    def loss(parameters, x, *graph):
        return torch.func.functional_call(layer, parameters, (x, *graph)).square().sum()

    x, parameters = torch.randn(3, 11, 6), dict(layer.named_parameters())
    each = torch.func.vmap(torch.func.grad(loss), (None, 0, None, None))(parameters, x, *edges(0))
    expected = torch.autograd.grad(loss(parameters, x[1], *edges(0)), [*parameters.values()])
    assert_close([grad[1] for grad in each.values()], expected, rtol=1e-4, atol=1e-4)


def test_compiles_whole_and_once_for_prebuilt_graphs(layer):
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    for step, nodes in enumerate([11, 14, 23, 9, 31]):  # the second graph shows the compiler which sizes change
        edge_index, edge_type = edges(step, nodes, nodes, 5 * nodes)
        graph = RelationalGraph.from_edges(edge_index, (edge_type + step) % TYPES, nodes, TYPES)
        x = torch.randn(nodes, 6, requires_grad=True)
        with torch.compiler.set_stance("fail_on_recompile" if step > 1 else "default"):
            assert_close(results(compiled, x, graph), results(layer, x, graph))


def test_compiles_with_pygs_call(layer):
    torch.compiler.reset()
    compiled = torch.compile(layer, backend="eager")
    for step, nodes in enumerate([11, 14, 23, 9]):
        x, graph = torch.randn(nodes, 6, requires_grad=True), edges(step, nodes, nodes, 5 * nodes)
        with torch.compiler.set_stance("fail_on_recompile" if step > 1 else "default"):
            assert_close(results(compiled, x, *graph), results(layer, x, *graph))


STARS = np.array([[0, 1, 2, 3, 4], [8, 8, 9, 8, 9]])
GROUPS = np.array([[0, 1, 2, 5, 6, 7], [0, 0, 0, 1, 1, 3]])


@pytest.mark.parametrize("only", [None, [0, 2, 8], [3, 9], [10], []], ids=str)
@pytest.mark.parametrize(
    "last",
    [
        Links(members=STARS[:, :2] + 1),
        Links(members=STARS, edges=np.array([[0], [5]])),
        Links(members=STARS, groups=GROUPS),
        Links(members=np.array([[0, 0, 8], [8, 9, 9]])),
    ],
    ids=["stars", "stars and edges", "stars and groups", "stars that touch"],
)
def test_links_stand_for_their_edges(layer, last, only):
    types = [
        Links(edges=edges(0)[0].numpy()),
        Links(members=STARS),
        Links(groups=GROUPS, excluded=GROUPS[:, 1:2]),
        last,
    ]
    written = []
    for kind, links in enumerate(types):
        pairs = [*map(tuple, links.edges.T), *map(tuple, links.members.T)]
        pairs += [(u, v) for u, g in links.groups.T for v, h in links.groups.T if g == h and u > v]
        for pair in links.excluded.T:
            pairs.remove(tuple(pair))
        written += [edge for u, v in pairs for edge in [(u, v, kind), (v, u, kind)]]
    written, x = torch.tensor(written).T, torch.randn(11, 6, requires_grad=True)

    def plain(x):
        return layer(x, written[:2], written[2])[slice(None) if only is None else only]

    plain.parameters = layer.parameters
    graph = pickle.loads(pickle.dumps(RelationalGraph(types, 11, only=only))).to("cpu")
    assert_close(results(layer, x, graph), results(plain, x))


def test_a_star_is_multiplied_once_for_all_its_members():
    assert RelationalGraph([Links(members=STARS)], 11).typed.rows_per_type == (4,)  # for each hub, one in and one out


@pytest.mark.parametrize("shape", [(TYPES, 6, 3), (TYPES, 2, 3, 2)], ids=str)
def test_typed_linear_passes_opcheck(shape):
    graph = TypedGraph(*edges(0), 11, TYPES)
    rows, matrices = (torch.randn(size, requires_grad=True) for size in [(len(graph.row_node), 6), shape])
    arguments = matrices, rows, torch.tensor(graph.rows_per_type), True
    assert set(torch.library.opcheck(torch.ops.docgraph.typed_linear, arguments).values()) == {"SUCCESS"}
    with pytest.raises(ValueError, match="rows must have shape"):
        typed_linear(rows[1:], graph, matrices)
    with pytest.raises(ValueError, match="matrices must have shape"):
        typed_linear(rows, graph, matrices[1:])


X, GRAPH = torch.ones(11, 6), RelationalGraph([Links()] * TYPES, 11)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: RGCNConv(6, 6, 2, aggr="max"), "does not support aggr='max'"),
        (lambda: RGCNConv(6, 6, 2, flow="target_to_source"), "does not support flow="),
        (lambda: RGCNConv(-1, 6, 2), "does not support in_channels=-1"),
        (lambda: RGCNConv(6, 6, 2, num_bases=2, num_blocks=2), "not both"),
        (lambda: RGCNConv(6, 6, 2, num_blocks=4), "must divide"),
        (lambda: RGCNConv(6, 6, TYPES)(None, *edges(0)), "floating-point features"),
        (lambda: RGCNConv(6, 6, TYPES)(torch.arange(11), *edges(0)), "floating-point features"),
        (lambda: RGCNConv(5, 6, TYPES)(X, *edges(0)), r"x must have shape \[nodes, 5\]"),
        (lambda: RGCNConv(6, 6, TYPES)(X, edges(0)[0]), "edge_type"),
        (lambda: RGCNConv(6, 6, TYPES)(X, X.to_sparse(), edges(0)[1]), "dense tensors"),
        (lambda: RGCNConv(6, 6, 2)(X, *edges(0)), r"edge_type must lie in \[0, 2\)"),
        (lambda: WRGCNConv(6, TYPES)(X, GRAPH, edges(0)[1]), "leave out edge_type"),
        (lambda: WRGCNConv(6, 2)(X, GRAPH), "2 types of edge, and the graph 4"),
        (lambda: WRGCNConv(6, TYPES)(X[1:], GRAPH), "10 nodes, and the graph 11"),
        (lambda: RelationalGraph([], 3), "at least one type"),
        (lambda: RelationalGraph([Links()], 3, only=[2, 1]), "rising order"),
        (lambda: RelationalGraph([Links(members=STARS)], 9), "members must lie"),
    ],
)
def test_mistakes_get_a_clear_error(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()
