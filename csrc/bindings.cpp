// The Python module. Each kernel is a function of (target, dtype, stream, fields); docgraph/ops/native.py calls them.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "kernels.h"

namespace docgraph {
namespace {

namespace py = pybind11;

// The targets that were compiled and that this machine can run, by name. The CPU's come slowest first.
py::dict targets() {
  py::dict found;
  found["baseline"] = int(Target::baseline);
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) found["avx2"] = int(Target::avx2);
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
    found["avx512"] = int(Target::avx512);
#endif
#ifdef DOCGRAPH_WITH_CUDA
  found["cuda"] = int(Target::cuda);
#endif
  return found;
}

template <template <class> class Kernel>
void call(int target, int dtype, uintptr_t stream, const std::vector<int64_t>& fields) {
  py::gil_scoped_release release;
  switch (Target(target)) {
    case Target::baseline: return dispatch<Target::baseline, Kernel>(dtype, fields, nullptr);
#ifdef __x86_64__
    case Target::avx2: return dispatch<Target::avx2, Kernel>(dtype, fields, nullptr);
    case Target::avx512: return dispatch<Target::avx512, Kernel>(dtype, fields, nullptr);
#endif
#ifdef DOCGRAPH_WITH_CUDA
    case Target::cuda: return dispatch<Target::cuda, Kernel>(dtype, fields, reinterpret_cast<void*>(stream));
#endif
    default: throw std::invalid_argument("this target was not compiled");
  }
}

}  // namespace
}  // namespace docgraph

PYBIND11_MODULE(_kernels, module) {
  module.attr("targets") = docgraph::targets();
#define BIND(Kernel) module.def(#Kernel, &docgraph::call<docgraph::Kernel>);
  DOCGRAPH_KERNELS(BIND)
}
