// The recurrence of a bidirectional LSTM over sequences that lie end to end, for the CPU (a GPU has cuDNN).
//
// What does not depend on the step before, the input's share of the gates and the weights' gradients, is left to large
// matrix products outside. The gates are in torch's order: input, forget, candidate, output.
#pragma once

#include "common.h"

namespace docgraph {

template <class T> struct LstmForward {
  const T *forward_weight, *reverse_weight;  // [4 width, width]
  const T* bias;                             // [2, 4, width]
  const int32_t* spans;                      // [sequences, 2] first row and length, the longest first
  const int64_t* inputs;                     // [rows] the row of `gates` that each reads, or null for its own
  T* gates;       // [rows, 2, 4, width] the input's share; if `cells` is given, the activations replace it
  Acc<T>* cells;  // [rows, 2, width], or null if no backward pass follows
  T* out;         // [rows, 2, width]
  int64_t sequences, rows, width;
  DOCGRAPH_FIELDS(forward_weight, reverse_weight, bias, spans, inputs, gates, cells, out, sequences, rows, width)
};

template <class T> struct LstmBackward {
  const T *forward_weight, *reverse_weight;
  const int32_t* spans;
  const T *grad, *gates, *out;
  const Acc<T>* cells;
  Strided<T> grad_gates;  // [rows, 2, 4, width] before their activations
  T* previous;            // [2, rows, width] the state that each step began from
  int64_t sequences, rows, width;
  DOCGRAPH_FIELDS(forward_weight, reverse_weight, spans, grad, gates, out, cells, grad_gates, previous, sequences, rows,
                  width)
};

}  // namespace docgraph
