"""The bridge to the compiled kernels: loading them, choosing them or the references, and registering them in torch."""

import importlib
import inspect
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce, wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch._subclasses import FakeTensor

DTYPES = {torch.float32: 0, torch.float64: 1, torch.bfloat16: 2, torch.float16: 3}  # as in csrc/bindings.cpp
LIMIT = 2**31 - 1024  # the kernels count in int32, and look a little ahead
STRETCH = 256  # the most of a hub's edges that one task walks on a GPU, but for the two ends of its list
NO_STRETCHES = dict(sums=None, count=0, length=0)
P = ParamSpec("P")
R = TypeVar("R")

try:
    _kernels = importlib.import_module("docgraph.ops._kernels")
    TARGETS: dict[str, int] = _kernels.targets  # what was compiled and can run here; empty without the library
    _why_missing = "nvcc was not used in the build"
except ImportError as error:
    TARGETS, _why_missing = {}, str(error)

_cpu_targets = [name for name in TARGETS if name != "cuda"]
cpu_target = os.environ.get("DOCGRAPH_CPU") or (_cpu_targets[-1] if TARGETS else "")
if TARGETS and cpu_target not in _cpu_targets:
    raise ValueError(f"DOCGRAPH_CPU is {cpu_target!r}; unset it, or choose from {', '.join(_cpu_targets)}")

_use_reference = False
_runs: dict[int, bool] = {}  # for each GPU, and -1 for the CPU


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Run the operators on "native" kernels (the default) or on their PyTorch "reference", in the whole process."""
    global _use_reference
    if name not in ("native", "reference"):
        raise ValueError(f"unknown backend {name!r}; choose 'native' or 'reference'")
    before, _use_reference = _use_reference, name == "reference"
    try:
        yield
    finally:
        _use_reference = before


def enabled(x: Tensor) -> bool:
    """Whether an operator on `x` should call its kernel. Warns once if that was not built, or cannot run."""
    # The tensors of torch.func have no memory of their own, and the references give it every transform.
    if _use_reference or not (x.is_cpu or x.is_cuda) or torch._C._are_functorch_transforms_active():
        return False
    return _can_run(-1 if x.is_cpu else x.get_device())


def _can_run(device: int) -> bool:
    if device not in _runs:
        problem, cure = None, f"install {'a C++ compiler' if device < 0 else 'nvcc'}"
        if not TARGETS or (device >= 0 and "cuda" not in TARGETS):
            problem = _why_missing
        elif device >= 0:
            with torch.cuda.device(device):
                problem = _kernels.cuda_problem()
            cure = "use an nvcc no newer than the driver, with this GPU in TORCH_CUDA_ARCH_LIST"
        _runs[device] = problem is None
        if problem is not None:
            logging.getLogger("docgraph").warning(
                f"docgraph has no {'cpu' if device < 0 else 'cuda'} kernels that run here ({problem}) and runs its "
                f"slower PyTorch reference; {cure}, then reinstall docgraph or run `python setup.py build_ext`"
            )
    return _runs[device]


# torch.compiler.assume_constant_result does just this, after taking a second to import the compiler.
_can_run._dynamo_marked_constant = True  # type: ignore[attr-defined]


def is_fake(x: Tensor) -> bool:
    """Whether `x` is only a shape, as while torch.compile traces."""
    return isinstance(x, FakeTensor) or x.is_meta


def launch(kernel: str, like: Tensor, /, **fields: Any) -> None:
    """Run a kernel with the dtype and device of `like`. csrc/bindings.cpp checks `fields` against its struct."""
    if is_fake(like):
        return
    function, dtype = getattr(_kernels, kernel), DTYPES[like.dtype]
    if like.is_cpu:
        function(TARGETS[cpu_target], dtype, torch.get_num_threads(), fields)
        return
    device = like.get_device()
    stream = torch._C._cuda_getCurrentRawStream(device)  # torch.cuda.current_stream takes longer than the launch
    if device == torch.cuda.current_device():
        function(TARGETS["cuda"], dtype, stream, fields)
    else:
        with torch.cuda.device(device):
            function(TARGETS["cuda"], dtype, stream, fields)


def runs_cuda(x: Tensor) -> bool:
    return x.is_cuda and not is_fake(x)


def stretches(like: Tensor, entries: int, size: int) -> dict[str, Any]:
    """The fields of `Stretches` in csrc/common.h, for lists of so many entries in all, with `size` sums for each."""
    if not runs_cuda(like) or entries < STRETCH:
        return NO_STRETCHES
    sums = like.new_empty(entries // STRETCH, size, dtype=accumulator(like.dtype))
    return dict(sums=sums, count=entries // STRETCH, length=STRETCH)


def define(
    name: str, forward: Callable[..., Any], backward: Callable[..., list[Tensor]], save_output: bool = False
) -> Callable[..., Tensor]:
    """Make a differentiable operator, `torch.ops.docgraph.<name>`, of two functions that allocate and `launch`.

    `backward(grad, *inputs)`, or `backward(grad, output, *inputs)` with `save_output`, returns the gradients of the
    leading inputs. Both functions are their own shape rules, since `launch` skips fake tensors. `forward` may return a
    tuple of the output and tensors that only the backward pass needs; `backward` gets them after the output.
    Tensors come before numbers among the inputs.
    """

    kinds = [parameter.annotation for parameter in inspect.signature(forward).parameters.values()]
    tensors = sum(kind in (Tensor, Tensor | None) for kind in kinds)
    nones = (None,) * len(kinds)

    def save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        outputs = () if not save_output else output if type(output) is tuple else (output,)
        ctx.save_for_backward(*outputs, *inputs[:tensors])
        ctx.numbers = inputs[tensors:]

    def differentiate(function: Callable[..., list[Tensor]], ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grads = function(grad, *ctx.saved_tensors, *ctx.numbers)
        return (*grads, *nones[len(grads) :])

    forward_op = torch.library.custom_op(f"docgraph::{name}", forward, mutates_args=())
    backward_op = torch.library.custom_op(f"docgraph::{name}_backward", backward, mutates_args=())
    forward_op.register_fake(forward)
    backward_op.register_fake(backward)
    forward_op.register_autograd(lambda ctx, grad, *_: differentiate(backward_op, ctx, grad), setup_context=save)

    def eager_forward(ctx: Any, *inputs: Any) -> Tensor:
        output = forward(*inputs)
        save(ctx, inputs, output)
        return output[0] if type(output) is tuple else output

    def eager_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(f"the {name} kernel has no second derivative; use docgraph.ops.backend('reference')")
        return differentiate(backward, ctx, grad)

    # The dispatcher costs more than a kernel does on a small batch, so only the compiler goes through it. The Python
    # wrappers around a Function's two passes are skipped too: they serve torch.func, which never gets here.
    methods = {"forward": staticmethod(eager_forward), "backward": staticmethod(eager_backward)}
    eager: Any = type(name, (torch.autograd.Function,), methods)
    eager._backward_cls.apply = eager_backward
    apply = super(torch.autograd.Function, eager).apply

    def operator(*inputs: Any) -> Tensor:
        if torch.compiler.is_compiling():
            output = forward_op(*inputs)
        else:
            output = apply(*inputs) if torch.is_grad_enabled() else forward(*inputs)
        return output[0] if isinstance(output, (tuple, list)) else output

    return operator


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which sums of `dtype` are kept."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def autocast(x: Tensor) -> Tensor:
    """`x` in the dtype in which torch would multiply it: its own, unless the caller has turned autocast on."""
    device = "cpu" if x.is_cpu else x.device.type
    if device == "meta" or not torch.is_autocast_enabled(device) or x.dtype == torch.float64:
        return x
    return x.to(torch.get_autocast_dtype(device)) if x.is_floating_point() else x


def promote(*tensors: Tensor) -> list[Tensor]:
    """Cast floating-point tensors of one device to their widest dtype, as autocast hands over mixed ones."""
    dtype, device = tensors[0].dtype, tensors[0].device
    if dtype in DTYPES and all([tensor.dtype == dtype and tensor.device == device for tensor in tensors[1:]]):
        return list(tensors)
    for tensor in tensors:
        if tensor.dtype not in DTYPES:
            raise TypeError(f"expected float32, float64, bfloat16 or float16, not {tensor.dtype}")
        if tensor.device != device:
            raise ValueError(f"expected tensors on one device, not on {device} and {tensor.device}")
    dtype = reduce(torch.promote_types, [tensor.dtype for tensor in tensors])
    return [tensor.to(dtype) for tensor in tensors]


def on_host(build: Callable[P, R]) -> Callable[P, R]:
    """Keep torch.compile and torch.func out of a function that builds a graph with numpy."""

    @wraps(build)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        if torch.compiler.is_compiling():  # only now, since `disable` takes a second to import the compiler
            return torch.compiler.disable(build)(*args, **kwargs)
        with torch._C._DisableFuncTorch():
            return build(*args, **kwargs)

    return guarded


def compiled(reference: Callable[P, R]) -> Callable[P, R]:
    """The function of the same name in csrc/graphs.cpp, if that was built."""
    return getattr(_kernels, reference.__name__) if TARGETS and not _use_reference else reference


def indices(values: Any, name: str, shape: tuple[int | None, ...], limit: int | None) -> NDArray[np.int64]:
    """`values` as a host array, after checking its `shape` (None: any size) and that it lies in [0, limit)."""
    array = torch.func.debug_unwrap(values).numpy(force=True) if isinstance(values, Tensor) else np.asarray(values)
    if array.ndim != len(shape) or any([want not in (None, got) for want, got in zip(shape, array.shape, strict=True)]):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(f"{name} must have shape [{wanted}], not {list(array.shape)}")
    if array.size and array.dtype.kind not in "iu":
        raise ValueError(f"{name} must hold integers, not {array.dtype}")
    array = array.astype(np.int64, copy=False)
    if limit is not None and array.size and int(array.view(np.uint64).max()) >= limit:  # a negative number wraps round
        raise ValueError(f"{name} must lie in [0, {limit}), but spans {array.min()} to {array.max()}")
    return array


def pairs(values: Any, name: str, first: int, second: int) -> NDArray[np.int64]:
    """`indices` for an array [2, any], with a limit for each row."""
    array = indices(values, name, (2, None), first if first == second else None)
    if first != second and array.size:
        for row, limit in enumerate((first, second)):
            indices(array[row], f"{name}[{row}]", (None,), limit)
    return array


def transfer(tensors: Sequence[Tensor], device: torch.device | str, non_blocking: bool = False) -> list[Tensor]:
    """Move tensors of one device with one copy per dtype, through pinned memory so that the host need not wait."""
    device, moved = torch.device(device), list(tensors)
    if not tensors or tensors[0].device == device:
        return moved
    for dtype in {tensor.dtype for tensor in tensors}:
        places = [i for i, tensor in enumerate(tensors) if tensor.dtype == dtype]
        parts = [tensors[i].reshape(-1) for i in places]
        sizes = [part.numel() for part in parts]
        pinned = non_blocking and parts[0].is_cpu and device.type == "cuda"
        packed = torch.cat(parts, out=torch.empty(sum(sizes), dtype=dtype, device=parts[0].device, pin_memory=pinned))
        # A copy towards the host always blocks: a kernel must not read indices that are still on their way.
        for i, part in zip(places, packed.to(device, non_blocking=pinned).split(sizes), strict=True):
            moved[i] = part.view(tensors[i].shape)
    return moved
