// The edge-aware gated convolution on the CPU.
//
// Kernels with a result per edge walk the edges in the caller's order. Kernels with a result per node walk its edges
// once for each tile of columns, keep the tile's sums in registers, and write them once.
#include "edge_conv.h"

#include <memory>

#include "simd.h"

namespace docgraph {
namespace {

// Prefetches a tile of the row that an adjacency names a little after position k, if the matrix is far.
template <class T> struct Prefetcher {
  const int32_t* others;
  const T* matrix;
  int64_t stride, end;

  Prefetcher(const int32_t* others, int64_t count, const T* matrix, int64_t rows, int64_t stride)
      : others(others), matrix(matrix), stride(stride), end(is_far<T>(rows, stride) ? count - kAhead : 0) {}

  template <class Tile> DOCGRAPH_INLINE void operator()(int64_t k, const Tile& tile, int64_t offset = 0) const {
    if (k < end) tile.prefetch(matrix + others[k + kAhead] * stride + offset);
  }

  // Or the start of that row, which the processor then follows.
  DOCGRAPH_INLINE void operator()(int64_t k) const {
    if (k >= end) return;
    const char* row = reinterpret_cast<const char*>(matrix + others[k + kAhead] * stride);
    for (size_t i = 0; i < std::min<size_t>(stride * sizeof(T), 512); i += kCacheLine) __builtin_prefetch(row + i);
  }
};

// For the kernels that walk the edges in the caller's order.
template <class T> auto prefetcher_of_ends(const Edges& graph, const T* source, int64_t source_stride,
                                           const T* target, int64_t target_stride) {
  const Prefetcher<T> first(graph.index, graph.count, source, graph.sources, source_stride);
  const Prefetcher<T> second(graph.index + graph.count, graph.count, target, graph.targets, target_stride);
  return [=](int64_t edge) __attribute__((always_inline)) { first(edge), second(edge); };
}

// Calls body(begin, end) on runs of items, so that a task is long enough to hide its start.
template <class Body> void parallel_runs(int64_t count, int64_t work, Body body) {
  constexpr int64_t run = 32;
  parallel_for(ceil_div(count, run), work, [&](int64_t i) { body(i * run, std::min(count, (i + 1) * run)); });
}

// Most of the operator's time is tanh. This minimax ratio is within 4e-7 of it, in half the steps that exp takes.
DOCGRAPH_INLINE Floats quick_tanh(Floats x) {
  const Floats limit = Floats{} + 8.5f;
  x = limit < x ? limit : x;
  x = -limit > x ? -limit : x;
  const Floats z = x * x;
  const Floats p = 1.0f + z * (1.34158716e-01f + z * (3.53709375e-03f + z * (2.12996401e-05f + z * 1.43333905e-08f)));
  const Floats q = 1.0f + z * (4.67491984e-01f + z * (2.60345489e-02f + z * (3.35379736e-04f + z * 8.17203556e-07f)));
  return x * p / q;
}

DOCGRAPH_INLINE Doubles quick_tanh(Doubles x) { return tanh(x); }

constexpr int64_t kTanhWork = 4;  // a tanh takes about as long as touching this many elements

template <class T> void edge_score(const EdgeScore<T>& a) {
  const int64_t width = a.width;
  const auto prefetch = prefetcher_of_ends(a.graph, a.source, width, a.target, width);
  parallel_runs(a.graph.count, a.graph.count * width * kTanhWork, [&](int64_t begin, int64_t end) {
    for (int64_t edge = begin; edge < end; ++edge) {
      prefetch(edge);
      const T *source = a.source + a.graph.source(edge) * width, *target = a.target + a.graph.target(edge) * width;
      Vec<T> total{};
      for_each_vector<T>(width, [&](int64_t i, auto n) {
        total += load(a.vector + i, n) * quick_tanh(load(source + i, n) + load(target + i, n));
      });
      const Acc<T> score = sum(total);
      if (a.divisors) a.write_gate(edge, score, std::exp(-std::abs(score)));
      else a.out[edge] = narrow<T>(score);
    }
  });
}

// Sums positions `begin` to `end` of one node into its gradient and, unless it is null, into that of the vector.
template <class T, class Out, class GradVector>
void score_gradients(const EdgeScoreBackward<T>& a, const Adjacency& adjacency, int64_t begin, int64_t end,
                     const T* own, const Prefetcher<T>& others, Out* grad_own, GradVector grad_vector) {
  for_each_tile<T, 4>(a.width, [&](auto tile) {
    Vec<T> slopes[tile.size] = {}, values[tile.size] = {};
    for (int64_t k = begin; k < end; ++k) {
      others(k, tile);
      const Acc<T> grad = a.grad_score(adjacency.edges[k]);
      tile.read(others.matrix + adjacency.others[k] * a.width, [&](int v, Vec<T> other) __attribute__((always_inline)) {
        const Vec<T> value = quick_tanh(tile.load(own, v) + other);
        slopes[v] += grad * (1 - value * value);
        values[v] += grad * value;
      });
    }
    tile.read(a.vector, [&](int v, Vec<T> vector) { slopes[v] *= vector; });
    tile.write(grad_own, slopes);
    if constexpr (std::is_pointer_v<GradVector>) tile.write(grad_vector, values);
  });
}

template <class T> void edge_score_backward(const EdgeScoreBackward<T>& a) {
  const int64_t width = a.width, work = a.graph.count * width * kTanhWork;
  const Adjacency from = a.graph.by_source(), into = a.graph.by_target();
  const Prefetcher<T> targets(from.others, a.graph.count, a.target, into.rows, width);
  const Prefetcher<T> sources(into.others, a.graph.count, a.source, from.rows, width);
  parallel_for(from.rows, work, [&](int64_t row) {
    score_gradients(a, from, from.offsets[row], from.offsets[row + 1], a.source + row * width, targets,
                    a.grad_source + row * width, nullptr);
  });
  // Piece by piece, because the same piece of every target tends to read the same sources.
  parallel_for(a.pieces * into.rows, work, [&](int64_t task) {
    const int64_t piece = task / into.rows, row = task % into.rows;
    score_gradients(a, into, a.cut(row, piece), a.cut(row, piece + 1), a.target + row * width, sources,
                    a.partial_target + task * width, a.partial_vector + task * width);
  });
}

// Whether a vector holds several heads. They then lie in it side by side, as they do in memory.
template <class T>
bool are_narrow(int64_t heads, int64_t width) { return heads > 1 && width > 0 && 2 * width <= kLanes<T>; }

template <class T> void narrow_dots(const EdgeDot<T> a, int64_t begin, int64_t end) {
  const int width = a.width, fitting = kLanes<T> / width;
  const Places<T> column = places<T>([=](int i) { return i % width; });
  const Places<T> start = places<T>([=](int i) { return i * width; });
  const auto prefetch = prefetcher_of_ends(a.graph, a.source, a.source_heads * width, a.target, a.heads * width);
  for (int64_t edge = begin; edge < end; ++edge) {
    prefetch(edge);
    const T* source = a.source + a.graph.source(edge) * a.source_heads * width;
    const T* target = a.target + a.graph.target(edge) * a.heads * width;
    for (int64_t head = 0; head < a.heads; head += fitting) {
      const int64_t heads = std::min<int64_t>(fitting, a.heads - head), n = heads * width;
      const Vec<T> x = a.source_heads == 1 ? permute(load(source, width), column) : load(source + head * width, n);
      const Vec<T> products = x * load(target + head * width, n);
      Vec<T> totals{};
      for (int i = 0; i < width; ++i) totals += permute(products, start + i);
      store(a.out + edge * a.heads + head, totals, heads);
    }
  }
}

// Where the heads share a row, the work of one target is a small matrix product, taken in blocks that fill the
// registers.
constexpr int kBlockRows = kTarget == Target::avx512 ? 4 : 2, kBlockColumns = 4;

// Writes the sums of four vectors' lanes, or the first `count` of them. Together they take fewer steps than apart.
template <class T> DOCGRAPH_INLINE void store_sums(T* out, const Vec<T> (&v)[4], int64_t count) {
  if constexpr (kLanes<T> < 4) {
    for (int i = 0; i < 4 && i < count; ++i) out[i] = narrow<T>(sum(v[i]));
  } else {
    const Places<T> lane = places<T>([](int i) { return i; });
    const auto merge = [&](Vec<T> x, Vec<T> y, int bit) {
      return ((lane & bit) == 0 ? x : y) + permute((lane & bit) == 0 ? y : x, lane ^ bit);
    };
    Vec<T> merged = merge(merge(v[0], v[1], 1), merge(v[2], v[3], 1), 2);  // lane i holds a part of sum i % 4
#pragma GCC unroll 2
    for (int bit = 4; bit < kLanes<T>; bit *= 2) merged += permute(merged, lane ^ bit);
    if (count >= 4) store(out, merged, 4);
    else store(out, merged, count);
  }
}

// A block that would pass the last edge or head repeats it.
template <class T> void shared_dots(const EdgeDot<T> a, int64_t row) {
  const Adjacency into = a.graph.by_target();
  const int64_t last = into.offsets[row + 1] - 1;
  for (int64_t head = 0; head < a.heads; head += kBlockColumns) {
    const T *sources[kBlockRows], *targets[kBlockColumns];
    for (int h = 0; h < kBlockColumns; ++h)
      targets[h] = a.target + (row * a.heads + std::min(head + h, a.heads - 1)) * a.width;
    for (int64_t k = into.offsets[row]; k <= last; k += kBlockRows) {
      for (int e = 0; e < kBlockRows; ++e) sources[e] = a.source + into.others[std::min(k + e, last)] * a.width;
      Vec<T> totals[kBlockRows][kBlockColumns] = {};
      for_each_vector<T>(a.width, [&](int64_t i, auto n) __attribute__((always_inline)) {
#pragma GCC unroll 16
        for (int j = 0; j < kBlockRows * kBlockColumns; ++j)
          totals[j / kBlockColumns][j % kBlockColumns] +=
              load(sources[j / kBlockColumns] + i, n) * load(targets[j % kBlockColumns] + i, n);
      });
#pragma GCC unroll 4
      for (int e = 0; e < kBlockRows; ++e)
        store_sums(a.out + into.edges[std::min(k + e, last)] * a.heads + head, totals[e], a.heads - head);
    }
  }
}

template <class T> void edge_dot(const EdgeDot<T>& a) {
  const bool blocked = a.source_heads == 1 && a.heads >= kBlockColumns && a.graph.count >= kBlockRows * a.graph.targets;
  if (blocked && !are_narrow<T>(a.heads, a.width))
    return parallel_for(a.graph.targets, a.graph.count * a.heads * a.width, [&](int64_t row) { shared_dots(a, row); });
  parallel_runs(a.graph.count, a.graph.count * a.heads * a.width, [&](int64_t begin, int64_t end) {
    if (are_narrow<T>(a.heads, a.width)) return narrow_dots(a, begin, end);
    const int64_t heads = a.heads, width = a.width, step = a.source_heads == 1 ? 0 : width;
    const auto prefetch = prefetcher_of_ends(a.graph, a.source, a.source_heads * width, a.target, heads * width);
    for (int64_t edge = begin; edge < end; ++edge) {
      prefetch(edge);
      const T* source = a.source + a.graph.source(edge) * a.source_heads * width;
      const T* target = a.target + a.graph.target(edge) * heads * width;
      for (int64_t head = 0; head < heads; ++head, source += step, target += width) {
        Vec<T> total{};
        for_each_vector<T>(width, [&](int64_t i, auto n) { total += load(source + i, n) * load(target + i, n); });
        a.out[edge * heads + head] = narrow<T>(sum(total));
      }
    }
  });
}

constexpr int64_t kManyHeads = 3;  // from here on, a softmax takes its heads side by side in a vector

// Calls body(walk, n) for each target and vector of n heads. walk(visit) calls visit(place) for the target's edges.
template <class T, class Body>
void for_each_softmax_vector(const Edges& graph, int64_t heads, const T* read, Body body) {
  const Adjacency into = graph.by_target();
  const Prefetcher<T> prefetch(into.edges, graph.count, read, graph.count, heads);
  parallel_runs(into.rows, graph.count * heads * 8, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t k = into.offsets[row]; k < into.offsets[row + 1]; ++k) prefetch(k);
      for_each_vector<T>(heads, [&](int64_t head, auto n) {
        body([&](auto visit) {
          for (int64_t k = into.offsets[row]; k < into.offsets[row + 1]; ++k) visit(into.edges[k] * heads + head);
        }, n);
      });
    }
  });
}

// With few heads, a node has too few values to fill vectors, so the exponentials of a run of nodes are taken together.
template <class T> void softmax_of_few_heads(const EdgeSoftmax<T>& a) {
  const Adjacency into = a.graph.by_target();
  parallel_runs(into.rows, a.graph.count * a.heads * 32, [&](int64_t begin, int64_t end) {
    const int64_t heads = a.heads, size = (into.offsets[end] - into.offsets[begin]) * heads;
    const std::unique_ptr<Acc<T>[]> buffer(new Acc<T>[size]);
    const auto for_each_softmax = [&](auto body) {
      Acc<T>* values = buffer.get();
      for (int64_t row = begin; row < end; ++row) {
        const int64_t degree = into.offsets[row + 1] - into.offsets[row];
        for (int64_t head = 0; head < heads; ++head, values += degree)
          body(values, into.edges + into.offsets[row], degree, head);
      }
    };
    for_each_softmax([&](Acc<T>* values, const int32_t* edges, int64_t degree, int64_t head) {
      Acc<T> top = -INFINITY;
      for (int64_t k = 0; k < degree; ++k) top = std::max(top, widen(a.scores[edges[k] * heads + head]));
      for (int64_t k = 0; k < degree; ++k) values[k] = widen(a.scores[edges[k] * heads + head]) - top;
    });
    for_each_vector<T>(size, [&](int64_t i, auto n) { store(&buffer[i], exp(load(&buffer[i], n)), n); });
    for_each_softmax([&](Acc<T>* values, const int32_t* edges, int64_t degree, int64_t head) {
      Acc<T> total = 0;
      for (int64_t k = 0; k < degree; ++k) total += values[k];
      const Acc<T> scale = 1 / total;
      for (int64_t k = 0; k < degree; ++k) a.out[edges[k] * heads + head] = narrow<T>(values[k] * scale);
    });
  });
}

template <class T> void edge_softmax(const EdgeSoftmax<T>& a) {
  if (a.heads < kManyHeads) return softmax_of_few_heads(a);
  for_each_softmax_vector(a.graph, a.heads, a.scores, [&](auto walk, auto n) {
    Vec<T> top = Vec<T>{} - INFINITY, total{};
    walk([&](int64_t i) { const Vec<T> score = load(a.scores + i, n); top = score > top ? score : top; });
    walk([&](int64_t i) { total += exp(load(a.scores + i, n) - top); });
    const Vec<T> scale = 1 / total;
    walk([&](int64_t i) { store(a.out + i, exp(load(a.scores + i, n) - top) * scale, n); });
  });
}

template <class T> void edge_softmax_backward(const EdgeSoftmaxBackward<T>& a) {
  for_each_softmax_vector(a.graph, a.heads, a.grad, [&](auto walk, auto n) {
    Vec<T> mean{}, total{};
    walk([&](int64_t i) { mean += load(a.out + i, n) * load(a.grad + i, n), total += load(a.out + i, n); });
    mean /= total;
    walk([&](int64_t i) { store(a.grad_scores + i, load(a.out + i, n) * (load(a.grad + i, n) - mean), n); });
  });
}

// Folded: the heads are added into one. It is a constant so that the usual case has no inner loop.
template <bool Folded, class T> void sum_rows(const EdgeSum<T> a, int64_t begin, int64_t end) {
  const Adjacency adjacency = a.adjacency();
  const int64_t stride = a.x_heads * a.width, step = a.x_heads == 1 ? 0 : a.width, folds = Folded ? a.heads : 1;
  const Prefetcher<T> prefetch(adjacency.others, a.graph.count, a.x, a.x_rows(), stride);
  for (int64_t row = begin; row < end; ++row) {
    for (int64_t head = 0; head < a.out_heads; ++head) {
      for_each_tile<T, 8>(a.width, [&](auto tile) {
        Vec<T> totals[tile.size] = {};
        for (int64_t k = adjacency.offsets[row]; k < adjacency.offsets[row + 1]; ++k) {
          for (int64_t fold = 0; fold < folds; ++fold) {
            prefetch(k, tile, (head + fold) * step);
            const Acc<T> weight = a.weight(adjacency.edges[k] * a.heads + head + fold);
            tile.read(a.x + adjacency.others[k] * stride + (head + fold) * step,
                      [&](int v, Vec<T> x) { totals[v] += weight * x; });
          }
        }
        tile.write(a.out + (row * a.out_heads + head) * a.width, totals);
      });
    }
  }
}

template <class T> void sum_narrow_rows(const EdgeSum<T> a, int64_t begin, int64_t end) {
  const Adjacency adjacency = a.adjacency();
  const int width = a.width, fitting = kLanes<T> / width;
  const Places<T> column = places<T>([=](int i) { return i % width; });
  const Places<T> owner = places<T>([=](int i) { return i / width; });
  const Prefetcher<T> prefetch_x(adjacency.others, a.graph.count, a.x, a.x_rows(), a.x_heads * width);
  const Prefetcher<T> prefetch_weights(adjacency.edges, a.graph.count, a.weights, a.graph.count, a.heads);
  for (int64_t row = begin; row < end; ++row) {
    Vec<T> folded{};
    for (int64_t head = 0; head < a.heads; head += fitting) {
      const int64_t heads = std::min<int64_t>(fitting, a.heads - head), n = heads * width;
      Vec<T> total{};
      for (int64_t k = adjacency.offsets[row]; k < adjacency.offsets[row + 1]; ++k) {
        if (head == 0) prefetch_x(k), prefetch_weights(k);
        const T* x = a.x + adjacency.others[k] * a.x_heads * width;
        const Vec<T> weights = permute(load(a.weights + adjacency.edges[k] * a.heads + head, heads), owner);
        total += weights * (a.x_heads == 1 ? permute(load(x, width), column) : load(x + head * width, n));
      }
      if (a.out_heads == 1) folded += total;
      else store(a.out + (row * a.heads + head) * width, total, n);
    }
    if (a.out_heads > 1) continue;
    Vec<T> total{};
    for (int head = 0; head < fitting; ++head) total += permute(folded, column + head * width);
    store(a.out + row * width, total, width);
  }
}

// Row out(i) becomes the sum over k of weight(i, k) * x(k).
template <class T, class Weight, class X, class Out>
DOCGRAPH_INLINE void small_product(int64_t rows, int64_t depth, int64_t width, Weight weight, X x, Out out) {
  for_each_tile<T, kBlockColumns>(width, [&](auto tile) {
    for (int64_t first = 0; first < rows; first += kBlockRows) {
      Vec<T> totals[kBlockRows][tile.size] = {};
      for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 4
        for (int i = 0; i < kBlockRows; ++i) {
          const Acc<T> factor = widen(weight(std::min(first + i, rows - 1), k));
          tile.read(x(k), [&](int v, Vec<T> value) { totals[i][v] += factor * value; });
        }
      }
#pragma GCC unroll 4
      for (int i = 0; i < kBlockRows; ++i) tile.write(out(std::min(first + i, rows - 1)), totals[i]);
    }
  });
}

template <class T> void sum_shared_rows(const EdgeSum<T> a, int64_t begin, int64_t end) {
  const Adjacency adjacency = a.adjacency();
  for (int64_t row = begin; row < end; ++row) {
    const int32_t* edges = adjacency.edges + adjacency.offsets[row];
    const int32_t* others = adjacency.others + adjacency.offsets[row];
    small_product<T>(a.heads, adjacency.offsets[row + 1] - adjacency.offsets[row], a.width,
                     [&](int64_t head, int64_t k) { return a.weights[edges[k] * a.heads + head]; },
                     [&](int64_t k) { return a.x + others[k] * a.width; },
                     [&](int64_t head) { return a.out + (row * a.heads + head) * a.width; });
  }
}

// Folds many heads where their row is at hand, into a message for each edge, and only then sends those.
template <class T> void fold_then_sum(const EdgeSum<T> a, int64_t work) {
  const Adjacency into = a.adjacency(), from = a.reversed ? a.graph.by_target() : a.graph.by_source();
  const std::unique_ptr<Acc<T>[]> messages(new Acc<T>[a.graph.count * a.width]);
  parallel_for(from.rows, work, [&](int64_t row) {
    const int32_t* edges = from.edges + from.offsets[row];
    small_product<T>(from.offsets[row + 1] - from.offsets[row], a.heads, a.width,
                     [&](int64_t k, int64_t head) { return a.weights[edges[k] * a.heads + head]; },
                     [&](int64_t head) { return a.x + (row * a.heads + head) * a.width; },
                     [&](int64_t k) { return &messages[edges[k] * a.width]; });
  });
  parallel_for(into.rows, a.graph.count * a.width, [&](int64_t row) {
    for_each_vector<T>(a.width, [&](int64_t i, auto n) {
      Vec<T> total{};
      for (int64_t k = into.offsets[row]; k < into.offsets[row + 1]; ++k)
        total += load(&messages[into.edges[k] * a.width + i], n);
      store(a.out + row * a.width + i, total, n);
    });
  });
}

template <class T> void edge_sum(const EdgeSum<T>& a) {
  const int64_t rows = a.adjacency().rows, work = (a.graph.count * a.heads + rows * a.out_heads) * a.width;
  const bool narrow = are_narrow<T>(a.heads, a.width);
  if (!narrow && a.heads_per_output() >= 16) return fold_then_sum(a, work);
  request_huge_pages(a.out, rows * a.out_heads * a.width);
  parallel_runs(rows, work, [&](int64_t begin, int64_t end) {
    if (narrow) sum_narrow_rows(a, begin, end);
    else if (a.x_heads == 1 && a.out_heads >= 4) sum_shared_rows(a, begin, end);
    else if (a.heads_per_output() == 1) sum_rows<false>(a, begin, end);
    else sum_rows<true>(a, begin, end);
  });
}

}  // namespace

DOCGRAPH_CPU_KERNEL(EdgeScore, edge_score)
DOCGRAPH_CPU_KERNEL(EdgeScoreBackward, edge_score_backward)
DOCGRAPH_CPU_KERNEL(EdgeDot, edge_dot)
DOCGRAPH_CPU_KERNEL(EdgeSoftmax, edge_softmax)
DOCGRAPH_CPU_KERNEL(EdgeSoftmaxBackward, edge_softmax_backward)
DOCGRAPH_CPU_KERNEL(EdgeSum, edge_sum)

}  // namespace docgraph
