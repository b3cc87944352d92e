import math
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from docgraph.ops import (
    EdgeGraph,
    SlotGraph,
    backend,
    edge_dot,
    edge_score,
    edge_softmax,
    edge_sum,
    gated_pool,
    native,
)

OPERATORS = ["score", "dot", "shared dot", "softmax", "plain sum", "sum", "shared sum", "pool"]
# Relative to the largest value: a few roundings of the dtype, however long the sums are.
TOLERANCE = {torch.float64: 1e-12, torch.float32: 2e-5, torch.bfloat16: 2e-2, torch.float16: 3e-3}


def random_edges(sources, targets, edges):
    """Unsorted, with duplicates, and with the first source and the last target isolated."""
    rng = np.random.default_rng(edges)
    return np.stack([rng.integers(1, sources, edges), rng.integers(0, targets - 1, edges)]), sources, targets


def case(name, device, edges=None, width=12, heads=3, dtype=torch.float32):
    """An operator as a function of its floating-point inputs, and random values for those."""
    edge_index, sources, targets = edges or random_edges(9, 6, 31)
    count = edge_index.shape[1]
    graph = EdgeGraph(edge_index, sources, targets).to(device)
    if name == "pool":  # each edge becomes a slot, and its target that slot's edge
        nodes = max(sources, 1)
        ends = np.random.default_rng(0).integers(0, nodes, (2, targets))
        graph = SlotGraph(ends, edge_index[1], nodes).to(device)
    function, shapes = {
        "score": (lambda *x: edge_score(*x, graph), [(sources, width), (targets, width), (width,)]),
        "dot": (lambda *x: edge_dot(*x, graph), [(sources, heads, width), (targets, heads, width)]),
        "shared dot": (lambda *x: edge_dot(*x, graph), [(sources, width), (targets, heads, width)]),
        "softmax": (lambda x: edge_softmax(x, graph), [(count, heads)]),
        "plain sum": (lambda x: edge_sum(x, graph), [(sources, width)]),
        "sum": (lambda x, w: edge_sum(x, graph, w), [(sources, heads, width), (count, heads)]),
        "shared sum": (lambda x, w: edge_sum(x, graph, w), [(sources, width), (count, heads)]),
        "pool": (
            lambda *x: gated_pool(*x, graph),
            [(count, width), (count, width), (max(sources, 1), width), (width,)],
        ),
    }[name]
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(shape, generator=generator) for shape in shapes]
    if name == "pool":
        inputs[-1] /= math.sqrt(width + 1)  # or every gate would be 0 or 1
    return function, [x.to(device, dtype).requires_grad_() for x in inputs]


def strided(x):
    return torch.stack([x, x], -1)[..., 0]


def misaligned(x):
    return torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape)


def negated(x):
    """The same values, kept as their opposites and a sign."""
    return torch._neg_view(-x)


def run(function, inputs, layout=lambda x: x):
    """The result and the gradients, for an incoming gradient that every dtype holds exactly."""
    out = function(*map(layout, inputs))
    grad = torch.randint(-8, 9, out.shape, generator=torch.Generator().manual_seed(1)) / 8
    return [out.detach(), *torch.autograd.grad(out, inputs, layout(grad.to(out)))]


def assert_matches_reference(function, inputs, results):
    with backend("reference"):
        expected = run(function, [x.detach().double().requires_grad_() for x in inputs])
    tolerance = max(TOLERANCE[x.dtype] for x in inputs)
    assert [x.dtype for x in results[1:]] == [x.dtype for x in inputs]
    for got, want in zip(results, expected, strict=True):
        largest = want.abs().max().item() if want.numel() else 0
        assert_close(got.double(), want, rtol=0, atol=tolerance * largest)


def check(*args, **kwargs):
    function, inputs = case(*args, **kwargs)
    results = run(function, inputs)
    assert results[0].dtype == inputs[0].dtype
    assert_matches_reference(function, inputs, results)


@pytest.mark.parametrize("implementation", ["native", "reference"])
def test_hand_computed(device, implementation):
    def tensor(values):
        return torch.tensor(values, dtype=torch.float32, device=device)

    graph = EdgeGraph(torch.tensor([[1, 0, 0], [0, 2, 0]]), 2, 3).to(device)  # 1 -> 0, 0 -> 2, 0 -> 0
    x, y = tensor([[1, 2], [3, 4]]), tensor([[1, 0], [9, 9], [-1, -2]])
    weights = tensor([[1, 0], [2, 3], [-1, 0.5]])
    with backend(implementation):
        assert edge_sum(x, graph).tolist() == [[4, 6], [0, 0], [1, 2]]
        assert edge_sum(x, graph, weights).tolist() == [[[2, 2], [0.5, 1]], [[0, 0], [0, 0]], [[2, 4], [3, 6]]]
        assert edge_sum(x[:, :, None], graph, weights).tolist() == [[[2], [1]], [[0], [0]], [[2], [6]]]
        assert edge_dot(x[:, None], y[:, None], graph).tolist() == [[3], [-5], [1]]
        assert_close(edge_score(x, y, tensor([1, 2]), graph), tensor([3 * math.tanh(4), 0, 3 * math.tanh(2)]))
        assert_close(edge_softmax(tensor([[math.log(3)], [7], [0]]), graph), tensor([[0.75], [1], [0.25]]))

        # Edge 0 -> 1 has slots 0 and 2, edge 1 -> 1 none, and edge 1 -> 0 slot 1. tanh is -1, 0 or 1, and so a gate is
        # 1/4, 1/2 or 3/4.
        slots = SlotGraph([[0, 1, 1], [1, 1, 0]], [0, 2, 0], 2).to(device)
        keys, queries = tensor([[0], [0], [-50]]), tensor([[0], [50]])
        pooled = gated_pool(tensor([[8], [4], [16]]), keys, queries, tensor([math.log(3)]), slots)
        assert_close(pooled, tensor([[[(4 + 4) / 2], [(6 + 8) / 2]], [[0], [0]], [[3], [2]]]))


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@pytest.mark.parametrize(("width", "heads"), [(1, 2), (7, 5), (32, 4), (129, 1), (256, 8)])
@pytest.mark.parametrize("name", OPERATORS)
def test_values_and_gradients(device, name, width, heads, dtype):
    check(name, device, width=width, heads=heads, dtype=dtype)


@pytest.mark.parametrize("name", OPERATORS)
def test_many_nodes(device, name):
    check(name, device, random_edges(150, 70, 333))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", OPERATORS)
def test_a_node_with_5000_neighbours(device, name, dtype):
    hub, others = np.zeros(5000, int), np.arange(5000) % 50
    edge_index = np.concatenate([[others, hub + 1], [hub, others % 3]], axis=1)
    check(name, device, (edge_index, 50, 4), width=8, heads=2, dtype=dtype)


@pytest.mark.parametrize(("stretch", "width", "dtype"), [(1, 3, "float32"), (3, 8, "bfloat16"), (7, 4, "float64")])
@pytest.mark.parametrize("name", OPERATORS)
def test_hubs_are_cut_anywhere(device, monkeypatch, name, stretch, width, dtype):
    monkeypatch.setattr(native, "STRETCH", stretch)
    check(name, device, random_edges(7, 6, 110), width=width, heads=5, dtype=getattr(torch, dtype))


def test_a_hub_whose_stretch_is_masked_out(device):
    scores = torch.full((1000, 1), -math.inf, device=device)
    scores[-2:] = -1e30
    weights = edge_softmax(scores, EdgeGraph(np.zeros((2, 1000), int), 1, 1).to(device))
    assert weights.flatten().tolist() == [0] * 998 + [0.5, 0.5]


@pytest.mark.parametrize(("sources", "targets"), [(0, 0), (0, 3), (3, 0), (3, 2)])
@pytest.mark.parametrize("name", OPERATORS)
def test_no_edges(device, name, sources, targets):
    check(name, device, (np.zeros((2, 0), int), sources, targets))


@pytest.mark.parametrize(("width", "heads"), [(0, 2), (4, 0)])
@pytest.mark.parametrize("name", OPERATORS)
def test_no_columns_or_no_heads(device, name, width, heads):
    check(name, device, width=width, heads=heads)


@pytest.mark.parametrize("layout", [strided, misaligned, negated])
@pytest.mark.parametrize("name", OPERATORS)
def test_layout_changes_no_value(device, name, layout):
    function, inputs = case(name, device, width=16)
    assert_close(run(function, inputs, layout), run(function, inputs))


@pytest.mark.parametrize("name", OPERATORS)
def test_gradcheck(device, name):
    function, inputs = case(name, device, width=3, dtype=torch.float64)
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)


@pytest.mark.parametrize("implementation", ["native", "reference"])
@pytest.mark.parametrize("name", OPERATORS)
def test_autocast_computes_in_the_widest_input(device, name, implementation):
    function, inputs = case(name, device)
    inputs[0] = inputs[0].detach().bfloat16().requires_grad_()
    with backend(implementation):
        expected = run(function, inputs)
        results = run(torch.autocast(device.type, torch.bfloat16)(function), inputs)
    assert results[0].dtype == inputs[-1].dtype
    assert_close(results, expected)
    assert_matches_reference(function, inputs, results)


def test_extreme_values(device):
    graph = EdgeGraph([[0, 1, 2, 0, 1], [0, 0, 0, 1, 1]], 3, 2).to(device)
    scores = torch.tensor([[1e4], [-math.inf], [1e4], [-1e30], [-1e30]], device=device)
    assert edge_softmax(scores, graph).flatten().tolist() == [0.5, 0, 0.5, 0.5, 0.5]
    source = torch.tensor([[1e30], [-1e30], [math.nan]], device=device)
    out = edge_score(source, source.new_zeros(2, 1), source.new_ones(1), graph)
    assert_close(out, out.new_tensor([1, -1, math.nan, 1, -1]), equal_nan=True)


def test_fixed_weights_cost_no_kernel(device, monkeypatch):
    function, (x, weights) = case("sum", device)
    expected = run(function, [x, weights])[1]
    kernels, launch = [], native.launch
    monkeypatch.setattr(native, "launch", lambda *call, **fields: (kernels.append(call[0]), launch(*call, **fields)))
    assert torch.equal(run(lambda x: function(x, weights.detach()), [x])[1], expected)
    assert kernels == ["EdgeSum", "EdgeSum"]


@pytest.mark.parametrize("name", OPERATORS)
def test_threads_give_the_same_bits(name):
    function, inputs = case(name, "cpu", random_edges(900, 100, 12000), width=64)
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(2)
        first, second = run(function, inputs), run(function, inputs)
    finally:
        torch.set_num_threads(threads)
    assert_close(first, second, rtol=0, atol=0)
    assert_matches_reference(function, inputs, first)


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
def test_every_instruction_set(instruction_set, dtype):
    for name in OPERATORS:
        # 255 takes a tile of every size, and a tail. Narrow heads share a vector, and many go in blocks.
        for width, heads in [(255, 3), (1, 19), (2, 5), (3, 7), (8, 3), (85, 18)]:
            check(name, "cpu", width=width, heads=heads, dtype=dtype)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", OPERATORS)
def test_half_precision_gradients_at_large_inputs(device, name, dtype):
    function, inputs = case(name, device, dtype=dtype)
    inputs = [(8 * x).detach().requires_grad_() for x in inputs]
    assert_matches_reference(function, inputs, run(function, inputs))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("score", [-12, -7, 4, 7, 12])
def test_saturated_gates_and_weights_keep_their_small_gradients(device, dtype, score):
    def tensor(values):
        return torch.tensor(values, dtype=dtype, device=device, requires_grad=True)

    slope = math.exp(score) / (1 + math.exp(score)) ** 2  # of the sigmoid
    slots, vector = SlotGraph([[0], [0]], [0, 0, 0], 1).to(device), tensor([score])
    gated_pool(tensor([[64]] * 3), tensor([[50]] * 3), tensor([[0]]), vector, slots).sum().backward()
    assert vector.grad.item() == pytest.approx(2 * 64 * slope, rel=0.02)
    scores = tensor([[score], [0]])
    edge_softmax(scores, EdgeGraph([[0, 0], [0, 0]], 1, 1).to(device)).backward(tensor([[192], [128]]))
    assert scores.grad.flatten().tolist() == pytest.approx([64 * slope, -64 * slope], rel=0.05)


def test_one_weight_for_each_edge_is_asked_for_as_a_column():
    with pytest.raises(ValueError, match=r"weights must have shape \[3, 1\], not \[3\]"):
        edge_sum(torch.ones(2, 4), EdgeGraph([[0, 1, 1], [0, 0, 1]], 2, 2), torch.ones(3))


def test_opcheck(device):
    def values(*shape):
        return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(device).requires_grad_()

    index = EdgeGraph(*random_edges(5, 4, 7)).to(device)._index
    slots = SlotGraph([[0, 1], [1, 3]], [1, 0, 1, 1, 0], 4).to(device)
    ops, score_inputs = torch.ops.docgraph, (values(5, 6), values(4, 6), values(6))
    for op, inputs in [
        (ops.edge_score, (*score_inputs, index, 7)),
        (ops.edge_gate, (*score_inputs, slots.ends._index, slots._divisors)),
        (ops.edge_dot, (values(5, 2, 3), values(4, 2, 3), index, 7)),
        (ops.edge_dot, (values(5, 3), values(4, 2, 3), index, 7)),
        (ops.edge_softmax, (values(7, 2), index, 5, 4)),
        (ops.edge_sum, (values(5, 3), None, index, 4, 7, False)),
        (ops.edge_sum, (values(5, 3), values(7, 2), index, 4, 7, True)),
    ]:
        assert set(torch.library.opcheck(op, inputs).values()) == {"SUCCESS"}


def test_compiles_whole_and_for_other_sizes(device):
    def block(x, vector, graph, slots):
        heads = x.view(-1, 2, 4)
        weights = edge_softmax(edge_dot(heads, heads, graph) + edge_score(x, x, vector, graph)[:, None], graph)
        nodes = edge_sum(edge_sum(heads, graph, weights).flatten(1), graph)
        per_slot = x.index_select(0, graph.source)
        return gated_pool(per_slot, per_slot, nodes, vector, slots)

    torch.compiler.reset()
    compiled = torch.compile(block, backend="aot_eager", fullgraph=True, dynamic=True)
    torch.manual_seed(0)
    for stance, nodes, edges in [("default", 5, 13), ("fail_on_recompile", 7, 40)]:
        edge_index, _, _ = random_edges(nodes, nodes, edges)
        graphs = EdgeGraph(edge_index, nodes, nodes), SlotGraph(edge_index[:, :nodes], edge_index[1], nodes)
        graph, slots = (graph.to(device) for graph in graphs)
        inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in [(nodes, 8), (8,)]]
        with torch.compiler.set_stance(stance):
            results = run(partial(compiled, graph=graph, slots=slots), inputs)
        assert_close(results, run(partial(block, graph=graph, slots=slots), inputs), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("sizes", [(2, 2, 0), (2, 70000, 3), (9, 6, 31), (300, 7, 1000)], ids=str)
def test_the_compiled_sort_equals_its_reference(sizes):
    found = EdgeGraph(*random_edges(*sizes))
    with backend("reference"):
        assert_close(vars(found), vars(EdgeGraph(*random_edges(*sizes))), rtol=0, atol=0)


@pytest.mark.parametrize("convert", [torch.tensor, np.array, lambda x: np.array(x, np.uint8)])
def test_graph_keeps_its_own_copy_in_the_callers_order(device, convert):
    edge_index = convert([[2, 0, 1], [1, 1, 0]])
    graph = pickle.loads(pickle.dumps(EdgeGraph(edge_index, 3, 2))).to(device, non_blocking=True)
    edge_index += 100
    graph.source.fill_(100)
    assert (graph.source.tolist(), graph.target.tolist()) == ([2, 0, 1], [1, 1, 0])
    assert edge_sum(torch.eye(3, device=device), graph).tolist() == [[0, 1, 0], [1, 0, 1]]


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        (EdgeGraph, ([[2], [0]], 2, 3), r"edge_index\[0\] must lie in \[0, 2\)"),
        (EdgeGraph, ([[0], [2]], 3, 2), r"edge_index\[1\] must lie in \[0, 2\)"),
        (EdgeGraph, ([[-1], [0]], 2, 2), "must lie in"),
        (EdgeGraph, ([[2**32], [0]], 2, 2), "must lie in"),
        (EdgeGraph, ([[0.0], [1.0]], 2, 2), "integers"),
        (EdgeGraph, ([[0, 1], [1, 0], [1, 1]], 2, 2), "shape"),
        (EdgeGraph, ([[], []], -1, 2), "num_sources"),
        (EdgeGraph, ([[], []], 2, 2**31), "num_targets"),
        (SlotGraph, ([[0], [2]], [], 2), "edge_index must lie in"),
        (SlotGraph, ([[0], [1]], [1], 2), "slot_edge must lie in"),
        (SlotGraph, ([[0], [1]], [-1], 2), "slot_edge must lie in"),
    ],
)
def test_bad_indices_are_refused(kind, arguments, message):
    with pytest.raises(ValueError, match=message):
        kind(*arguments)


@pytest.mark.parametrize("name", OPERATORS)
def test_bad_inputs_are_refused(name):
    function, inputs = case(name, "cpu")
    for i, x in enumerate(inputs):
        for error, message, bad in [
            (ValueError, "must have shape", x[1:]),
            (ValueError, "must have shape", x[None]),
            (ValueError, "must have shape", x.sum()),
            (ValueError, "meta", x.to("meta")),
            (TypeError, "int64", x.long()),
        ]:
            with pytest.raises(error, match=message):
                function(*inputs[:i], bad, *inputs[i + 1 :])


@pytest.mark.parametrize(("name", "axis"), [("score", 1), ("dot", 1), ("dot", 2), ("sum", 1)])
def test_widths_and_heads_must_agree(name, axis):
    function, (first, second, *rest) = case(name, "cpu")
    with pytest.raises(ValueError, match="must have shape"):
        function(first, second.narrow(axis, 0, 1), *rest)
