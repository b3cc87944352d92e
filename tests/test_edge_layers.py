"""GCGCN's layers as a user of PyG calls them. Their equations are checked in test_gcgcn.py."""

import pytest
import torch

from docgraph.nn import DenseConv, EdgeGate, FeatureGraph, PairBilinear, PairGraph
from docgraph.ops import SlotGraph

LAYERS = {  # the layer; its arguments after x and the edges; and its prebuilt graph
    "conv": (
        lambda: DenseConv(8, heads=2),
        lambda edges: (torch.rand(edges, 2), torch.randn(edges, 8)),
        lambda index, nodes, *_: FeatureGraph(index, nodes),
    ),
    "gate": (
        lambda: EdgeGate(8),
        lambda edges: (torch.randn(2 * edges, 8), torch.randint(edges, (2 * edges,))),
        lambda index, nodes, _, slot_edge: SlotGraph(index, slot_edge, nodes),
    ),
    "bilinear": (
        lambda: PairBilinear(8, 3, 5, 2, linear=True),
        lambda edges: (torch.randint(5, (edges,)),),
        lambda index, nodes, bucket: PairGraph(index, bucket, nodes, 5),
    ),
}


@pytest.fixture(params=LAYERS)
def case(request):
    """A layer, and a function that draws its arguments: with indices, and with a prebuilt graph."""
    torch.manual_seed(0)
    make, extra, build = LAYERS[request.param]

    def draw(nodes, edges):
        x, index, rest = torch.randn(nodes, 8), torch.randint(nodes, (2, edges)), extra(edges)
        return (x, index, *rest), (x, build(index, nodes, *rest), *rest)

    return make(), draw


def test_indices_a_prebuilt_graph_and_autocast_agree(case):
    layer, draw = case
    plain, prebuilt = draw(7, 12)
    assert torch.equal(layer(*plain), layer(*prebuilt))
    with torch.autocast("cpu", torch.bfloat16):
        mixed = layer(*plain)
    mixed.sum().backward()
    torch.testing.assert_close(mixed.float(), layer(*plain), rtol=0.05, atol=0.05)


def test_func_grad_equals_autograd(case):
    layer, draw = case
    arguments, weights = draw(7, 12)[0], dict(layer.named_parameters())
    found = torch.func.grad(lambda w, *a: torch.func.functional_call(layer, w, a).sin().sum())(weights, *arguments)
    expected = torch.autograd.grad(layer(*arguments).sin().sum(), list(weights.values()))
    torch.testing.assert_close(tuple(found.values()), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("prebuilt", [False, True])
def test_a_compiled_layer_follows_graphs_that_change(case, prebuilt):
    layer, draw = case
    torch.compiler.reset()
    compiled = torch.compile(layer, backend="aot_eager", dynamic=True, fullgraph=prebuilt)
    for size in (7, 12), (9, 20):
        arguments = draw(*size)[prebuilt]
        outputs = compiled(*arguments), layer(*arguments)
        torch.testing.assert_close(*outputs)
        torch.testing.assert_close(*(torch.autograd.grad(out.sum(), list(layer.parameters())) for out in outputs))


def test_a_pyg_batch_gives_each_graphs_own_result():
    geometric = pytest.importorskip("torch_geometric.data")
    layer, graphs = DenseConv(8), []
    for nodes, edges in (3, 5), (1, 0), (6, 9):
        values = {"edge_weight": torch.rand(edges, 1), "edge_attr": torch.randn(edges, 8)}
        graphs.append(geometric.Data(torch.randn(nodes, 8), torch.randint(nodes, (2, edges)), **values))
    batch = geometric.Batch.from_data_list(graphs)
    together, *alone = (layer(g.x, g.edge_index, g.edge_weight, g.edge_attr) for g in (batch, *graphs))
    torch.testing.assert_close(together, torch.cat(alone))


def test_what_is_not_supported_is_named():
    x, index = torch.randn(3, 8), torch.tensor([[0], [1]])
    with pytest.raises(TypeError, match=r"dense \[2, E\] tensor or a FeatureGraph"):
        DenseConv(8, edges=False)(x, torch.eye(3).to_sparse(), torch.ones(3, 1))
    with pytest.raises(ValueError, match="pass edge_attr"):
        DenseConv(8)(x, index, torch.ones(1, 1))
    with pytest.raises(ValueError, match="slot_edge"):
        EdgeGate(8)(x, index, x)
