import pytest
import torch
from torch import nn
from torch.testing import assert_close

from docgraph.ops import Sequences, backend, bilstm, dense
from docgraph.ops.lstm import _packed

TOLERANCE = {torch.float32: 2e-5, torch.float64: 1e-12, torch.bfloat16: 2**-5, torch.float16: 2**-8}
RAGGED = [3, 0, 9, 1, 9, 4]


def problem(lengths, inputs, width, dtype=torch.float32):
    """An LSTM, its input, and the output's gradient."""
    torch.manual_seed(0)
    lstm = nn.LSTM(inputs, width, bidirectional=True).to(dtype)
    return lstm, torch.randn(sum(lengths), inputs).to(dtype), torch.randn(sum(lengths), 2 * width).to(dtype)


def results(lengths, lstm, x, grad, function=bilstm, **options):
    leaves = [x.detach().requires_grad_(), *lstm.parameters()]
    out = function(leaves[0], Sequences(lengths).to(x.device), leaves[1:], **options)
    return out, *torch.autograd.grad(out, leaves, grad.to(out.dtype))


def expected(lengths, lstm, x, grad):
    """From torch's module, given one sequence at a time in float64."""
    exact = nn.LSTM(lstm.input_size, lstm.hidden_size, bidirectional=True).double()
    exact.load_state_dict(lstm.state_dict())
    x = x.detach().cpu().double().requires_grad_()
    out = torch.cat([exact(part)[0] for part in x.split(lengths) if len(part)])
    return out, *torch.autograd.grad(out, [x, *exact.parameters()], grad.cpu().double())


def assert_near(values, wanted, dtype):
    for value, exact in zip(values, wanted, strict=True):
        assert_close(value.cpu().double(), exact, rtol=0, atol=TOLERANCE[dtype] * max(exact.abs().max().item(), 0.1))


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(
    ("lengths", "width"), [([1], 1), (RAGGED, 7), ([20, 11], 64), ([5, 2, 6], 83), ([n % 7 for n in range(61)], 18)]
)
def test_both_passes_equal_torchs_lstm(instruction_set, lengths, width, dtype):
    tensors = problem(lengths, 5, width, dtype)
    values = results(lengths, *tensors)
    assert {value.dtype for value in values} == {dtype}
    assert_near(values, expected(lengths, *tensors), dtype)
    with torch.no_grad():
        assert torch.equal(bilstm(tensors[1], Sequences(lengths), [*tensors[0].parameters()]), values[0])


@pytest.mark.parametrize("where", ["cpu", "cuda"])
def test_the_reference_and_the_packed_form_that_a_gpu_runs(where):
    if where == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    tensors = [part.to(where) for part in problem(RAGGED, 5, 7, torch.float64)]
    with backend("reference"):
        for function in (bilstm, _packed):
            assert_near(results(RAGGED, *tensors, function), expected(RAGGED, *tensors), torch.float64)


def test_gradients_by_finite_differences():
    lstm, x, _ = problem([3, 2], 2, 2, torch.float64)
    leaves = [x.requires_grad_(), *lstm.parameters()]
    assert torch.autograd.gradcheck(lambda x, *weights: bilstm(x, Sequences([3, 2]), weights), leaves)


def test_gradients_share_no_memory_and_so_accumulate():
    lstm, x, grad = tensors = problem(RAGGED, 5, 7)
    for _ in range(2):
        bilstm(x, Sequences(RAGGED), [*lstm.parameters()]).backward(grad / 2)
    assert_near([weight.grad for weight in lstm.parameters()], expected(RAGGED, *tensors)[2:], torch.float32)


def test_threads_change_no_state():
    lengths, before, states = [40, 33, 50, 21, 8], torch.get_num_threads(), []
    lstm, x, _ = problem(lengths, 1, 64)
    try:
        for threads in (1, 2, 5):
            torch.set_num_threads(threads)
            states.append(bilstm(x, Sequences(lengths), [*lstm.parameters()]))
    finally:
        torch.set_num_threads(before)
    assert torch.equal(states[0], states[1]) and torch.equal(states[0], states[2])


@pytest.mark.parametrize("name", ["native", "reference"])
@pytest.mark.parametrize("frozen", [3, 5])
def test_frozen_columns_get_no_gradient(name, frozen):
    tensors = problem(RAGGED, 5, 7)
    wanted = expected(RAGGED, *tensors)
    wanted[1][:, :frozen] = 0
    with backend(name):
        assert_near(results(RAGGED, *tensors, frozen=frozen), wanted, torch.float32)


@pytest.mark.parametrize("gradients", [True, False])
def test_rows_pick_the_input(gradients):
    lstm, x, _ = problem(RAGGED, 5, 7)
    rows, sequences, weights = torch.randint(4, [len(x)]), Sequences(RAGGED), [*lstm.parameters()]
    with torch.set_grad_enabled(gradients):
        assert_close(bilstm(x[:4], sequences, weights, rows), bilstm(x[rows], sequences, weights))
        with pytest.raises((ValueError, IndexError), match=r"must lie in|out of range"):
            bilstm(x[:3], sequences, weights, rows)


def test_no_rows():
    lstm, x, _ = problem([], 5, 7)
    for lengths in ([], [0, 0]):
        assert bilstm(x, Sequences(lengths), [*lstm.parameters()]).shape == (0, 14)


def test_mismatches_are_refused():
    lstm, x, _ = problem(RAGGED, 5, 7)
    with pytest.raises(ValueError, match="have 3 rows"):
        bilstm(x, Sequences([3]), [*lstm.parameters()])
    with pytest.raises(ValueError, match=r"nn\.LSTM\(5, d, bidirectional=True\)"):
        bilstm(x, Sequences(RAGGED), [*nn.LSTM(5, 7, num_layers=2).parameters()])
    with pytest.raises(ValueError, match="lengths must lie in"):
        Sequences([4, -1])


def test_autocast():
    tensors = problem(RAGGED, 5, 7)
    with torch.autocast("cpu", torch.bfloat16):
        values = results(RAGGED, *tensors)
    assert [value.dtype for value in values] == [torch.bfloat16] + [torch.float32] * 9
    assert_near(values, expected(RAGGED, *tensors), torch.bfloat16)


def test_compiled_and_as_a_function_transform():
    lstm, x, grad = tensors = problem(RAGGED, 5, 7)
    wanted, sequences = expected(RAGGED, *tensors), Sequences(RAGGED)
    compiled = torch.compile(bilstm, backend="aot_eager", fullgraph=True)
    assert_near(results(RAGGED, *tensors, compiled), wanted, torch.float32)
    grad_x = torch.func.grad(lambda x: (bilstm(x, sequences, [*lstm.parameters()]) * grad).sum())(x)
    assert_near([grad_x], wanted[1:2], torch.float32)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")
class TestProducts:
    """Every route, whichever this processor would take."""

    @pytest.fixture(autouse=True)
    def as_on_amd(self, monkeypatch):
        for name, value in {"ONEDNN": True, "SLOW_MKL": True, "LEAST": 0}.items():
            monkeypatch.setattr(dense, name, value)

    @pytest.mark.parametrize("shape", [(0, 6), (1, 6), (32, 6), (151, 6), (3, 7, 6), (6,)], ids=str)
    @pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
    @pytest.mark.parametrize("biased", [True, False])
    def test_linear(self, shape, dtype, biased):
        torch.manual_seed(0)
        leaves = [torch.randn(size, requires_grad=True) for size in [shape, (6, 5), (5,)][: 2 + biased]]
        x, weight, *bias = leaves
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
            out = dense.linear(x, weight.T, *bias)
        exact, grad = x.double() @ weight.double() + sum(bias), torch.randn_like(out)
        assert (out.dtype, out.shape) == (dtype, exact.shape)
        if out.numel():
            wanted = [exact, *(part.double() for part in torch.autograd.grad(exact, leaves, grad.double()))]
            assert_near([out, *torch.autograd.grad(out, leaves, grad)], wanted, dtype)

    @pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
    def test_a_bias_for_each_row_and_a_matrix_for_each_head(self, dtype):
        torch.manual_seed(0)
        x, matrices, bias = (torch.randn(shape).to(dtype) for shape in [(2, 19, 6), (2, 6, 5), (2, 19, 5)])
        exact = x.double() @ matrices.double()
        values = [dense.linear(x[0], matrices[0].T, bias[0]), dense.batched(x, matrices, bias[:, :1])]
        assert_near([*values, dense.batched(x, matrices)], [exact[0] + bias[0], exact + bias[:, :1], exact], dtype)

    @pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
    def test_in_the_lstm(self, dtype):
        tensors = problem(RAGGED, 5, 7, dtype)
        assert_near(results(RAGGED, *tensors), expected(RAGGED, *tensors), dtype)

    def test_ragged_batches_make_few_shapes(self):
        sizes = {rows: len(dense._padded(torch.empty(rows, 1))) for rows in range(512, 2048)}
        assert len(set(sizes.values())) == 9 and all(rows <= size < 1.25 * rows for rows, size in sizes.items())
