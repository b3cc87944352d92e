"""Builds csrc/ into docgraph/ops/_kernels with ninja. The sources know nothing of torch, so neither does the build.

CXX names the C++ compiler, for nvcc too. CUDA is built when nvcc is on PATH or in CUDA_HOME, unless DOCGRAPH_CUDA=0,
for the architectures in TORCH_CUDA_ARCH_LIST.
"""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CSRC = Path("csrc")
CXX = shlex.split(os.environ.get("CXX") or "c++")
PYTHON_HEADERS = Path(sysconfig.get_path("include"))
OPENMP = ["-fopenmp"] if sys.platform == "linux" else []  # elsewhere it would clash with the runtime inside torch

# Each CPU kernel is compiled once per instruction set, and bindings.cpp picks one at run time. The oldest goes first,
# because the linker keeps the first copy of an inline function that they share.
INSTRUCTION_SETS: dict[str, list[str]] = {"baseline": []}
if platform.machine() == "x86_64":
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma"]
    INSTRUCTION_SETS["avx512"] = ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma"]


def find_nvcc() -> str | None:
    if os.environ.get("DOCGRAPH_CUDA") == "0":
        return None
    return shutil.which("nvcc") or shutil.which(Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin", "nvcc"))


def cuda_architectures() -> list[str]:
    flags = []
    for name in (os.environ.get("TORCH_CUDA_ARCH_LIST") or "7.5 8.0 9.0+PTX").replace(";", " ").split():
        match = re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)?", name)
        if not match:
            sys.exit(f"TORCH_CUDA_ARCH_LIST: cannot read {name!r}; give numbers, as in '8.0;9.0+PTX'")
        number = match[1] + match[2]
        codes = ["sm", "compute"] if match[3] else ["sm"]
        flags += [f"-gencode=arch=compute_{number},code={code}_{number}" for code in codes]
    return flags


def ninja_file(library: str, nvcc: str | None) -> str:
    """The rules that build `library` in ninja's working folder."""
    common = ["-std=c++17", "-O3", "-DNDEBUG"]
    host = ["-fPIC", "-fvisibility=hidden"]
    cxx = [*CXX, *common, *host, *OPENMP, "-Wall"]
    python = [*cxx, "-isystem", pybind11.get_include(), "-isystem", str(PYTHON_HEADERS)]
    jobs = {
        "bindings.o": (CSRC / "bindings.cpp", [*python, "-O1", *(["-DDOCGRAPH_WITH_CUDA"] if nvcc else [])]),
        "graphs.o": (CSRC / "graphs.cpp", [*python, "-O2"]),
    }
    cpu_kernels = sorted(set(CSRC.glob("*.cpp")) - {source for source, _ in jobs.values()})
    for name, flags in INSTRUCTION_SETS.items():
        for source in cpu_kernels:
            jobs[f"{source.stem}.{name}.o"] = (source, [*cxx, *flags])
    link = [*CXX, "-shared", *OPENMP] + (["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else [])
    if nvcc:
        compiler = next(word for word in CXX if not word.endswith("ccache"))
        cuda = [nvcc, *(["-ccbin", compiler] if os.environ.get("CXX") else []), *cuda_architectures()]
        for source in sorted(CSRC.glob("*.cu")):
            jobs[f"{source.stem}.cuda.o"] = (source, [*cuda, *common, *(f"-Xcompiler={flag}" for flag in host)])
        link = [*cuda, "-shared", "-cudart=static", *(f"-Xcompiler={flag}" for flag in OPENMP)]

    def command(words: list[str]) -> str:
        return shlex.join(words).replace("$", "$$")

    lines = ["rule compile", "  command = $run -MD -MF $out.d -c $in -o $out", "  depfile = $out.d", "  deps = gcc"]
    lines += ["  description = compile $out", "rule link", f"  command = {command(link)} $in -o $out"]
    lines += ["  description = link $out", f"build {library}: link {' '.join(jobs)}"]
    for target, (source, words) in jobs.items():
        path = re.sub(r"([$ :])", r"$\1", str(source.resolve()))
        lines += [f"build {target}: compile {path}", f"  run = {command(words)}"]
    return "\n".join(lines) + "\n"


def replace(source: Path, target: Path) -> None:
    """Copy atomically: a running process may have the old library mapped."""
    target.parent.mkdir(parents=True, exist_ok=True)
    os.replace(shutil.copy(source, target.with_suffix(f".{os.getpid()}.so")), target)


class NinjaBuild(build_ext):
    def run(self) -> None:
        if sys.platform == "win32" or not shutil.which(CXX[0]) or not (PYTHON_HEADERS / "Python.h").exists():
            self.warn("no C++ compiler or no Python headers: docgraph will run its slower PyTorch reference")
            return
        library, folder, nvcc = Path(self.get_ext_filename("docgraph.ops._kernels")), Path(self.build_temp), find_nvcc()
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "build.ninja").write_text(ninja_file(library.name, nvcc))
        ninja = shutil.which("ninja") or Path(sysconfig.get_path("scripts"), "ninja")
        if subprocess.run([ninja], cwd=folder).returncode:
            sys.exit("the kernels did not compile" + ("; set DOCGRAPH_CUDA=0 to build without CUDA" if nvcc else ""))
        replace(folder / library.name, self.build_lib / library)
        if self.inplace:
            replace(folder / library.name, library)
        print(f"built {library} for {', '.join(INSTRUCTION_SETS)}{', cuda' if nvcc else ''}")


if __name__ == "__main__":
    setup(
        ext_modules=[Extension("docgraph.ops._kernels", sources=[], optional=True)],
        cmdclass={"build_ext": NinjaBuild},
        options={"build_ext": {"inplace": True}},
    )
