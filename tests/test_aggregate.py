import pickle
from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from docgraph.ops import TypedGraph, aggregate, backend, native

TOLERANCE = {torch.float32: 1e-5, torch.float64: 1e-12, torch.bfloat16: 2**-7, torch.float16: 2**-10}
WIDTHS = [1, 7, 129, 256]


def random_graph(seed, num_nodes=23, num_types=4, num_edges=60, num_groups=6):
    """A graph with every feature, and its edge counts [type, target, source] from plain loops."""
    rng = np.random.default_rng(seed)
    used = num_nodes - 2  # the last two nodes are isolated
    types = [kind for kind in range(num_types) if kind != 1]  # and type 1 is empty
    edges, edge_type = rng.integers(used, size=(2, num_edges)), rng.choice(types, num_edges)
    counts = torch.zeros(num_types, num_nodes, num_nodes, dtype=torch.float64)
    for source, target, kind in zip(*edges, edge_type, strict=True):
        counts[kind, target, source] += 1
    group_type, members, excluded = rng.choice(types, num_groups), [], []
    for group, kind in enumerate(group_type):
        nodes = rng.choice(used, min(group, used), replace=False)  # the first has no member, the second one
        members += [(node, group) for node in nodes]
        for source, target in [(u, v) for u in nodes for v in nodes if u != v]:
            if rng.random() < 0.3:
                excluded.append((source, target, kind))
            else:
                counts[kind, target, source] += 1
    excluded = np.array(excluded, np.int64).reshape(-1, 3).T
    graph = TypedGraph(
        edges,
        edge_type,
        num_nodes,
        num_types,
        group_index=rng.permutation(np.array(members, np.int64).reshape(-1, 2)).T,
        group_type=group_type,
        excluded_index=excluded[:2],
        excluded_type=excluded[2],
    )
    return graph, counts


def inputs(graph, width, dtype=torch.float32, device="cpu"):
    torch.manual_seed(0)
    x, weight = torch.randn(graph.num_nodes, width).to(device, dtype), torch.randn(graph.num_types).to(device)
    grad = torch.randn(len(graph.row_node), width).to(device, dtype)
    return x, weight.to(torch.promote_types(dtype, torch.float32)), grad


def results(graph, x, weight, grad, function=aggregate):
    x, weight = x.detach().requires_grad_(), weight.detach().requires_grad_()
    out = function(x, graph, weight)
    return out, *torch.autograd.grad(out, (x, weight), grad)


def assert_matches_reference(graph, x, weight, grad):
    found = results(graph.to(x.device, non_blocking=True), x, weight, grad)
    with backend("reference"):
        expected = results(graph, x.cpu().double(), weight.cpu().double(), grad.cpu().double())
    for value, wanted, like in zip(found, expected, (x, x, weight), strict=True):
        assert value.dtype == like.dtype
        # A weight's gradient adds up a whole matrix, and its rounding errors with it.
        noise = TOLERANCE[weight.dtype] * (max(1, grad.numel() ** 0.5 / 10) if like is weight else 1)
        assert_close(value.cpu().double(), wanted, rtol=TOLERANCE[like.dtype], atol=noise)


@pytest.mark.parametrize("seed", range(20))
def test_reference_equals_dense_means(seed):
    graph, counts = random_graph(seed, num_nodes=4 + seed, num_edges=3 * seed)
    x, weight, _ = inputs(graph, 3, torch.float64)
    degree = counts.sum(2, keepdim=True)
    kind, node = degree[..., 0].nonzero().T
    assert torch.equal(graph.row_type, kind) and torch.equal(graph.row_node, node)
    assert graph.rows_per_type == tuple((degree > 0).sum((1, 2)).tolist())
    with backend("reference"):
        assert_close(aggregate(x, graph, weight), (weight[:, None, None] * counts / degree @ x)[kind, node])


@pytest.mark.parametrize("seed", range(20))
def test_the_compiled_sort_equals_its_reference(seed):
    found, _ = random_graph(seed, num_nodes=4 + seed, num_edges=3 * seed)
    with backend("reference"):
        expected, _ = random_graph(seed, num_nodes=4 + seed, num_edges=3 * seed)
    assert_close(vars(found), vars(expected), rtol=0, atol=0)


@pytest.mark.parametrize("implementation", ["native", "reference"])
def test_sums(device, implementation):
    graph, counts = random_graph(9)
    x, weight, grad = inputs(graph, 3, torch.float64, device)

    def dense(x, graph, weight):
        return (weight[:, None, None] * counts.to(device) @ x)[graph.row_type, graph.row_node]

    with backend(implementation):
        found = results(graph.to(device), x, weight, grad, partial(aggregate, reduce="sum"))
    assert_close(found, results(graph.to(device), x, weight, grad, dense))


def test_by_hand(device):
    # Type 0: 0 -> 2 twice and 1 -> 2. Type 2: 2 -> 0 and a loop on 1. Type 1 is empty and node 3 isolated.
    graph = TypedGraph(torch.tensor([[2, 0, 1, 1, 0], [0, 2, 1, 2, 2]]), torch.tensor([2, 0, 2, 0, 0]), 4, 3).to(device)
    x = torch.tensor([[3.0], [6.0], [10.0], [99.0]], device=device)
    out, grad_x, grad_weight = results(graph, x, x.new_tensor([2, 5, -1]), x.new_tensor([[3], [1], [2]]))
    assert (graph.row_node.tolist(), graph.row_type.tolist(), graph.rows_per_type) == ([2, 0, 1], [0, 2, 2], (1, 0, 2))
    assert_close(out[:, 0], x.new_tensor([8, -10, -6]))
    assert_close(grad_x[:, 0], x.new_tensor([4, 0, -1, 0]))
    assert_close(grad_weight, x.new_tensor([12, 0, 22]))


def test_groups_by_hand(device):
    # {0, 1, 2} less 0 -> 1, 2 -> 1 and 1 -> 0, which leaves node 1 no neighbour; {2, 3}; and 4 alone.
    graph = TypedGraph(
        np.zeros((2, 0), int),
        [],
        5,
        1,
        group_index=[[0, 1, 2, 2, 3, 4], [0, 0, 0, 1, 1, 2]],
        group_type=[0, 0, 0],
        excluded_index=[[0, 2, 1], [1, 1, 0]],
        excluded_type=[0, 0, 0],
    ).to(device)
    x = torch.tensor([[1.0], [2.0], [4.0], [9.0], [16.0]], device=device, requires_grad=True)
    out = aggregate(x, graph)
    out.sum().backward()
    assert graph.row_node.tolist() == [0, 2, 3]
    assert_close(out[:, 0], x.new_tensor([4, (1 + 2 + 9) / 3, 4]))
    assert_close(x.grad[:, 0], x.new_tensor([1 / 3, 1 / 3, 2, 1 / 3, 0]))


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("width", WIDTHS)
def test_random_graphs(device, width, dtype):
    graph, _ = random_graph(width)
    assert_matches_reference(graph, *inputs(graph, width, dtype, device))


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_every_instruction_set(instruction_set, dtype):
    graph, _ = random_graph(1, num_nodes=70, num_edges=200)
    for width in [*WIDTHS, 256 + 64 + 16 + 3]:
        assert_matches_reference(graph, *inputs(graph, width, dtype))


def test_more_types_and_members_than_lanes_and_more_columns_than_a_tile(device):
    graph, _ = random_graph(2, num_nodes=45, num_types=70, num_edges=300, num_groups=40)
    assert_matches_reference(graph, *inputs(graph, 260, device=device))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_node_with_5000_neighbours(device, dtype):
    hub, others = np.zeros(5000, int), np.arange(1, 5001)
    graph = TypedGraph(np.hstack([[others, hub], [hub, others]]), np.repeat([0, 1], 5000), 5001, 2)
    x, weight, grad = inputs(graph, 4, dtype, device)
    assert_matches_reference(graph, x + 1, weight, grad / 8)  # a sum kept in bfloat16 would stall at 256


@pytest.mark.parametrize(("stretch", "width", "dtype"), [(1, 3, "float32"), (3, 8, "bfloat16"), (7, 130, "float64")])
def test_hubs_are_cut_anywhere(device, monkeypatch, stretch, width, dtype):
    monkeypatch.setattr(native, "STRETCH", stretch)
    graph, _ = random_graph(stretch, num_nodes=14, num_types=6, num_edges=150, num_groups=13)
    assert_matches_reference(graph, *inputs(graph, width, getattr(torch, dtype), device))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_gradients_at_large_inputs(device, dtype):
    # The sums pass float16's largest number, and a group's members take away most of theirs.
    groups = {"group_index": [[0, 1, 2, 3], [0, 0, 0, 0]], "group_type": [0]}
    graph = TypedGraph([[0, 1, 2], [3, 3, 3]], [1, 1, 1], 4, 2, **groups)
    x = torch.tensor([[40000, 30000], [40000, 3], [40000, 2], [40000, 1]]).to(device, dtype)
    grad = torch.tensor([[30000, 1000], [30000, 1], [30000, 2], [30000, 3], [3, 3]]).to(device, dtype)
    found = results(graph.to(device), x, torch.ones(2, device=device), grad)
    with backend("reference"):
        expected = results(graph, x.cpu().double(), torch.ones(2).double(), grad.cpu().double())
    assert_close([value.cpu().double() for value in found], expected, rtol=2**-7, atol=0)


@pytest.mark.parametrize(("num_nodes", "num_edges", "width"), [(0, 0, 8), (3, 0, 8), (3, 2, 0)])
def test_empty(device, num_nodes, num_edges, width):
    graph = TypedGraph(np.zeros((2, num_edges), int), np.zeros(num_edges, int), num_nodes, 2).to(device)
    out, grad_x, grad_weight = results(graph, *inputs(graph, width, device=device))
    assert out.shape == (min(num_edges, 1), width) and grad_x.shape == (num_nodes, width)
    assert not grad_x.any() and grad_weight.tolist() == [0, 0]


@pytest.mark.parametrize(
    "layout",
    [
        lambda a: a.T.contiguous().T,
        lambda a: a.repeat_interleave(2, 1)[:, ::2],
        lambda a: a[:1].expand_as(a),
        lambda a: torch.cat([a[0, :1], a.flatten()])[1:].view_as(a),
        torch._neg_view,
    ],
    ids=["transposed", "strided", "broadcast", "misaligned", "negated"],
)
def test_memory_layouts(device, layout):
    graph, _ = random_graph(3)
    x, weight, grad = inputs(graph, 16, device=device)
    assert_matches_reference(graph, layout(x), weight.repeat_interleave(2)[::2], layout(grad))


def test_group_with_every_edge_excluded(device):
    groups = {"group_index": [[0, 1], [0, 0]], "group_type": [0]}
    graph = TypedGraph([[0], [1]], [1], 2, 2, **groups, excluded_index=[[0, 1], [1, 0]], excluded_type=[0, 0])
    assert graph.rows_per_type == (0, 1)
    assert_matches_reference(graph, *inputs(graph, 4, device=device))


def test_nan_reaches_only_the_neighbours(device):
    graph = TypedGraph([[0, 1, 1], [2, 2, 0]], [0, 1, 1], 3, 2).to(device)
    x = torch.tensor([[torch.nan], [1.0], [torch.inf]], device=device)
    assert_close(aggregate(x, graph)[:, 0], x.new_tensor([torch.nan, 1, 1]), equal_nan=True)


def test_gradcheck(device):
    graph = random_graph(4, num_nodes=6, num_types=3, num_edges=6, num_groups=4)[0].to(device)
    x, weight, _ = inputs(graph, 2, torch.float64, device)
    weight[0] = 0  # which the output cannot be divided by
    assert torch.autograd.gradcheck(lambda x, w: aggregate(x, graph, w), (x.requires_grad_(), weight.requires_grad_()))


@pytest.mark.parametrize("weighted", [True, False])
def test_opcheck(device, weighted):
    graph = random_graph(5)[0].to(device)
    x, weight, _ = inputs(graph, 8, device=device)
    weight = weight.requires_grad_() if weighted else None
    arguments = (x.requires_grad_(), weight, *graph._lists, len(graph.row_node), True)
    assert set(torch.library.opcheck(torch.ops.docgraph.aggregate, arguments).values()) == {"SUCCESS"}


def test_compiles_whole_and_takes_new_graphs(device):
    torch.compiler.reset()
    compiled = torch.compile(aggregate, fullgraph=True, backend="aot_eager")
    for seed in range(3):
        graph = random_graph(seed, num_nodes=10 + seed)[0].to(device)
        arguments = (graph, *inputs(graph, 8, device=device))
        assert_close(results(*arguments, compiled), results(*arguments), rtol=0, atol=0)


def test_autocast(device):
    graph = random_graph(6)[0].to(device)
    x, weight, grad = inputs(graph, 8, torch.bfloat16, device)
    with torch.autocast(device.type, torch.bfloat16):
        found = results(graph, x.float(), weight, grad, lambda x, *rest: aggregate(x @ torch.eye(8).to(x), *rest))
    out, grad_x, grad_weight = results(graph, x, weight, grad)
    assert_close(found, (out, grad_x.float(), grad_weight), rtol=0, atol=0)


def test_large_batch_repeats_bit_for_bit_on_any_number_of_threads(device, request):
    if "emulator" in request.node.name:
        pytest.skip("the emulator repeats every launch itself")
    graph, _ = random_graph(7, num_nodes=700, num_edges=6000, num_groups=70)
    arguments, before = inputs(graph, 256, device=device), torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(before))
    runs = []
    for threads in (1, 2, 3):
        torch.set_num_threads(threads)
        runs.append(results(graph.to(device), *arguments))
    assert_close(runs[1:], runs[:-1], rtol=0, atol=0)
    assert_matches_reference(graph, *arguments)


@pytest.mark.parametrize(("width", "dtype"), [(2048, torch.float32), (2049, torch.float32), (1024, torch.float64)])
def test_batch_larger_than_the_cache(instruction_set, width, dtype):
    rng = np.random.default_rng(0)
    graph = TypedGraph(rng.integers(300, size=(2, 1400)), rng.integers(9, size=1400), 300, 9)
    assert len(graph.row_node) * width * dtype.itemsize > 8 << 20  # where the kernel starts to stream
    assert_matches_reference(graph, *inputs(graph, width, dtype))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_gpu_step_does_not_wait_for_the_device(request):
    graph, _ = random_graph(8)
    arguments = inputs(graph, 8, device="cuda")
    request.addfinalizer(lambda: torch.cuda.set_sync_debug_mode("default"))
    torch.cuda.set_sync_debug_mode("error")
    assert results(graph.to("cuda", non_blocking=True), *arguments)[0].is_cuda


def test_graph_owns_its_indices_and_survives_pickling():
    edges = np.array([[0, 1], [1, 0]])
    graph = TypedGraph(edges, np.array([0, 0], np.uint8), 2, 1)
    edges[:] = 10**6
    assert aggregate(torch.tensor([[1.0], [2.0]]), pickle.loads(pickle.dumps(graph))).tolist() == [[2], [1]]


GROUP = {"group_index": [[0, 1, 2], [0, 0, 1]], "group_type": [0, 0]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"edge_index": [[0], [3]]}, r"edge_index must lie in \[0, 3\)"),
        ({"edge_index": [[-1], [0]]}, "edge_index must lie"),
        ({"edge_index": [[0.0], [1.0]]}, "edge_index must hold integers"),
        ({"edge_index": [[0, 1]]}, r"edge_index must have shape \[2, any\]"),
        ({"edge_type": [2]}, "edge_type must lie"),
        ({"edge_type": [0, 0]}, r"edge_type must have shape \[1\]"),
        ({"num_types": 0}, "num_types at least 1"),
        ({"num_nodes": 2**31}, "too large"),
        (GROUP | {"group_index": [[3], [0]]}, r"group_index\[0\] must lie"),
        (GROUP | {"group_index": [[0], [2]]}, r"group_index\[1\] must lie"),
        (GROUP | {"group_type": [0, 2]}, "group_type must lie"),
        (GROUP | {"group_index": [[2, 0, 2], [1, 1, 1]]}, "node 2 twice in group 1"),
        (GROUP | {"excluded_index": [[0], [1]]}, "excluded_type must have shape"),
        (GROUP | {"excluded_index": [[0], [3]], "excluded_type": [0]}, "excluded_index must lie"),
        (GROUP | {"excluded_index": [[0], [2]], "excluded_type": [0]}, "0 -> 2 of type 0"),
        (GROUP | {"excluded_index": [[0], [1]], "excluded_type": [1]}, "0 -> 1 of type 1"),
        (GROUP | {"excluded_index": [[1], [1]], "excluded_type": [0]}, "1 -> 1 of type 0"),
        (GROUP | {"excluded_index": [[0, 0], [1, 1]], "excluded_type": [0, 0]}, "more often"),
        ({"excluded_index": [[0], [1]], "excluded_type": [0]}, "more often"),
    ],
)
def test_bad_graphs_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        TypedGraph(**{"edge_index": [[0], [1]], "edge_type": [0], "num_nodes": 3, "num_types": 2} | changes)


def test_bad_arguments_are_refused():
    graph = TypedGraph([[0], [1]], [0], 3, 2)
    with pytest.raises(ValueError, match=r"x must have shape \[3, d\]"):
        aggregate(torch.ones(2, 4), graph)
    with pytest.raises(TypeError, match="int64"):
        aggregate(torch.ones(3, 4, dtype=torch.int64), graph)
    with pytest.raises(ValueError, match=r"weight must have shape \[2\]"):
        aggregate(torch.ones(3, 4), graph, torch.ones(1))
    with pytest.raises(ValueError, match=r"graph\.to"):
        aggregate(torch.ones(3, 4), graph.to("meta"))
