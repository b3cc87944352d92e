// Aggregation on the CPU. Threads share out the lists. A list is walked once per tile, a stretch of columns whose sums
// fit in registers (256 floats with AVX-512, 64 with AVX2), so each result is written once and never read.
//
// Rows are prefetched, and the results of a batch too large for any cache are streamed to memory.
#include "aggregate.h"

#include <vector>

#include "simd.h"

namespace docgraph {
namespace {

constexpr int kTileVectors = kTarget == Target::avx512 ? 16 : 8;  // half of the registers
constexpr int64_t kBlockNodes = 32;  // fixed, so that the weights' gradient does not depend on the number of threads
constexpr int64_t kCacheBytes = 8 << 20;

template <class T, class Tile, class Visit>
DOCGRAPH_INLINE void read_source(const Lists<T>& a, const Tile& tile, int64_t source, Visit visit) {
  if constexpr (std::is_same_v<T, Acc<T>>)  // one type needs no branch
    tile.read(source < a.num_rows ? a.rows + source * a.width : a.group_sums + (source - a.num_rows) * a.width, visit);
  else if (source < a.num_rows) tile.read(a.rows + source * a.width, visit);
  else tile.read(a.group_sums + (source - a.num_rows) * a.width, visit);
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
    for_each_tile<T, kTileVectors>(a.width, [&](auto tile) {
      Vec<T> sums[tile.size] = {};
      for (const Entry* entry = begin; entry < end; ++entry) {
        const Acc<T> scale = a.share(entry->divisor);
        tile.read(a.rows + entry->source * a.width, [&](int k, Vec<T> v) { sums[k] += scale * v; });
      }
      tile.write(a.group_sums + group * a.width, sums);
    });
  });
}

// The entries before this one prefetch the row of a later one.
template <class T> const Entry* end_of_prefetching(const Lists<T>& a) {
  const bool wide = a.width * sizeof(T) > 512;  // then the processor soon fetches ahead by itself
  const bool far = wide ? exceeds_cache<T>(a.num_rows, a.width) : is_far<T>(a.num_rows, a.width);
  return a.entries + (far ? std::max<int64_t>(a.starts[a.num_nodes] - kAhead, 0) : 0);
}

template <class T> void forward_nodes(const Lists<T> a, int64_t first, int64_t last, T* out, bool streaming) {
  const Entry* prefetched = end_of_prefetching(a);
  for (int64_t node = first; node < last; ++node) {
    const Entry *begin = a.entries + a.starts[node], *end = a.entries + a.starts[node + 1];
    for_each_tile<T, kTileVectors>(a.width, [&](auto tile) {
      for (const Entry* entry = begin; entry < end;) {
        const int32_t target = entry->target;
        const Acc<T> weight = a.weight_of(entry->type);
        Vec<T> sums[tile.size] = {};
        do {
          if (entry < prefetched) {
            tile.prefetch(a.rows + std::min<int64_t>(entry[kAhead].source, a.num_rows - 1) * a.width);
            if (!streaming) tile.prefetch(out + entry[kAhead].target * a.width);
          }
          const Acc<T> scale = weight * a.share(entry->divisor);
          read_source(a, tile, entry->source, [&](int k, Vec<T> v) { sums[k] += scale * v; });
        } while (++entry < end && entry->target == target);
        tile.write(out + target * a.width, sums, streaming);
      }
    });
  }
}

template <class T> void aggregate_forward(const AggregateForward<T>& arguments) {
  const Lists<T>& a = arguments.lists;
  const bool streaming = exceeds_cache<T>(arguments.out_rows, a.width) && rows_are_whole_lines(arguments.out, a.width);
  request_huge_pages(arguments.out, arguments.out_rows * a.width);
  sum_groups(a);
  for_each_block(a,
                 [&](int64_t first, int64_t end, int64_t) { forward_nodes(a, first, end, arguments.out, streaming); });
}

// Writes the nodes' gradients, and adds their share of each weight's gradient to `dots`.
template <bool Weighted, class T>
void backward_nodes(const AggregateBackward<T> b, int64_t first, int64_t last, Vec<T>* dots) {
  const Lists<T>& a = b.lists;
  const Entry* prefetched = end_of_prefetching(a);
  const bool streaming = exceeds_cache<T>(a.num_rows, a.width) && rows_are_whole_lines(b.grad_x, a.width);
  for (int64_t node = first; node < last; ++node) {
    const Entry *begin = a.entries + a.starts[node], *end = a.entries + a.starts[node + 1];
    for_each_tile<T, kTileVectors>(a.width, [&](auto tile) {
      if (begin < prefetched && node + 4 < a.num_nodes) {
        if (Weighted) tile.prefetch(b.x + (node + 4) * a.width);
        if (!streaming) tile.prefetch(b.grad_x + (node + 4) * a.width);
      }
      Vec<T> x[tile.size] = {}, sums[tile.size] = {};
      if (Weighted) tile.read(b.x + node * a.width, [&](int k, Vec<T> v) { x[k] = v; });
      for (const Entry* entry = begin; entry < end; ++entry) {
        if (entry < prefetched)
          tile.prefetch(a.rows + std::min<int64_t>(entry[kAhead].source, a.num_rows - 1) * a.width);
        const Acc<T> share = a.share(entry->divisor), scale = share * a.weight_of(entry->type);
        Vec<T> dot[2] = {};  // two chains of additions, to hide their latency
        read_source(a, tile, entry->source, [&](int k, Vec<T> v) { sums[k] += scale * v, dot[k % 2] += x[k] * v; });
        if (Weighted) dots[entry->type] += share * (dot[0] + dot[1]);
      }
      tile.write(b.grad_x + node * a.width, sums, streaming);
    });
  }
}

template <class T> void aggregate_backward(const AggregateBackward<T>& arguments) {
  const Lists<T>& a = arguments.lists;
  const int64_t blocks = ceil_div(a.num_nodes, kBlockNodes), types = arguments.num_types;
  request_huge_pages(arguments.grad_x, a.num_nodes * a.width);
  sum_groups(a);
  for_each_block(a, [&](int64_t first, int64_t end, int64_t block) {
    std::vector<Vec<T>> dots(types);
    (types ? backward_nodes<true, T> : backward_nodes<false, T>)(arguments, first, end, dots.data());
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
