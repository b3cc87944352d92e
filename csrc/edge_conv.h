// The edge-aware gated convolution of GCGCN eq. 2-9, in the four steps that its arithmetic suggests:
//
//   score    out[e]    = vector . tanh(source[u] + target[v])     for each edge e: u -> v
//   dot      out[e, h] = source[u, h] . target[v, h]
//   softmax  out[e, h] = exp(scores[e, h]), normalised over the edges into v
//   sum      out[v, h] = sum of weights[e, h] * x[u, h] over the edges into v
//
// Dot and sum are each other's backward pass. Every output has one writer, which adds in the order of the edges.
// All tensors are contiguous.
#pragma once

#include "common.h"

namespace docgraph {

// Edges grouped by one end. Row r has the positions offsets[r] to offsets[r + 1] of `others` and `edges`.
struct Adjacency {
  const int32_t *offsets, *others, *edges;
  int64_t rows;
};

// The array that EdgeGraph builds in docgraph/ops/edge_graph.py.
struct Edges {
  const int32_t* index;
  int64_t sources, targets, count;
  DOCGRAPH_FIELDS(index, sources, targets, count)

  DOCGRAPH_INLINE int64_t source(int64_t edge) const { return index[edge]; }
  DOCGRAPH_INLINE int64_t target(int64_t edge) const { return index[count + edge]; }
  DOCGRAPH_INLINE Adjacency by_target() const { return at(index + 2 * count, targets); }
  DOCGRAPH_INLINE Adjacency by_source() const { return at(index + 4 * count + targets + 1, sources); }
  DOCGRAPH_INLINE Adjacency at(const int32_t* p, int64_t rows) const { return {p + 2 * count, p, p + count, rows}; }
};

// With `divisors`, the result is the gate of eq. 4-5: sigmoid(score) / divisor.
template <class T> struct EdgeScore {
  Edges graph;
  const T *source, *target, *vector;
  const int32_t* divisors;  // [edges] or null
  T* out;
  Acc<T>* slopes;  // with `divisors`: each gate's derivative, which a gate rounded to 16 bits no longer tells
  int64_t width;
  DOCGRAPH_FIELDS(graph, source, target, vector, divisors, out, slopes, width)

  // `small` is exp(-|score|).
  DOCGRAPH_INLINE void write_gate(int64_t edge, Acc<T> score, Acc<T> small) const {
    const Acc<T> larger = 1 / (1 + small), share = larger / divisors[edge];
    out[edge] = narrow<T>(score < 0 ? small * share : share);
    slopes[edge] = small * larger * share;
  }
};

// A target may have thousands of edges, so they are cut into `pieces` runs, whose sums the caller adds up.
// tanh is computed again, since keeping it would take [edges, width] of memory.
template <class T> struct EdgeScoreBackward {
  Edges graph;
  const T *source, *target, *vector;
  const T* grad;         // [edges]
  const Acc<T>* slopes;  // [edges] or null
  T* grad_source;
  Acc<T> *partial_target, *partial_vector;  // [pieces, targets, width]
  Stretches<T> of_sources, of_targets;      // of [2, width] each
  int64_t width, pieces;
  DOCGRAPH_FIELDS(graph, source, target, vector, grad, slopes, grad_source, partial_target, partial_vector, of_sources,
                  of_targets, width, pieces)

  DOCGRAPH_INLINE Acc<T> grad_score(int64_t edge) const { return widen(grad[edge]) * (slopes ? slopes[edge] : 1); }

  // The position in by_target() at which a piece begins.
  DOCGRAPH_INLINE int32_t cut(int64_t row, int64_t piece) const {
    const int32_t* offsets = graph.by_target().offsets + row;
    return offsets[0] + (offsets[1] - offsets[0]) * piece / pieces;
  }
};

template <class T> struct EdgeDot {
  Edges graph;
  const T *source, *target;  // [sources, source_heads, width], [targets, heads, width]
  T* out;                    // [edges, heads]
  int64_t heads, source_heads, width;  // source_heads is `heads`, or 1 for a row that they share
  DOCGRAPH_FIELDS(graph, source, target, out, heads, source_heads, width)
};

template <class T> struct EdgeSoftmax {
  Edges graph;
  const T* scores;  // [edges, heads]
  T* out;
  Stretches<T> stretches;  // of [heads, 2] each
  int64_t heads;
  DOCGRAPH_FIELDS(graph, scores, out, stretches, heads)
};

// Rounded to 16 bits, `out` no longer adds up to one, by more than the gradient of a weight near one. So it is
// normalised again.
template <class T> struct EdgeSoftmaxBackward {
  Edges graph;
  const T *grad, *out;
  T* grad_scores;
  Stretches<T> stretches;  // of [heads, 2] each
  int64_t heads;
  DOCGRAPH_FIELDS(graph, grad, out, grad_scores, stretches, heads)
};

// x_heads and out_heads are `heads` or 1. One head of x is shared by all; one head of `out` takes the sum of all.
template <class T> struct EdgeSum {
  Edges graph;
  const T *x, *weights;  // [others, x_heads, width]; [edges, heads], or null for ones
  T* out;                // [rows, out_heads, width]
  Stretches<T> stretches;  // of [out_heads, width] each
  int64_t heads, x_heads, out_heads, width;
  int64_t reversed;  // sum from targets into sources, as the backward pass does
  DOCGRAPH_FIELDS(graph, x, weights, out, stretches, heads, x_heads, out_heads, width, reversed)

  DOCGRAPH_INLINE Adjacency adjacency() const { return reversed ? graph.by_source() : graph.by_target(); }
  DOCGRAPH_INLINE int64_t x_rows() const { return reversed ? graph.targets : graph.sources; }
  DOCGRAPH_INLINE int64_t heads_per_output() const { return out_heads == 1 ? heads : 1; }
  DOCGRAPH_INLINE Acc<T> weight(int64_t place) const { return weights ? widen(weights[place]) : 1; }
};

}  // namespace docgraph
