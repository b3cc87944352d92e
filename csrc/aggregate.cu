// Aggregation on a GPU. A warp owns one tile of one list: 256 columns (128 of float64), which its lanes move in 16-byte
// chunks, side by side.
//
// The lanes first read 32 entries between them and pass them round by shuffles, so a list costs one wait for its
// indices. They then fetch several rows before adding any. Backward, a warp also leaves a partial sum of each weight's
// gradient, and a last kernel adds those in a fixed order. Each kernel runs on the stretches of hubs first.
#include "aggregate.h"
#include "cuda_utils.cuh"

namespace docgraph {
namespace {

constexpr int kThreads = 64;  // few, because a block keeps its registers until its longest list is done
constexpr int kRowsInFlight = 4;
constexpr int kReduceThreads = 1024;

// A lane's share of a tile: as it lies in memory, and widened.
template <class T> constexpr int kChunks = sizeof(T) == 2 ? 1 : 2;
template <class T> constexpr int kValues = kChunks<T> * kChunk<T>;
template <class T> using Packed = Array<uint4, kChunks<T>>;
template <class T> using Share = Array<Acc<T>, kValues<T>>;

template <class T> DOCGRAPH_INLINE int64_t tiles_in(int64_t width) { return ceil_div(width, kWarp * kValues<T>); }

template <class T> int64_t blocks_for(int64_t lists, int64_t width) {
  const int64_t warps = lists * tiles_in<T>(width);
  if (warps > INT32_MAX || width > INT32_MAX / 2) throw std::length_error("the input is too large for one CUDA launch");
  return ceil_div(warps, kThreads / kWarp);
}

// A thread's place in the grid, and its accesses to matrices of the given width.
template <class T, bool Aligned> struct Thread {
  static constexpr int kStep = kWarp * kChunk<T>;  // from one of a lane's chunks to the next
  int width, lane, warp, list, column;

  __device__ explicit Thread(int64_t columns) : width(columns), lane(threadIdx.x % kWarp) {
    const unsigned tiles = tiles_in<T>(width);
    warp = blockIdx.x * (kThreads / kWarp) + threadIdx.x / kWarp;
    list = warp / tiles, column = warp % tiles * kWarp * kValues<T> + lane * kChunk<T>;
  }

  template <class S> __device__ S* start(S* matrix, int row) const { return matrix + column + int64_t{row} * width; }

  __device__ Packed<T> fetch_row(const T* matrix, int row, bool wanted) const {
    Packed<T> packed;
#pragma unroll
    for (int c = 0; c < kChunks<T>; ++c)
      packed[c] = fetch<Aligned>(start(matrix, row) + c * kStep, wanted ? width - column - c * kStep : 0);
    return packed;
  }

  __device__ static Share<T> unpack_row(const Packed<T>& packed) {
    Array<Values<T>, kChunks<T>> chunks;
#pragma unroll
    for (int c = 0; c < kChunks<T>; ++c) chunks[c] = unpack<T>(packed[c]);
    return bit_cast<Share<T>>(chunks);
  }

  __device__ Share<T> load_row(const Acc<T>* matrix, int row) const {
    Array<Values<T>, kChunks<T>> chunks;
#pragma unroll
    for (int c = 0; c < kChunks<T>; ++c)
      chunks[c] = load<Aligned, kChunk<T>>(start(matrix, row) + c * kStep, width - column - c * kStep);
    return bit_cast<Share<T>>(chunks);
  }

  template <class S> __device__ void store_row(S* matrix, int row, const Share<T>& share) const {
    const auto chunks = bit_cast<Array<Values<T>, kChunks<T>>>(share);
#pragma unroll
    for (int c = 0; c < kChunks<T>; ++c)
      store<Aligned>(start(matrix, row) + c * kStep, chunks[c], width - column - c * kStep);
  }
};

// Calls finish(sum, weight, target, type) for each run of one type in a span; `sum` is of the rows over their divisors.
template <class T, bool Aligned, class Finish>
__device__ __forceinline__ void for_each_run(const Lists<T>& a, Span span, const Thread<T, Aligned>& me,
                                             Finish finish) {
  const int end = span.size, num_rows = a.num_rows;
  Share<T> sum{};
  for (int first = 0; first < end; first += kWarp) {
    const int size = min(kWarp, end - first), own = first + min(me.lane, size - 1);
    const Entry entry = a.entries[span[own]];
    const int next_type = a.entries[span[min(own + 1, end - 1)]].type;
    const unsigned run_ends = __ballot_sync(kAllLanes, own + 1 == end || next_type != entry.type);
    const Acc<T> own_scale = a.share(entry.divisor), own_weight = a.weight_of(entry.type);
    for (int batch = 0; batch < size; batch += kRowsInFlight) {
      int sources[kRowsInFlight];
      Packed<T> rows[kRowsInFlight];
#pragma unroll
      for (int k = 0; k < kRowsInFlight; ++k) {
        sources[k] = shuffle(entry.source, batch + k);
        rows[k] = me.fetch_row(a.rows, sources[k], batch + k < size && sources[k] < num_rows);
      }
#pragma unroll
      for (int k = 0; k < kRowsInFlight; ++k) {
        if (batch + k >= size) break;
        Share<T> row = me.unpack_row(rows[k]);
        if (sources[k] >= num_rows) row = me.load_row(a.group_sums, sources[k] - num_rows);
        const Acc<T> scale = shuffle(own_scale, batch + k);
#pragma unroll
        for (int i = 0; i < kValues<T>; ++i) sum[i] += scale * row[i];
        if (run_ends >> (batch + k) & 1) {
          const Acc<T> weight = shuffle(own_weight, batch + k);
          const int target = shuffle(entry.target, batch + k), type = shuffle(entry.type, batch + k);
          finish(sum, weight, target, type);
          sum = {};
        }
      }
    }
  }
}

template <class T> __device__ __forceinline__ void add_scaled(Share<T>& total, Acc<T> weight, const Share<T>& row) {
#pragma unroll
  for (int i = 0; i < kValues<T>; ++i) total[i] += weight * row[i];
}

// For a list with one result: a stretch leaves its total, and the list's owner adds those to its own.
template <class T, bool Aligned, class S>
__device__ __forceinline__ void store_total(const Lists<T>& a, const Span& span, const Thread<T, Aligned>& me,
                                            Share<T> total, S* out, bool is_stretch) {
  if (is_stretch) return me.store_row(a.stretches.sums, 2 * me.list, total);
  for (int s = span.first; s < span.last; ++s) add_scaled<T>(total, 1, me.load_row(a.stretches.sums, 2 * s));
  me.store_row(out, me.list, total);
}

// The 1 in the launch bounds keeps ptxas from spilling registers to fit in one more block.
template <class T, bool Aligned>
__global__ void __launch_bounds__(kThreads, 1) group_kernel(Lists<T> a, bool is_stretch) {
  const Thread<T, Aligned> me(a.width);
  const Span span = span_of(a.stretches, a.starts + a.num_nodes, a.num_groups, me.list, is_stretch);
  if (span.row < 0) return;
  Share<T> total{};  // a group has one type, so one run at most
  for_each_run(a, span, me, [&](Share<T> sum, Acc<T>, int, int) { total = sum; });
  store_total(a, span, me, total, a.group_sums, is_stretch);
}

// A stretch writes the rows that lie inside it. Its first and last may go on outside, so it leaves them to the owner.
template <class T, bool Aligned> __global__ void __launch_bounds__(kThreads, 1) stretch_kernel(Lists<T> a, T* out) {
  const Thread<T, Aligned> me(a.width);
  const Span span = span_of(a.stretches, a.starts, a.num_nodes, me.list, true);
  if (span.row < 0) return;
  const int first = a.entries[span[0]].target, last = a.entries[span[span.size - 1]].target;
  for_each_run(a, span, me, [&](Share<T> sum, Acc<T> weight, int target, int) {
    Share<T> row{};
    add_scaled<T>(row, weight, sum);
    if (target == first || target == last) me.store_row(a.stretches.sums, 2 * me.list + (target != first), row);
    else me.store_row(out, target, row);
  });
}

template <class T, bool Aligned> __global__ void __launch_bounds__(kThreads, 1) forward_kernel(Lists<T> a, T* out) {
  const Thread<T, Aligned> me(a.width);
  const Span span = span_of(a.stretches, a.starts, a.num_nodes, me.list, false);
  Share<T> row{};
  int current = -1;  // a row is written once a part of another comes
  const auto add = [&](Share<T> part, Acc<T> weight, int target, int) {
    if (target != current && current >= 0) me.store_row(out, current, row), row = {};
    current = target;
    add_scaled<T>(row, weight, part);
  };
#pragma unroll 1
  for (int side = 0; side < 2; ++side) {  // of the gap
    const int size = side ? span.size - span.before_gap : span.before_gap;
    for_each_run(a, Span{span.row, side ? span[span.before_gap] : span.begin, size, size, 0, 0, 0}, me, add);
#pragma unroll 1
    for (int s = span.first; s < span.last && side == 0; ++s) {
      const Entry* entries = a.entries + s * a.stretches.length;
      const int first = entries[0].target, last = entries[a.stretches.length - 1].target;
      add(me.load_row(a.stretches.sums, 2 * s), 1, first, 0);
      if (last != first) add(me.load_row(a.stretches.sums, 2 * s + 1), 1, last, 0);
    }
  }
  if (current >= 0) me.store_row(out, current, row);
}

// `partials` is [num_types, warps]. Each is only ever written by one lane, so the writes stay in order.
template <class T, bool Aligned>
__global__ void __launch_bounds__(kThreads, 1)
    backward_kernel(AggregateBackward<T> b, Acc<T>* partials, int64_t warps, bool is_stretch) {
  const Lists<T>& a = b.lists;
  const Thread<T, Aligned> me(a.width);
  if (me.list >= (is_stretch ? a.stretches.count : a.num_nodes)) return;
#pragma unroll 1
  for (int type = me.lane; type < b.num_types; type += kWarp) partials[type * warps + me.warp] = 0;
  const Span span = span_of(a.stretches, a.starts, a.num_nodes, me.list, is_stretch);
  if (span.row < 0) return;
  const bool weighted = b.num_types > 0;
  const Packed<T> own_row = me.fetch_row(b.x, span.row, weighted);
  Share<T> total{};
  for_each_run(a, span, me, [&](Share<T> sum, Acc<T> weight, int, int type) {
    const Share<T> x = me.unpack_row(own_row);
    Acc<T> dot = 0;
#pragma unroll
    for (int i = 0; i < kValues<T>; ++i) total[i] += weight * sum[i], dot += x[i] * sum[i];
    dot = warp_sum(dot);
    if (weighted && me.lane == (type & (kWarp - 1))) partials[type * warps + me.warp] = dot;
  });
  store_total(a, span, me, total, b.grad_x, is_stretch);
}

// A block adds up one row of `partials`.
template <class A>
__global__ void __launch_bounds__(kReduceThreads) reduce_kernel(const A* partials, int64_t count, A* totals) {
  __shared__ A warp_totals[kReduceThreads / kWarp];
  A total = 0;
#pragma unroll 16
  for (int64_t i = threadIdx.x; i < count; i += kReduceThreads) total += partials[blockIdx.x * count + i];
  total = warp_sum(total);
  if (threadIdx.x % kWarp == 0) warp_totals[threadIdx.x / kWarp] = total;
  __syncthreads();
  if (threadIdx.x >= kWarp) return;
  total = warp_sum(warp_totals[threadIdx.x]);
  if (threadIdx.x == 0) totals[blockIdx.x] = total;
}

template <bool Aligned, class T> void sum_groups(const Lists<T>& a, cudaStream_t stream) {
  if (a.num_groups == 0) return;
  launch(group_kernel<T, Aligned>, blocks_for<T>(a.stretches.count, a.width), kThreads, stream, a, true);
  launch(group_kernel<T, Aligned>, blocks_for<T>(a.num_groups, a.width), kThreads, stream, a, false);
}

template <class T> void aggregate_forward(const AggregateForward<T>& f, cudaStream_t stream) {
  const Lists<T>& a = f.lists;
  with_alignment<T>({a.width}, {a.rows, a.group_sums, a.stretches.sums, f.out}, [&](auto aligned) {
    sum_groups<aligned.value>(a, stream);
    launch(stretch_kernel<T, aligned.value>, blocks_for<T>(a.stretches.count, a.width), kThreads, stream, a, f.out);
    launch(forward_kernel<T, aligned.value>, blocks_for<T>(a.num_nodes, a.width), kThreads, stream, a, f.out);
  });
}

template <class T> void aggregate_backward(const AggregateBackward<T>& b, cudaStream_t stream) {
  const Lists<T>& a = b.lists;
  const int64_t tiles = tiles_in<T>(a.width), warps = (a.num_nodes + a.stretches.count) * tiles;
  Acc<T>* of_stretches = b.num_types ? b.partials + a.num_nodes * tiles : nullptr;
  with_alignment<T>({a.width}, {a.rows, a.group_sums, a.stretches.sums, b.x, b.grad_x}, [&](auto aligned) {
    const auto kernel = backward_kernel<T, aligned.value>;
    sum_groups<aligned.value>(a, stream);
    launch(kernel, blocks_for<T>(a.stretches.count, a.width), kThreads, stream, b, of_stretches, warps, true);
    launch(kernel, blocks_for<T>(a.num_nodes, a.width), kThreads, stream, b, b.partials, warps, false);
  });
  launch(reduce_kernel<Acc<T>>, b.num_types, kReduceThreads, stream, b.partials, warps, b.grad_weight);
}

}  // namespace

DOCGRAPH_CUDA_KERNEL(AggregateForward, aggregate_forward)
DOCGRAPH_CUDA_KERNEL(AggregateBackward, aggregate_backward)

}  // namespace docgraph
