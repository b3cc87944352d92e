"""The back ends on which every kernel test runs."""

import shutil
import sys
from pathlib import Path

import pytest
import torch

from docgraph.ops import native


@pytest.fixture(scope="session")
def emulator_tools():
    """The emulator's module, where it can be built."""
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("the CUDA emulator needs Linux and g++")
    return pytest.importorskip("emulator", reason="the CUDA emulator needs ninja")


@pytest.fixture(scope="session")
def emulated_cuda(emulator_tools):
    emulator = emulator_tools.Emulator(emulator_tools.build(Path(__file__).parents[1] / "build" / "emulator"))
    yield emulator
    emulator.close()


@pytest.fixture
def poisoned_memory():
    """Makes torch.empty return NaN, so that an element which a kernel fails to write is noticed."""
    torch.set_deterministic_debug_mode("warn")
    yield
    torch.set_deterministic_debug_mode("default")


@pytest.fixture(params=["cpp", "emulator", "cuda"])
def device(request, monkeypatch, poisoned_memory):
    """A device on which the operators run as C++, as emulated CUDA, or as CUDA on a stream other than the default."""
    if not native.TARGETS:
        pytest.skip("the kernels are not built: run `python setup.py build_ext`")
    if request.param == "emulator":
        monkeypatch.setattr(native, "launch", request.getfixturevalue("emulated_cuda").launch)
        monkeypatch.setattr(native, "runs_cuda", lambda x: not native.is_fake(x))
    if request.param != "cuda":
        yield torch.device("cpu")
        return
    if not torch.cuda.is_available():
        pytest.skip("no GPU")
    assert "cuda" in native.TARGETS, "there is a GPU, but the kernels were built without nvcc"
    with torch.cuda.stream(torch.cuda.Stream()):
        yield torch.device("cuda", torch.cuda.current_device())
    torch.cuda.synchronize()


@pytest.fixture(params=[name for name in native.TARGETS if name != "cuda"])
def instruction_set(request, monkeypatch, poisoned_memory):
    """Runs the C++ kernels with each instruction set that this CPU has, not only its best."""
    monkeypatch.setattr(native, "cpu_target", request.param)
