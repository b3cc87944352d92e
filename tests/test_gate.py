import math

import pytest
import torch
from torch.testing import assert_close

from docgraph.ops import backend, gated_update

TOLERANCE = {torch.float32: 1e-5, torch.float64: 1e-12, torch.bfloat16: 2**-7, torch.float16: 2**-10}


def inputs(rows, width, dtype=torch.float32, device="cpu"):
    """Logits, update, state and the output's gradient."""
    torch.manual_seed(0)
    return [(scale * torch.randn(rows, width)).to(device, dtype) for scale in (4, 2, 1, 1)]


def results(logits, update, state, grad, function=gated_update):
    leaves = [tensor.detach().requires_grad_() for tensor in (logits, update, state)]
    out = function(*leaves)
    return out, *torch.autograd.grad(out, leaves, grad)


def assert_matches_reference(*tensors):
    with backend("reference"):
        expected = results(*[tensor.cpu().double() for tensor in tensors])
    dtype = tensors[0].dtype
    for value, wanted in zip(results(*tensors), expected, strict=True):
        assert value.dtype == dtype
        assert_close(value.cpu().double(), wanted, rtol=TOLERANCE[dtype], atol=min(TOLERANCE[dtype], 3e-6))


def test_by_hand(device):
    # The gates are 1/2 and 3/4, and the tanh of the updates 0 and 3/5.
    tensors = torch.tensor([[[0, math.log(3)]], [[0, math.log(2)]], [[4, 1]], [[1, 2]]], device=device)
    expected = torch.tensor([[[2, 0.7]], [[-1, -0.15]], [[0.5, 0.96]], [[0.5, 0.5]]], device=device)
    assert_close(torch.stack(results(*tensors)), expected)
    with backend("reference"):
        assert_close(torch.stack(results(*tensors)), expected)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("shape", [(0, 8), (3, 0), (300, 1), (5, 7), (11, 129), (9, 256)], ids=str)
def test_random(device, shape, dtype):
    assert_matches_reference(*inputs(*shape, dtype, device))


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_every_instruction_set(instruction_set, dtype):
    assert_matches_reference(*inputs(1100, 129, dtype))  # enough for threads


@pytest.mark.parametrize(
    "layout",
    [
        lambda a: torch.cat([a, a], 1)[:, 16:],
        lambda a: torch.cat([a, a], 1)[:, 1:17],
        lambda a: torch.cat([a, a[:, :1]], 1)[:, :16],
        lambda a: a.T.contiguous().T,
        lambda a: a[:1].expand_as(a),
        lambda a: a[:1, :1].expand_as(a),
        lambda a: torch._neg_view(torch.cat([a, a], 1))[:, 16:],
    ],
    ids=["half", "misaligned", "odd stride", "transposed", "one row", "one value", "negated"],
)
def test_memory_layouts(device, layout):
    for changed in range(4):
        tensors = inputs(5, 16, device=device)
        tensors[changed] = layout(tensors[changed])
        assert_matches_reference(*tensors)


def test_tanh_and_sigmoid_keep_their_digits_over_the_whole_range(device):
    magnitudes = torch.cat([torch.logspace(-20, 30, 500), torch.linspace(0, 100, 999), torch.tensor([torch.inf])])
    x = torch.cat([magnitudes, -magnitudes, torch.tensor([torch.nan])]).to(device)[None]
    large, zero = torch.full_like(x, torch.inf), torch.zeros_like(x)
    assert_close(gated_update(large, x, zero), x.double().tanh().float(), rtol=1e-6, atol=0, equal_nan=True)
    assert_close(gated_update(x, large, zero), x.double().sigmoid().float(), rtol=2e-5, atol=1e-37, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_every_16_bit_value_converts_and_rounds_as_in_torch(device, dtype):
    state = torch.arange(-(2**15), 2**15, device=device).short().view(dtype).view(256, 256)
    zero = torch.zeros_like(state)
    for logit, kept in [(-torch.inf, 1), (0, 0.5)]:  # halving makes ties among the subnormals
        out = gated_update(torch.full_like(state, logit), zero, state)
        assert_close(out, (state.float() * kept).to(dtype), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_gradients_at_large_inputs(device, dtype):
    logits, update = torch.cartesian_prod(torch.tensor([-12.0, -7, 7, 10]), torch.tensor([-4.0, 3, 5])).T[:, None]
    tensors = [x.to(device, dtype) for x in (logits, update, torch.full_like(logits, 50), torch.full_like(logits, 900))]
    with backend("reference"):
        expected = results(*[x.double() for x in tensors])
    assert_close([x.double() for x in results(*tensors)], expected, rtol=0.02, atol=1e-7)


def test_gradcheck(device):
    leaves = [tensor.requires_grad_() for tensor in inputs(2, 3, torch.float64, device)[:3]]
    assert torch.autograd.gradcheck(gated_update, leaves)


def test_opcheck(device):
    leaves = tuple(tensor.requires_grad_() for tensor in inputs(3, 8, device=device)[:3])
    assert set(torch.library.opcheck(torch.ops.docgraph.gated_update, leaves).values()) == {"SUCCESS"}


def test_compiles_whole(device):
    torch.compiler.reset()
    compiled = torch.compile(gated_update, fullgraph=True, backend="aot_eager")
    for rows in (3, 4):
        tensors = inputs(rows, 8, device=device)
        assert_close(results(*tensors, compiled), results(*tensors), rtol=0, atol=0)


def test_autocast_keeps_the_state_wide(device):
    logits, update, state, grad = inputs(3, 8, device=device)
    logits, update = logits.bfloat16(), update.bfloat16()
    with torch.autocast(device.type, torch.bfloat16):
        found = results(logits, update, state, grad)
    out, grad_logits, grad_update, grad_state = results(logits.float(), update.float(), state, grad)
    assert_close(found, (out, grad_logits.bfloat16(), grad_update.bfloat16(), grad_state), rtol=0, atol=0)


def test_bad_arguments_are_refused():
    x = torch.ones(2, 3)
    with pytest.raises(ValueError, match="one shape"):
        gated_update(x, x, x[:1])
    with pytest.raises(ValueError, match="one device"):
        gated_update(x, x.to("meta"), x)
    with pytest.raises(TypeError, match="int64"):
        gated_update(x, x, x.long())
