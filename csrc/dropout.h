// Dropout on the CPU, where torch takes longer to draw a mask than to do the next matrix product.
//
// No mask is stored (see mask.h): the same call on the gradient is the backward pass.
#pragma once

#include "common.h"

namespace docgraph {

template <class T> struct Dropout {
  const T* x;
  const int64_t* seed;  // [1]
  T* out;
  int64_t count;
  double chance;
  DOCGRAPH_FIELDS(x, seed, out, count, chance)
};

}  // namespace docgraph
