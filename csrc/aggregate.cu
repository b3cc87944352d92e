// Aggregation on a GPU. A warp owns one tile of one list: 512 bytes of each row, a 16-byte chunk per lane.
//
// The lanes first read 32 entries between them and pass them round by shuffles, so a list costs one wait for its
// indices. They then fetch several rows before adding any. Backward, a warp also leaves a partial sum of each weight's
// gradient, and a last kernel adds those in a fixed order.
#include "aggregate.h"
#include "cuda_utils.cuh"

namespace docgraph {
namespace {

constexpr int kThreads = 128;
constexpr int kRowsInFlight = 4;
constexpr int kReduceThreads = 1024;

template <class T> DOCGRAPH_INLINE int64_t tiles_in(int64_t width) { return ceil_div(width, kWarp * kChunk<T>); }

template <class T> int64_t blocks_for(int64_t lists, int64_t width) {
  const int64_t warps = lists * tiles_in<T>(width);
  if (warps > INT32_MAX) throw std::length_error("the input is too large for one CUDA launch");
  return ceil_div(warps, kThreads / kWarp);
}

// What a thread works on. `count` is the number of elements from its column to the end of the row.
template <class T> struct Place {
  unsigned warp, lane;
  int64_t list, column, count;

  __device__ explicit Place(int64_t width) {
    const unsigned tiles = tiles_in<T>(width);  // a 32-bit division is several times shorter
    warp = blockIdx.x * (kThreads / kWarp) + threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
    list = warp / tiles, column = int64_t{warp % tiles * kWarp + lane} * kChunk<T>, count = width - column;
  }
};

// Calls finish(sum, weight, target, type) for each run of one type in a list; `sum` is of the rows over their divisors.
template <bool Aligned, class T, class Finish>
__device__ __forceinline__ void for_each_run(const Lists<T>& a, int64_t list, const Place<T>& at, Finish finish) {
  const int begin = a.starts[list], end = a.starts[list + 1], num_rows = a.num_rows;
  const T* rows = a.rows + at.column;
  Values<T> sum{};
  for (int first = begin; first < end; first += kWarp) {
    const int size = min(kWarp, end - first), own = first + min(int(at.lane), size - 1);
    const Entry entry = a.entries[own];
    const int next_type = a.entries[min(own + 1, end - 1)].type;
    const unsigned run_ends = __ballot_sync(kAllLanes, own + 1 == end || next_type != entry.type);
    const Acc<T> own_share = Acc<T>{1} / entry.divisor, own_weight = a.weight_of(entry.type);
    for (int batch = 0; batch < size; batch += kRowsInFlight) {
      int sources[kRowsInFlight];
      uint4 chunks[kRowsInFlight];
#pragma unroll
      for (int k = 0; k < kRowsInFlight; ++k) {
        sources[k] = shuffle(entry.source, batch + k);
        const bool wanted = batch + k < size && sources[k] < num_rows;
        chunks[k] = fetch<Aligned>(rows + sources[k] * a.width, wanted ? at.count : 0);
      }
#pragma unroll
      for (int k = 0; k < kRowsInFlight; ++k) {
        if (batch + k >= size) break;
        Values<T> row = unpack<T>(chunks[k]);
        if (sources[k] >= num_rows)
          row = load<Aligned, kChunk<T>>(a.group_sums + (sources[k] - num_rows) * a.width + at.column, at.count);
        const Acc<T> share = shuffle(own_share, batch + k);
#pragma unroll
        for (int i = 0; i < kChunk<T>; ++i) sum[i] += share * row[i];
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

template <class T, bool Aligned> __global__ void __launch_bounds__(kThreads) group_kernel(Lists<T> a) {
  const Place<T> at(a.width);
  if (at.list >= a.num_groups) return;
  Values<T> total{};  // a group has one type, so one run at most
  for_each_run<Aligned>(a, a.num_nodes + at.list, at, [&](Values<T> sum, Acc<T>, int, int) { total = sum; });
  store<Aligned>(a.group_sums + at.list * a.width + at.column, total, at.count);
}

template <class T, bool Aligned> __global__ void __launch_bounds__(kThreads) forward_kernel(Lists<T> a, T* out) {
  const Place<T> at(a.width);
  if (at.list >= a.num_nodes) return;
  for_each_run<Aligned>(a, at.list, at, [&](Values<T> sum, Acc<T> weight, int target, int) {
#pragma unroll
    for (int i = 0; i < kChunk<T>; ++i) sum[i] *= weight;
    store<Aligned>(out + target * a.width + at.column, sum, at.count);
  });
}

// `partials` is [num_types, warps].
template <class T, bool Aligned>
__global__ void __launch_bounds__(kThreads) backward_kernel(AggregateBackward<T> b, int64_t warps) {
  const Lists<T>& a = b.lists;
  const Place<T> at(a.width);
  if (at.list >= a.num_nodes) return;
  const uint4 x_chunk = fetch<Aligned>(b.x + at.list * a.width + at.column, b.grad_weight ? at.count : 0);
  if (b.grad_weight)  // each partial is only ever written by one lane, so the writes stay in order
    for (int type = at.lane; type < b.num_types; type += kWarp) b.partials[type * warps + at.warp] = 0;
  Values<T> total{};
  for_each_run<Aligned>(a, at.list, at, [&](Values<T> sum, Acc<T> weight, int, int type) {
    const Values<T> x = unpack<T>(x_chunk);
    Acc<T> dot = 0;
#pragma unroll
    for (int i = 0; i < kChunk<T>; ++i) total[i] += weight * sum[i], dot += x[i] * sum[i];
    dot = warp_sum(dot);
    if (b.grad_weight && at.lane == unsigned(type) % kWarp) b.partials[type * warps + at.warp] = dot;
  });
  store<Aligned>(b.grad_x + at.list * a.width + at.column, total, at.count);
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

template <class T> void aggregate_forward(const AggregateForward<T>& f, cudaStream_t stream) {
  const Lists<T>& a = f.lists;
  with_alignment<T>({a.width}, {a.rows, a.group_sums, f.out}, [&](auto aligned) {
    launch(group_kernel<T, aligned.value>, blocks_for<T>(a.num_groups, a.width), kThreads, stream, a);
    launch(forward_kernel<T, aligned.value>, blocks_for<T>(a.num_nodes, a.width), kThreads, stream, a, f.out);
  });
}

template <class T> void aggregate_backward(const AggregateBackward<T>& b, cudaStream_t stream) {
  const Lists<T>& a = b.lists;
  const int64_t warps = a.num_nodes * tiles_in<T>(a.width);
  with_alignment<T>({a.width}, {a.rows, a.group_sums, b.x, b.grad_x}, [&](auto aligned) {
    launch(group_kernel<T, aligned.value>, blocks_for<T>(a.num_groups, a.width), kThreads, stream, a);
    launch(backward_kernel<T, aligned.value>, blocks_for<T>(a.num_nodes, a.width), kThreads, stream, b, warps);
  });
  if (b.grad_weight) launch(reduce_kernel<Acc<T>>, b.num_types, kReduceThreads, stream, b.partials, warps, b.grad_weight);
}

}  // namespace

DOCGRAPH_CUDA_KERNEL(AggregateForward, aggregate_forward)
DOCGRAPH_CUDA_KERNEL(AggregateBackward, aggregate_backward)

}  // namespace docgraph
