"""Runs the CUDA sources on the CPU, in a process of their own under ASan and UBSan."""

import ctypes
import os
import re
import shlex
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import ninja
import numpy as np
from torch import Tensor
from torch._subclasses import FakeTensor

from docgraph.ops import native
from docgraph.ops.native import launch as launch_on_cpu

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"
CUDA_KERNELS = re.findall(r"X\((\w+)\)", (CSRC / "kernels.h").read_text().partition("DOCGRAPH_CPU_KERNELS")[0])
ONLY_CHECK = -1  # as in csrc/bindings.cpp
SANITIZE = "-fsanitize=address,undefined -fno-sanitize-recover=all"


class KernelFault(AssertionError):
    """A sanitizer stopped the kernel, or its result depends on the order in which threads run."""


def build(folder: Path, csrc: Path = CSRC) -> Path:
    """Compile the .cu files of `csrc` in `folder`, as far as they changed, and return the program."""
    import fcntl

    include = shlex.join([f"-I{HERE}", f"-I{csrc}"])
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # test runs may share the folder
        with open(folder / "build.ninja", "w") as file:
            writer = ninja.Writer(file)
            compiler = "g++ -std=c++17 -g1 -fcf-protection=none"
            command = f"{compiler} $flags {include} -MD -MF $out.d -x c++ -c $in -o $out"
            writer.rule("compile", command, depfile="$out.d", deps="gcc")
            writer.rule("link", f"g++ {SANITIZE} $in -o $out")
            # The sanitizers cannot follow the scheduler's jumps between stacks.
            flags = {HERE / "scheduler.cpp": "-O2", HERE / "main.cpp": f"-O0 {SANITIZE}"}
            flags |= {source: f"-Og {SANITIZE}" for source in sorted(csrc.glob("*.cu"))}
            for source, options in flags.items():
                writer.build(f"{source.stem}.o", "compile", str(source), variables={"flags": options})
            writer.build("emulator", "link", [f"{source.stem}.o" for source in flags])
        subprocess.run([sys.executable, "-m", "ninja", "--quiet"], cwd=folder, check=True)
    return folder / "emulator"


def memory_of(tensor: Tensor) -> np.ndarray:
    """The bytes from a tensor's first element to its last, in place."""
    if tensor.numel() == 0:
        return np.empty(0, np.uint8)
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return np.frombuffer((ctypes.c_uint8 * (span * tensor.element_size())).from_address(tensor.data_ptr()), np.uint8)


class Emulator:
    """Its `launch` stands in for `native.launch`."""

    def __init__(self, program: Path):
        self.program, self.process = program, None
        self.most_loads = 0  # of 16 bytes, by one thread of any launch

    def launch(self, kernel, like, /, **named):
        if isinstance(like, FakeTensor) or kernel not in CUDA_KERNELS:
            return launch_on_cpu(kernel, like, **named)
        fields = getattr(native._kernels, kernel)(ONLY_CHECK, native.DTYPES[like.dtype], 0, named)
        buffers, request = [], [struct.pack("qq", native.DTYPES[like.dtype], len(fields))]
        for field in fields:
            if isinstance(field, Tensor):
                buffers.append(memory_of(field))
                request += [struct.pack("qq", field.data_ptr() % 16, len(buffers[-1])), buffers[-1].tobytes()]
            else:
                request.append(struct.pack("dq" if isinstance(field, float) else "qq", field or 0, -1))
        sizes = [len(buffer) for buffer in buffers]
        first, second = (
            self.call(b"".join([f"{kernel}\n".encode(), struct.pack("q", reverse), *request]), sum(sizes) + 8)
            for reverse in (0, 1)
        )
        if first != second:
            raise KernelFault(f"{kernel} has a race: its result depends on the order in which threads run")
        results = np.split(np.frombuffer(first[:-8], np.uint8), np.cumsum(sizes)[:-1])
        self.most_loads = max(self.most_loads, *struct.unpack("q", first[-8:]))
        changes = [result != buffer for result, buffer in zip(results, buffers, strict=True)]  # buffers may overlap
        for buffer, result, changed in zip(buffers, results, changes, strict=True):
            buffer[changed] = result[changed]

    def call(self, request: bytes, reply_size: int) -> bytes:
        if self.process is None:
            self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115
            environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0"}
            pipe = subprocess.PIPE
            self.process = subprocess.Popen([self.program], stdin=pipe, stdout=pipe, stderr=self.log, env=environment)
        self.process.stdin.write(request)
        self.process.stdin.flush()
        reply = self.process.stdout.read(reply_size)
        if len(reply) < reply_size:
            raise KernelFault(self.close())
        return reply

    def close(self) -> str:
        """End the process, and return what it complained of. The next launch starts another."""
        if self.process is None:
            return ""
        self.process.communicate()
        self.process = None
        with self.log:
            self.log.seek(0)
            return self.log.read()
