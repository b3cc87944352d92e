// Aggregation on the CPU. Threads share out the lists. A list is walked once per tile, a stretch of columns whose sums
// fit in registers (256 floats with AVX-512, 64 with AVX2), so each result is written once and never read.
//
// A batch too large for the cache has its rows prefetched and its results streamed to memory.
#include "aggregate.h"

#include <vector>

#include "simd.h"

namespace docgraph {
namespace {

constexpr int kTileVectors = kTarget == Target::avx512 ? 16 : 8;  // half of the registers
constexpr int64_t kBlockNodes = 32;  // fixed, so that the weights' gradient does not depend on the number of threads
constexpr int64_t kAhead = 16;       // how many nodes or entries ahead to prefetch
constexpr int64_t kCacheLine = 64, kCacheBytes = 8 << 20;

// `Vectors` vectors from `column` on, of `lanes` elements each: a constant, except in the tail of an odd width.
template <class T, int Vectors, class Lanes> struct Tile {
  static constexpr int size = Vectors;
  int64_t column;
  Lanes lanes;

  // Calls visit(k, the k-th vector of the row).
  template <class S, class Visit> DOCGRAPH_INLINE void read(const S* row, Visit visit) const {
#pragma GCC unroll 16
    for (int k = 0; k < size; ++k) visit(k, load(row + column + k * kLanes<T>, lanes));
  }

  template <class Visit> DOCGRAPH_INLINE void read(const Lists<T>& a, int64_t source, Visit visit) const {
    if constexpr (std::is_same_v<T, Acc<T>>)  // one type needs no branch
      read(source < a.num_rows ? a.rows + source * a.width : a.group_sums + (source - a.num_rows) * a.width, visit);
    else if (source < a.num_rows) read(a.rows + source * a.width, visit);
    else read(a.group_sums + (source - a.num_rows) * a.width, visit);
  }

  DOCGRAPH_INLINE void prefetch(const T* row) const {
#pragma GCC unroll 16
    for (int i = 0; i < size * kLanes<T>; i += kCacheLine / sizeof(T)) __builtin_prefetch(row + column + i, 0, 2);
  }

  template <class S> DOCGRAPH_INLINE void write(S* row, const Vec<T> (&sums)[size], bool streaming = false) const {
#pragma GCC unroll 16
    for (int k = 0; k < size; ++k) {
      if (streaming) store_streaming(row + column + k * kLanes<T>, sums[k]);
      else store(row + column + k * kLanes<T>, sums[k], lanes);
    }
  }
};

template <class T, class Body> DOCGRAPH_INLINE void for_each_tile(int64_t width, Body body) {
  using Whole = std::integral_constant<int64_t, kLanes<T>>;
  int64_t i = 0;
  for (; i + kTileVectors * kLanes<T> <= width; i += kTileVectors * kLanes<T>) body(Tile<T, kTileVectors, Whole>{i});
  for (; i + 4 * kLanes<T> <= width; i += 4 * kLanes<T>) body(Tile<T, 4, Whole>{i});
  for (; i + kLanes<T> <= width; i += kLanes<T>) body(Tile<T, 1, Whole>{i});
  if (i < width) body(Tile<T, 1, int64_t>{i, width - i});
}

template <class T> int64_t work(const Lists<T>& a, int64_t first_list, int64_t lists) {
  return (a.starts[first_list + lists] - a.starts[first_list] + lists) * a.width;
}

template <class T> bool exceeds_cache(int64_t rows, int64_t width) { return rows * width * sizeof(T) > kCacheBytes; }

template <class T> bool rows_are_whole_lines(const T* matrix, int64_t width) {
  return (reinterpret_cast<uintptr_t>(matrix) | width * sizeof(T)) % kCacheLine == 0;
}

// Calls body(first node, end node, block) for each block of nodes, on all threads.
template <class T, class Body> void for_each_block(const Lists<T>& a, Body body) {
  parallel_for(ceil_div(a.num_nodes, kBlockNodes), work(a, 0, a.num_nodes), [&](int64_t block) {
    body(block * kBlockNodes, std::min((block + 1) * kBlockNodes, a.num_nodes), block);
    finish_streaming();
  });
}

template <class T> void sum_groups(const Lists<T>& a) {
  parallel_for(a.num_groups, work(a, a.num_nodes, a.num_groups), [&](int64_t group) {
    const int64_t list = a.num_nodes + group;
    const Entry *begin = a.entries + a.starts[list], *end = a.entries + a.starts[list + 1];
    for_each_tile<T>(a.width, [&](auto tile) {
      Vec<T> sums[tile.size] = {};
      for (const Entry* entry = begin; entry < end; ++entry) {
        const Acc<T> scale = a.share(entry->divisor);
        tile.read(a.rows + entry->source * a.width, [&](int k, Vec<T> v) { sums[k] += scale * v; });
      }
      tile.write(a.group_sums + group * a.width, sums);
    });
  });
}

template <class T> void forward_node(const Lists<T>& a, int64_t node, T* out, bool large) {
  const Entry *begin = a.entries + a.starts[node], *end = a.entries + a.starts[node + 1];
  const bool streaming = large && rows_are_whole_lines(out, a.width);
  for_each_tile<T>(a.width, [&](auto tile) {
    if (large && node + kAhead < a.num_rows) tile.prefetch(a.rows + (node + kAhead) * a.width);  // neighbours are near
    for (const Entry* entry = begin; entry < end;) {
      const int32_t target = entry->target;
      const Acc<T> weight = a.weight_of(entry->type);
      Vec<T> sums[tile.size] = {};
      do {
        const Acc<T> scale = weight * a.share(entry->divisor);
        tile.read(a, entry->source, [&](int k, Vec<T> v) { sums[k] += scale * v; });
      } while (++entry < end && entry->target == target);
      tile.write(out + target * a.width, sums, streaming);
    }
  });
}

template <class T> void aggregate_forward(const AggregateForward<T>& arguments) {
  const Lists<T>& a = arguments.lists;
  const bool large = exceeds_cache<T>(arguments.out_rows, a.width);
  request_huge_pages(arguments.out, arguments.out_rows * a.width);
  sum_groups(a);
  for_each_block(a, [&](int64_t first, int64_t end, int64_t) {
    for (int64_t node = first; node < end; ++node) forward_node(a, node, arguments.out, large);
  });
}

// Writes one node's gradient, and adds its share of each weight's gradient to `dots`.
template <bool Weighted, class T> void backward_node(const AggregateBackward<T>& arguments, int64_t node, Vec<T>* dots) {
  const Lists<T>& a = arguments.lists;
  const Entry *begin = a.entries + a.starts[node], *end = a.entries + a.starts[node + 1];
  const Entry* last = a.entries + a.starts[a.num_nodes];
  const bool large = exceeds_cache<T>(a.num_rows, a.width);
  const bool streaming = large && rows_are_whole_lines(arguments.grad_x, a.width);
  for_each_tile<T>(a.width, [&](auto tile) {
    if (Weighted && large && node + kAhead < a.num_nodes) tile.prefetch(arguments.x + (node + kAhead) * a.width);
    Vec<T> x[tile.size] = {}, sums[tile.size] = {};
    if (Weighted) tile.read(arguments.x + node * a.width, [&](int k, Vec<T> v) { x[k] = v; });
    for (const Entry* entry = begin; entry < end; ++entry) {
      if (large && last - entry > kAhead && entry[kAhead].source < a.num_rows)
        tile.prefetch(a.rows + entry[kAhead].source * a.width);
      const Acc<T> share = a.share(entry->divisor), scale = share * a.weight_of(entry->type);
      Vec<T> dot[2] = {};  // two chains of additions, to hide their latency
      tile.read(a, entry->source, [&](int k, Vec<T> v) { sums[k] += scale * v, dot[k % 2] += x[k] * v; });
      if (Weighted) dots[entry->type] += share * (dot[0] + dot[1]);
    }
    tile.write(arguments.grad_x + node * a.width, sums, streaming);
  });
}

template <class T> void aggregate_backward(const AggregateBackward<T>& arguments) {
  const Lists<T>& a = arguments.lists;
  const int64_t blocks = ceil_div(a.num_nodes, kBlockNodes), types = arguments.num_types;
  request_huge_pages(arguments.grad_x, a.num_nodes * a.width);
  sum_groups(a);
  for_each_block(a, [&](int64_t first, int64_t end, int64_t block) {
    std::vector<Vec<T>> dots(types);
    for (int64_t node = first; node < end; ++node)
      (types ? backward_node<true, T> : backward_node<false, T>)(arguments, node, dots.data());
    for (int64_t type = 0; type < types; ++type) arguments.partials[type * blocks + block] = sum(dots[type]);
  });
  for (int64_t type = 0; type < types; ++type) {
    double total = 0;
    for (int64_t block = 0; block < blocks; ++block) total += arguments.partials[type * blocks + block];
    arguments.grad_weight[type] = total;
  }
}

}  // namespace

DOCGRAPH_CPU_KERNEL(AggregateForward, aggregate_forward)
DOCGRAPH_CPU_KERNEL(AggregateBackward, aggregate_backward)

}  // namespace docgraph
