"""Matrix products by the fastest route that torch has for the processor, in the precision that the caller chose.

Two things slow `F.linear` on ragged batches. In bfloat16, oneDNN compiles a kernel for each new number of rows, which
takes longer than the product. In float32, torch calls MKL, which leaves the AVX-512 units of AMD's processors idle.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
AMD = hasattr(torch.cpu, "get_capabilities") and torch.cpu.get_capabilities().get("sse4a")  # no other maker has it
SLOW_MKL = ONEDNN and torch.backends.mkl.is_available() and AMD
LEAST = 64  # of each size of a float32 product, below which converting to oneDNN's tensors costs more than it gains


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`: x [..., inputs] times weight [outputs, inputs], plus bias [outputs] or [..., outputs]."""
    if not _by_onednn(x, weight):
        return F.linear(x, weight, bias)
    if bias is not None and bias.dim() > 1:
        return linear(x, weight) + bias.to(compute_dtype(x))
    rows = x.reshape(-1, x.shape[-1])
    if compute_dtype(x) == torch.bfloat16:
        out = F.linear(_padded(rows.bfloat16()), weight, bias)
    else:
        out = F.linear(_padded(rows).to_mkldnn(), weight.contiguous(), bias).to_dense()
    return out[: len(rows)].view(*x.shape[:-1], len(weight))


def batched(x: Tensor, matrices: Tensor, bias: Tensor | None = None) -> Tensor:
    """x [H, N, inputs] @ matrices [H, inputs, outputs], plus bias [H, 1, outputs]."""
    rows = _padded(x) if compute_dtype(x) == torch.bfloat16 and _by_onednn(x, matrices) else x
    out = rows @ matrices if bias is None else torch.baddbmm(bias, rows, matrices)
    return out if rows is x else out[:, : x.shape[1]]


def product(a: Tensor, b: Tensor, out: Tensor | None = None, accumulate: bool = False) -> Tensor:
    """a [M, K] @ b [K, N], stored in or added to `out`. It is for backward passes, and has none itself.

    The ragged size is taken to be K if `a` is a transposed view, as in a weight's gradient, and else M.
    """
    if not _by_onednn(a, b.T, transposes=a.stride(1) == 1):
        return out.addmm_(a, b) if accumulate and out is not None else torch.mm(a, b, out=out)
    if a.stride(1) == 1:
        result = linear(a, b.T)
    elif compute_dtype(a) == torch.bfloat16:
        result = _padded(a.T).T @ _padded(b)
    else:
        like = a.new_empty(len(a), b.shape[1])
        result = torch.mkldnn_linear_backward_weights(_padded(a.T).to_mkldnn(), _padded(b).to_mkldnn(), like, False)[0]
    return result if out is None else out.add_(result) if accumulate else out.copy_(result)


def compute_dtype(x: Tensor) -> torch.dtype:
    """The dtype in which torch would multiply `x` on a CPU."""
    lowered = torch.is_autocast_enabled("cpu") and x.dtype != torch.float64
    return torch.get_autocast_dtype("cpu") if lowered else x.dtype


def _by_onednn(x: Tensor, weight: Tensor, transposes: bool = True) -> bool:
    if not (ONEDNN and x.is_cpu) or torch.compiler.is_compiling() or x.numel() == 0:
        return False
    dtype = compute_dtype(x)
    if dtype == torch.float32 and SLOW_MKL and min(weight.shape) >= LEAST:
        least = 8 * LEAST if transposes and not weight.is_contiguous() else 2 * LEAST  # rows, to pay for its copy too
        plain = type(x) is Tensor and not torch._C._are_functorch_transforms_active()
        return plain and x.numel() >= least * x.shape[-1]
    return dtype == torch.bfloat16


def _padded(x: Tensor) -> Tensor:
    """With rows of zeros added, up to one of four sizes for each doubling."""
    rows = x.shape[-2]
    missing = -rows % (1 << max(rows.bit_length() - 3, 4))
    return F.pad(x, (0, 0, 0, missing)) if missing else x
