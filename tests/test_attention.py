"""The two kernels that draw dropout's mask."""

import pytest
import torch
from torch.testing import assert_close

from docgraph.ops import Sequences, backend, dropout, self_attention

TOLERANCE = {torch.float32: 2e-5, torch.float64: 1e-12, torch.bfloat16: 2**-6, torch.float16: 2**-9}


def mask(shape, chance, seed=0, dtype=torch.float64):
    torch.manual_seed(seed)
    return dropout(torch.ones(shape, dtype=dtype), chance)


def hashed(count, seed, chance):
    """csrc/mask.h in plain integers."""
    bits = (torch.arange(count) + seed) % 2**32 * 0x9E3779B1 % 2**32
    bits = (bits ^ bits >> 16 ^ seed >> 32) * 0x85EBCA6B % 2**32
    return ((bits ^ bits >> 13) * 0xC2B2AE35 % 2**32 >= int(chance * 2**32)).double() / (1 - chance)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("shape", [(0, 3), (1,), (7, 5), (1777, 151)], ids=str)
def test_dropout_and_its_gradient_use_one_mask_everywhere(instruction_set, shape, dtype):
    x, grad = torch.randn(2, *shape).to(dtype).transpose(1, -1)
    torch.manual_seed(0)
    factors = hashed(x.numel(), torch.randint(2**62, (1,)).item(), 0.3).view(x.shape)
    torch.manual_seed(0)
    out = dropout(x.requires_grad_(), 0.3)
    for value, given in zip([out, *torch.autograd.grad(out, x, grad)], [x, grad], strict=True):
        assert_close(value, (given.double() * factors).to(dtype))


@pytest.mark.parametrize("chance", [0.1, 0.5])
def test_dropped_elements_are_independent(chance):
    first, second = ((mask((1024, 256), chance, seed) == 0).double() for seed in (0, 1))
    noise = 4.5 / 512  # of a correlation, in standard deviations
    assert abs(first.mean() - chance) < noise / 2
    for other in [second, *(first.flatten().roll(shift) for shift in (1, 2, 3, 16, 256, 4096, 65536))]:
        assert torch.corrcoef(torch.stack([first.flatten(), other.flatten()]))[0, 1].abs() < noise
    for axis in (0, 1):  # nor more evenly spread than chance would have them
        assert 0.7 < first.sum(axis).var() / (first.shape[axis] * chance * (1 - chance)) < 1.3


def test_dropouts_extremes():
    assert (mask(9, 0.0).tolist(), mask(9, 1.0).tolist()) == ([1] * 9, [0] * 9)


def plain(query, key, value, lengths, factors):
    parts = []
    for q, k, v, kept in zip(*(tensor.split(lengths) for tensor in (query, key, value, factors)), strict=True):
        weights = (torch.einsum("qhd,khd->qhk", q, k) / q.shape[2] ** 0.5).softmax(2) * kept[:, :, : len(k)]
        parts.append(torch.einsum("qhk,khd->qhd", weights, v))
    return torch.cat(parts)


def check(lengths, heads, width, dtype, chance, function=self_attention, spread=1):
    torch.manual_seed(1)
    *inputs, grad = torch.randn(4, sum(lengths), heads, width).to(dtype)
    inputs[0] = spread * inputs[0]
    exact = [tensor.double().detach().requires_grad_() for tensor in inputs]
    wanted = plain(*exact, lengths, mask((sum(lengths), heads, max(lengths)), chance))
    torch.manual_seed(0)
    out = function(*[tensor.requires_grad_() for tensor in inputs], Sequences(lengths), chance)
    values = [out, *torch.autograd.grad(out, inputs, grad)]
    for value, right in zip(values, [wanted, *torch.autograd.grad(wanted, exact, grad.double())], strict=True):
        assert value.dtype == dtype
        assert_close(value.double(), right, rtol=0, atol=TOLERANCE[dtype] * max(right.abs().max().item(), 1))


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("chance", [0, 0.25])
@pytest.mark.parametrize("shape", [([1], 1, 1), ([3, 0, 49, 16, 32], 3, 5), ([151, 96], 2, 32), ([25], 1, 67)], ids=str)
def test_attention_in_both_passes(instruction_set, shape, dtype, chance):
    check(*shape, dtype, chance)


def test_attention_with_scores_far_apart():
    check([40, 7], 2, 4, torch.float32, 0, spread=30)


def test_the_reference_which_is_what_a_gpu_runs():
    with backend("reference"):
        check([3, 0, 49, 16], 3, 5, torch.float64, 0)


def test_attention_compiles():
    check([3, 9], 2, 4, torch.float32, 0, torch.compile(self_attention, backend="aot_eager", fullgraph=True))


def test_attention_refuses_what_does_not_fit():
    x = torch.zeros(4, 2, 3)
    assert self_attention(x[:0], x[:0], x[:0], Sequences([])).shape == (0, 2, 3)
    with pytest.raises(ValueError, match="have 5 rows"):
        self_attention(x, x, x, Sequences([5]))
    with pytest.raises(ValueError, match="share one shape"):
        self_attention(x, x[:3], x, Sequences([4]))
