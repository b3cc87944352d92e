// The gated update of DHG eq. 3-4: out = g * tanh(update) + (1 - g) * state, where g = sigmoid(logits).
//
// The backward pass computes g and tanh again, which is cheaper than writing and reading them.
#pragma once

#include "common.h"

namespace docgraph {

// [rows, width] with any distance between rows, so that the halves of one matrix product need no copy.
template <class T> struct Strided {
  const T* data;
  int64_t stride;
  DOCGRAPH_INLINE const T* at(int64_t row, int64_t column) const { return data + row * stride + column; }
};

template <class T> struct GateForward {
  Strided<T> logits, update, state;
  T* out;
  int64_t rows, width;
};

template <class T> struct GateBackward {
  Strided<T> grad, logits, update, state;
  T *grad_logits, *grad_update, *grad_state;
  int64_t rows, width;
};

}  // namespace docgraph
