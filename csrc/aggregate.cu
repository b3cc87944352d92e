// Aggregation on a GPU. A warp owns one tile of one list: 256 columns (128 of float64), which its lanes move in 16-byte
// chunks, side by side.
//
// The lanes first read 32 entries between them and pass them round by shuffles, so a list costs one wait for its
// indices. They then fetch several rows before adding any. Backward, a warp also leaves a partial sum of each weight's
// gradient, and a last kernel adds those in a fixed order.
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

// Calls finish(sum, weight, target, type) for each run of one type in a list; `sum` is of the rows over their divisors.
template <class T, bool Aligned, class Finish>
__device__ __forceinline__ void for_each_run(const Lists<T>& a, int list, const Thread<T, Aligned>& me, Finish finish) {
  const int begin = a.starts[list], end = a.starts[list + 1], num_rows = a.num_rows;
  Share<T> sum{};
  for (int first = begin; first < end; first += kWarp) {
    const int size = min(kWarp, end - first), own = first + min(me.lane, size - 1);
    const Entry entry = a.entries[own];
    const int next_type = a.entries[min(own + 1, end - 1)].type;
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

// The 1 in the launch bounds keeps ptxas from spilling registers to fit in one more block.
template <class T, bool Aligned> __global__ void __launch_bounds__(kThreads, 1) group_kernel(Lists<T> a) {
  const Thread<T, Aligned> me(a.width);
  if (me.list >= a.num_groups) return;
  Share<T> total{};  // a group has one type, so one run at most
  for_each_run(a, a.num_nodes + me.list, me, [&](Share<T> sum, Acc<T>, int, int) { total = sum; });
  me.store_row(a.group_sums, me.list, total);
}

template <class T, bool Aligned> __global__ void __launch_bounds__(kThreads, 1) forward_kernel(Lists<T> a, T* out) {
  const Thread<T, Aligned> me(a.width);
  if (me.list >= a.num_nodes) return;
  for_each_run(a, me.list, me, [&](Share<T> sum, Acc<T> weight, int target, int) {
#pragma unroll
    for (int i = 0; i < kValues<T>; ++i) sum[i] *= weight;
    me.store_row(out, target, sum);
  });
}

// `partials` is [num_types, warps]. Each is only ever written by one lane, so the writes stay in order.
template <class T, bool Aligned>
__global__ void __launch_bounds__(kThreads, 1) backward_kernel(AggregateBackward<T> b, int64_t warps) {
  const Thread<T, Aligned> me(b.lists.width);
  if (me.list >= b.lists.num_nodes) return;
  const bool weighted = b.grad_weight;
  const Packed<T> own_row = me.fetch_row(b.x, me.list, weighted);
#pragma unroll 1
  for (int type = me.lane; weighted && type < b.num_types; type += kWarp) b.partials[type * warps + me.warp] = 0;
  Share<T> total{};
  for_each_run(b.lists, me.list, me, [&](Share<T> sum, Acc<T> weight, int, int type) {
    const Share<T> x = me.unpack_row(own_row);
    Acc<T> dot = 0;
#pragma unroll
    for (int i = 0; i < kValues<T>; ++i) total[i] += weight * sum[i], dot += x[i] * sum[i];
    dot = warp_sum(dot);
    if (weighted && me.lane == (type & (kWarp - 1))) b.partials[type * warps + me.warp] = dot;
  });
  me.store_row(b.grad_x, me.list, total);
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
  if (b.grad_weight)
    launch(reduce_kernel<Acc<T>>, b.num_types, kReduceThreads, stream, b.partials, warps, b.grad_weight);
}

}  // namespace

DOCGRAPH_CUDA_KERNEL(AggregateForward, aggregate_forward)
DOCGRAPH_CUDA_KERNEL(AggregateBackward, aggregate_backward)

}  // namespace docgraph
