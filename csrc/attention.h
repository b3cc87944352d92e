// Self-attention with dropout, inside each of some sequences that lie end to end, for the CPU.
//
// torch's fused CPU attention has no dropout, and without it every [length, length] matrix is written out five times.
// Here none leaves the cache: the backward pass computes the weights, and their mask, again.
#pragma once

#include "common.h"

namespace docgraph {

template <class T> struct AttentionInputs {
  const T *query, *key, *value;  // [rows, heads, width]
  const int32_t* spans;          // [sequences, 2] first row and length, the longest first
  const int64_t* seed;           // [1], or null without dropout. The mask is dropout's of [rows, heads, longest].
  int64_t sequences, heads, width;
  double chance;
  DOCGRAPH_FIELDS(query, key, value, spans, seed, sequences, heads, width, chance)
};

template <class T> struct AttentionForward {
  AttentionInputs<T> inputs;
  T* out;
  DOCGRAPH_FIELDS(inputs, out)
};

template <class T> struct AttentionBackward {
  AttentionInputs<T> inputs;
  const T* grad;
  T *grad_query, *grad_key, *grad_value;
  DOCGRAPH_FIELDS(inputs, grad, grad_query, grad_key, grad_value)
};

}  // namespace docgraph
