"""Where a model runs, in which precision, and how a batch gets there."""

import io
import os
import pickle
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from docgraph.errors import InputError
from docgraph.ops.dense import AMD

Record = TypeVar("Record")

if hasattr(os, "register_at_fork"):  # a forked child has none of OpenMP's threads, and would wait for them for ever
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def choose_device(name: str | None) -> torch.device:
    """The named device; by default a GPU if there is one, and under torchrun this process's own."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        if device.type == "cuda" and "LOCAL_RANK" in os.environ:
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.empty(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0].partition(". ")[0]
        raise InputError(f"cannot use the device {name} ({cause}): pass --device cpu") from error
    return device


def choose_precision(name: str, device: torch.device, transformer: bool) -> str:
    """auto becomes the fastest that the processor has: bfloat16, tf32 or float32."""
    if name not in ("auto", "float32", "tf32", "bfloat16"):
        raise InputError(f"there is no precision {name!r}: choose from auto, float32, bfloat16")
    if name != "auto":
        return name
    if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return "bfloat16" if transformer else "tf32"
    return "bfloat16" if device.type == "cpu" and bfloat16_pays() else "float32"


def bfloat16_pays() -> bool:
    """Without AMX, an Intel processor that has bfloat16 multiplies in it at half the speed of float32."""
    return torch.cpu._is_avx512_bf16_supported() and bool(AMD or torch.cpu._is_amx_tile_supported())


@contextmanager
def tensor_cores(precision: str, device: torch.device) -> Iterator[None]:
    """Let a GPU's float32 products use TF32, unless the exact path is asked for."""
    if device.type != "cuda":
        yield
        return
    # Read by the newer names and set by the older: any other way, torch or its compiler objects to a mixture.
    backends: Any = torch.backends
    matmul, cudnn = backends.cuda.matmul, backends.cudnn
    before = matmul.fp32_precision == "tf32", cudnn.rnn.fp32_precision == "tf32"
    matmul.allow_tf32 = cudnn.allow_tf32 = precision != "float32"
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = before


class Parcel(NamedTuple):
    """Any object, with its tensors joined into one for each dtype, so that it moves in few copies."""

    rest: bytes
    tensors: list[Tensor]

    @classmethod
    def pack(cls, record: Any) -> "Parcel":
        parts: dict[torch.dtype, list[Tensor]] = defaultdict(list)

        class Packer(pickle.Pickler):
            def persistent_id(self, value: Any) -> Any:
                if not isinstance(value, Tensor):
                    return None
                start = sum(map(len, parts[value.dtype]))
                parts[value.dtype].append(value.reshape(-1))
                return list(parts).index(value.dtype), start, value.shape

        Packer(file := io.BytesIO()).dump(record)
        return cls(file.getvalue(), [torch.cat(same) for same in parts.values()])

    def open(self, device: torch.device) -> Any:
        """The host does not wait for the copies."""
        pinned = [tensor.pin_memory() if device.type == "cuda" else tensor for tensor in self.tensors]
        moved = [tensor.to(device, non_blocking=device.type == "cuda") for tensor in pinned]

        class Opener(pickle.Unpickler):
            def persistent_load(self, place: Any) -> Tensor:
                number, start, shape = place
                return moved[number].narrow(0, start, shape.numel()).view(shape)

        return Opener(io.BytesIO(self.rest)).load()


def to_device(record: Record, device: torch.device) -> Record:
    """Any object that was built on the host, with its tensors on `device`."""
    return record if device.type == "cpu" else Parcel.pack(record).open(device)
