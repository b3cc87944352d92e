"""What a GPU would be asked to do in a step, counted without one.

The step runs on the meta device, whose tensors have no values. So it fails wherever the host would wait for one.
"""

import sys
from collections import Counter

import pytest
import torch
from factories import CROWDED, SHORT, TANGLED, examples, model, trainer
from test_pretrained import save
from torch.utils._python_dispatch import TorchDispatchMode

from docgraph.devices import Parcel
from docgraph.ops import native

META = torch.device("meta")


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operators, self.copies = Counter(), 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        out = operator(*args, **kwargs or {})
        if isinstance(out, torch.Tensor) and out.is_meta:
            self.copies += any(isinstance(arg, torch.Tensor) and arg.is_cpu and arg.dim() for arg in args)
        self.operators[str(operator)] += not operator.is_view
        return out


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    def cudnn(x, steps, start, weights, *settings):  # one call there, but a call for each step here
        assert steps.is_cpu
        return (x @ torch.cat(weights[0::4]).T[:, : 2 * weights[1].shape[1]] + sum(map(torch.sum, weights)),)

    monkeypatch.setattr(torch, "lstm", cudnn)
    monkeypatch.setattr(native, "enabled", lambda x: True)
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda _: None)
    autocast = torch.autocast
    monkeypatch.setattr(torch, "autocast", lambda device, *args, **kwargs: autocast("cpu", *args, **kwargs))


def calls(stepper, documents):
    parcel = Parcel.pack(examples(stepper, documents))  # as the loader's workers do
    with Calls() as counted:
        stepper.step(parcel.open(META))
    return counted


@pytest.mark.parametrize("name", ["dhg", "gcgcn"])
@pytest.mark.parametrize("kind", ["paper", "ours", "bert"])
def test_a_step_copies_three_times_never_waits_and_does_not_grow_with_the_batch(tmp_path, monkeypatch, name, kind):
    settings = {"context_head": True, "loss": "adaptive"} if kind == "ours" else {}
    if kind == "bert":
        settings = {"encoder": save(tmp_path, sorted({*TANGLED.tokens, *SHORT.tokens}))}
    made = model(name, dropout=0.1, masking=0.5, **settings)
    if kind == "bert":  # transformers would look for kernels for this device
        monkeypatch.setattr(type(made.base), "train", torch.nn.Module.train)
    stepper = trainer(made.to(META))
    calls(stepper, [TANGLED])  # the first allocates the optimiser's state
    small, large = calls(stepper, [SHORT, TANGLED]), calls(stepper, [SHORT, TANGLED, CROWDED] * 5)
    assert 0 < small.copies == large.copies <= 3
    assert small.operators == large.operators


def test_the_meta_device_does_refuse_to_be_waited_for():
    for wait in (torch.Tensor.item, torch.Tensor.tolist, torch.Tensor.nonzero, lambda x: x[x > 0]):
        with pytest.raises((RuntimeError, NotImplementedError)):
            wait(torch.ones(1, device=META))
