import multiprocessing
import os
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from docgraph.ops import backend, gated_update, native

ROOT = Path(__file__).parents[1]
built = pytest.mark.skipif(not native.TARGETS, reason="the kernels are not built: run `python setup.py build_ext`")


@built
def test_backend_switches_and_restores():
    x = torch.ones(1)
    with pytest.raises(KeyError), backend("reference"):
        assert not native.enabled(x)
        with backend("native"):
            assert native.enabled(x)
        assert not native.enabled(x)
        raise KeyError
    assert native.enabled(x)
    assert not native.enabled(x.to("meta"))


def test_unknown_backend():
    with pytest.raises(ValueError, match="choose 'native' or 'reference'"), backend("cuda"):
        pass


@built
def test_compiled_code_follows_the_backend():
    graphs = []
    torch.compiler.reset()
    compiled = torch.compile(gated_update, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    x = torch.ones(2, 2)
    compiled(x, x, x)
    with backend("reference"):
        compiled(x, x, x)
    assert ["docgraph.gated_update" in graph.code for graph in graphs] == [True, False]


@built
def test_second_derivative_is_refused_rather_than_wrong():
    x = torch.ones(2, 2, requires_grad=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(gated_update(x, x, x).sum(), x, create_graph=True)


@built
def test_input_changed_before_backward_is_noticed():
    x = torch.ones(2, 2, requires_grad=True)
    state = x * 2
    out = gated_update(x, x, state)
    state += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def gate_fields():
    x = torch.ones(2, 3)
    return dict(logits=x, update=x, state=x, out=torch.empty(2, 3), rows=2, width=3)


@built
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rows": ...}, "`rows` is missing"),
        ({"columns": 3}, "a name that is not a field"),
        ({"rows": torch.ones(1)}, "`rows` must be an integer"),
        ({"out": 3}, "`out` must be a tensor of torch.float32"),
        ({"state": torch.ones(2, 3).double()}, "`state` must be a tensor of torch.float32"),
        ({"state": torch.ones(6)}, "`state` must be a matrix"),
        ({"out": torch.empty(3, 2).T}, "`out` is written, so it must be contiguous"),
    ],
)
def test_arguments_are_checked_field_by_field(changes, message):
    fields = {name: value for name, value in (gate_fields() | changes).items() if value is not ...}
    with pytest.raises(TypeError, match=f"{message}.*out of date"):
        native.launch("GateForward", torch.ones(1), **fields)


@built
def test_arguments_go_by_name_in_any_order():
    fields = gate_fields() | {"update": torch.zeros(2, 3), "logits": torch.zeros(2, 3)}
    native.launch("GateForward", torch.ones(1), **dict(reversed(fields.items())))
    assert fields["out"].tolist() == [[0.5] * 3] * 2


@pytest.mark.skipif("cuda" not in native.TARGETS or torch.cuda.is_available(), reason="needs CUDA kernels and no GPU")
def test_failed_cuda_launch_raises():
    with pytest.raises(RuntimeError, match="failed to launch"):
        native._kernels.GateForward(native.TARGETS["cuda"], 0, 0, gate_fields())


@pytest.mark.skipif("cuda" not in native.TARGETS or torch.cuda.is_available(), reason="needs CUDA kernels and no GPU")
def test_cuda_kernels_that_cannot_run_give_way_to_the_references_in_one_line(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device", lambda index: nullcontext())
    monkeypatch.setattr(native, "_runs", {})
    on_gpu = SimpleNamespace(is_cpu=False, is_cuda=True, get_device=lambda: 0)
    assert [native.enabled(on_gpu), native.enabled(on_gpu), native.enabled(torch.ones(1))] == [False, False, True]
    (line,) = caplog.messages
    assert native._kernels.cuda_problem() in line and "TORCH_CUDA_ARCH_LIST" in line and "\n" not in line


@built
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_kernels_run_in_a_child_forked_after_they_used_threads(request):
    before, x = torch.get_num_threads(), torch.ones(1000, 256)
    request.addfinalizer(lambda: torch.set_num_threads(before))
    torch.set_num_threads(2)
    gated_update(x, x, x)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: (torch.set_num_threads(1), gated_update(x, x, x))
    )
    child.daemon = True
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("target", ["meta", "cuda"])
def test_transfer(target):
    if target == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    tensors = [torch.arange(6).view(2, 3), torch.ones(0, 4), torch.arange(3).int(), torch.arange(4).view(2, 2).T]
    moved = native.transfer(tensors, target, non_blocking=True)
    assert [(t.shape, t.dtype, t.device.type) for t in moved] == [(t.shape, t.dtype, target) for t in tensors]
    if target == "cuda":
        torch.testing.assert_close(native.transfer(moved, "cpu", non_blocking=True), tensors)


def test_without_a_compiler_it_builds_runs_the_reference_and_says_so(tmp_path):
    shutil.copy(ROOT / "setup.py", tmp_path)
    shutil.copytree(ROOT / "docgraph/ops", tmp_path / "docgraph/ops", ignore=shutil.ignore_patterns("*.so"))
    (tmp_path / "docgraph/__init__.py").touch()

    def run(*arguments):
        environment = os.environ | {"CXX": "no-such-compiler"}
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)

    assert "no C++ compiler" in run("setup.py", "build_ext").stderr
    # An editable install of this checkout would otherwise lend its library.
    script = "import sys; sys.modules['docgraph.ops._kernels'] = None; import torch; from docgraph.ops import *\n"
    result = run("-c", script + "x = torch.zeros(1, 1); print(gated_update(x, x, gated_update(x, x, x + 4)).item())")
    assert result.stdout == "1.0\n"
    assert result.stderr.count("runs its slower PyTorch reference") == 1
