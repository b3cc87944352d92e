"""The emulator is only worth something if a wrong kernel fails on it, so these tests plant bugs in aggregate.cu."""

import re
import shutil

import numpy as np
import pytest
import torch
from test_aggregate import assert_matches_reference, inputs, random_graph

from docgraph import ops
from docgraph.ops import native

# name: (the correct code, the code with BUG switching the mistake on, what must be reported)
BUGS = {
    "missing guard": (
        "if (me.list >= (is_stretch ? a.stretches.count : a.num_nodes)) return;",
        "if (me.list >= (is_stretch ? a.stretches.count : a.num_nodes) && !BUG) return;",
        "heap-buffer-overflow",
    ),
    "shared memory overflow": (
        "warp_totals[threadIdx.x / kWarp] =",
        "warp_totals[threadIdx.x / kWarp + BUG] =",
        "out of bounds|global-buffer-overflow",
    ),
    "missing barrier": ("__syncthreads();", "if (!BUG) __syncthreads();", "has a race"),
    "divergent shuffle": ("dot = warp_sum(dot);", "if (!BUG || me.lane < 16) dot = warp_sum(dot);", "divergent"),
    "misaligned chunk": (
        "({a.width}, {a.rows, a.group_sums, a.stretches.sums, f.out}",
        "({BUG ? 0 : a.width}, {a.rows, a.group_sums, a.stretches.sums, f.out}",
        "misaligned address",
    ),
    "forgotten weight": ("(row, weight, part);", "(row, BUG ? 1 : weight, part);", "not close"),
    "unwritten row": (
        "store_total(a, span, me, total, b.grad_x, is_stretch);",
        "if (!BUG || total[0] != 0) store_total(a, span, me, total, b.grad_x, is_stretch);",
        "not close",
    ),
}


@pytest.fixture(scope="module")
def program(emulator_tools, tmp_path_factory):
    """One build with every bug in it, each switched on by an environment variable of its own."""
    folder = tmp_path_factory.mktemp("planted")
    csrc = shutil.copytree(emulator_tools.CSRC, folder / "csrc", ignore=shutil.ignore_patterns("*.cu"))
    source = (emulator_tools.CSRC / "aggregate.cu").read_text()
    for number, (correct, planted, _) in enumerate(BUGS.values()):
        assert source.count(correct) == 1, correct
        source = source.replace(correct, planted.replace("BUG", f'bool(getenv("PLANTED_BUG_{number}"))'))
    (csrc / "aggregate.cu").write_text(source)
    # It compiles several times faster without the other kernels and dtypes.
    for name, unused, nothing in [
        ("kernels.h", r" X\((?!Aggregate)\w+\)", ""),
        ("common.h", r"(Kernel<(?:double|BFloat16|Half)>& a, void\* stream\)) \{ __VA_ARGS__; \}", r"\1 {}"),
    ]:
        (csrc / name).write_text(re.sub(unused, nothing, (csrc / name).read_text()))
    return emulator_tools.build(folder / "build", csrc)


@pytest.fixture
def kernel_test(emulator_tools, program, monkeypatch, poisoned_memory):
    if not native.TARGETS:
        pytest.skip("the kernels are not built: run `python setup.py build_ext`")
    emulator = emulator_tools.Emulator(program)
    monkeypatch.setattr(native, "launch", emulator.launch)
    graph, _ = random_graph(0, num_nodes=41, num_groups=5)
    yield lambda: assert_matches_reference(graph, *inputs(graph, 7, torch.float32))
    emulator.close()


@pytest.mark.parametrize("bug", BUGS)
def test_planted_bug_fails_a_kernel_test(kernel_test, monkeypatch, bug):
    with monkeypatch.context() as patch, pytest.raises(AssertionError, match=BUGS[bug][2]):
        patch.setenv(f"PLANTED_BUG_{list(BUGS).index(bug)}", "1")
        kernel_test()


def test_the_same_build_passes_with_no_bug_switched_on(kernel_test):
    kernel_test()


@pytest.mark.parametrize("device", ["emulator"], indirect=True)
@pytest.mark.parametrize("name", ["aggregate", "group", "edge_sum", "edge_score"])
def test_no_thread_walks_a_whole_hub(device, emulated_cuda, monkeypatch, name):
    nodes = 1200
    star = np.array([np.arange(nodes), np.zeros(nodes, int)])
    edges, x = np.hstack([star, star[::-1]]), torch.ones(nodes, 4, requires_grad=True)
    graph, typed = ops.EdgeGraph(edges, nodes, nodes), ops.TypedGraph(edges, np.arange(2 * nodes) % 50, nodes, 50)
    group = ops.TypedGraph(edges[:, :0], [], nodes, 1, group_index=star, group_type=[0])
    call = {
        "aggregate": lambda: ops.aggregate(x, typed),
        "group": lambda: ops.aggregate(x, group),
        "edge_sum": lambda: ops.edge_sum(x, graph),
        "edge_score": lambda: ops.edge_score(x, x, x[0], graph),
    }[name]
    busiest = []
    for stretch in (32, 10**6):
        monkeypatch.setattr(native, "STRETCH", stretch)
        emulated_cuda.most_loads = 0
        call().sum().backward()
        busiest.append(emulated_cuda.most_loads)
    assert 5 * busiest[0] < nodes <= busiest[1]
