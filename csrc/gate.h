// The gated update of DHG eq. 3-4: out = g * tanh(update) + (1 - g) * state, where g = sigmoid(logits).
//
// The backward pass computes g and tanh again, which is cheaper than writing and reading them.
#pragma once

#include "common.h"

namespace docgraph {

template <class T> struct GateForward {
  Strided<const T> logits, update, state;
  T* out;
  int64_t rows, width;
  DOCGRAPH_FIELDS(logits, update, state, out, rows, width)
};

template <class T> struct GateBackward {
  Strided<const T> grad, logits, update, state;
  T *grad_logits, *grad_update, *grad_state;
  int64_t rows, width;
  DOCGRAPH_FIELDS(grad, logits, update, state, grad_logits, grad_update, grad_state, rows, width)
};

}  // namespace docgraph
