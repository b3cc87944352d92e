// Typed sparse normalized aggregation (DHG eq. 2).
//
// Each node has a list of entries, sorted by type, and each entry names a row to add. Forward, the rows are the node's
// neighbours in x, and each run of one type makes a row of the output. Backward, the lists are transposed: the rows are
// the gradients of the outputs that the node fed, and the whole list makes the node's gradient. One owner per result
// needs no atomics, and going node by node reads a document's rows while they are in the cache.
//
// A group has a list too, after those of the nodes, and is summed first. Its members then add that sum and subtract
// their own row, so a complete subgraph of n nodes costs 3n entries.
#pragma once

#include "common.h"

namespace docgraph {

// Row `target` gains row `source` * weight[type] / divisor. A negative divisor takes a row out of a group's sum.
struct Entry { int32_t source, target, type, divisor; };

template <class T> struct Lists {
  const int32_t* starts;  // [num_nodes + num_groups + 1]: where each list begins in `entries`
  const Entry* entries;
  const Acc<T>* weight;   // [types], or null for ones; the groups' own lists ignore it
  const T* rows;          // [num_rows, width]
  Acc<T>* group_sums;     // [num_groups, width], scratch: the sources from num_rows on
  Stretches<T> stretches;  // of [2, width] each
  int64_t num_nodes, num_groups, num_rows, width;
  int64_t mean;           // or else the sum, for which only a divisor's sign counts
  DOCGRAPH_FIELDS(starts, entries, weight, rows, group_sums, stretches, num_nodes, num_groups, num_rows, width, mean)

  DOCGRAPH_INLINE Acc<T> weight_of(int32_t type) const { return weight ? weight[type] : 1; }
  DOCGRAPH_INLINE Acc<T> share(int32_t divisor) const { return mean ? Acc<T>{1} / divisor : divisor < 0 ? -1 : 1; }
};

template <class T> struct AggregateForward {
  Lists<T> lists;  // rows: x
  T* out;          // [out_rows, width]
  int64_t out_rows;
  DOCGRAPH_FIELDS(lists, out, out_rows)
};

template <class T> struct AggregateBackward {
  Lists<T> lists;       // rows: the gradient of the output
  const T* x;           // [num_nodes, width]
  T* grad_x;
  Acc<T>* grad_weight;  // [num_types], or null
  Acc<T>* partials;     // scratch for grad_weight, of at least num_types * (num_nodes + stretches) * (width / 128 + 1)
  int64_t num_types;    // 0 without weights
  DOCGRAPH_FIELDS(lists, x, grad_x, grad_weight, partials, num_types)
};

}  // namespace docgraph
