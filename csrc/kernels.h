// The list of kernels, and the step from Python's row of integers to a kernel's arguments.
#pragma once

#include <stdexcept>
#include <vector>

#include "edge_conv.h"
#include "aggregate.h"
#include "gate.h"

#define DOCGRAPH_KERNELS(X) \
  X(AggregateForward) X(AggregateBackward) \
  X(EdgeScore) X(EdgeScoreBackward) X(EdgeDot) X(EdgeSoftmax) X(EdgeSoftmaxBackward) X(EdgeSum) \
  X(GateForward) X(GateBackward)

namespace docgraph {

template <Target target, class Arguments> void run_with(const std::vector<int64_t>& fields, void* stream) {
  Arguments arguments;
  if (fields.size() * sizeof(int64_t) != sizeof arguments)
    throw std::invalid_argument("the compiled kernels are out of date: run `python setup.py build_ext`");
  memcpy(&arguments, fields.data(), sizeof arguments);
  run<target>(arguments, stream);
}

// `dtype` is numbered as in docgraph/ops/native.py.
template <Target target, template <class> class Kernel>
void dispatch(int dtype, const std::vector<int64_t>& fields, void* stream) {
  switch (dtype) {
    case 0: return run_with<target, Kernel<float>>(fields, stream);
    case 1: return run_with<target, Kernel<double>>(fields, stream);
    case 2: return run_with<target, Kernel<BFloat16>>(fields, stream);
    case 3: return run_with<target, Kernel<Half>>(fields, stream);
    default: throw std::invalid_argument("unknown element type");
  }
}

}  // namespace docgraph
