// The edge-aware gated convolution on a GPU.
//
// Rows are short (32 to 512 values) and most nodes have 1 to 30 edges, so a warp for each would leave too few bytes in
// flight. The unit of work is smaller, and a warp holds several:
//
//   score, dot       a team of 8 lanes owns an edge, and reads 128 consecutive bytes of each end at a time
//   softmax          a team owns one head of a target, and strides over its edges
//   sum              a thread owns four 16-byte chunks of an output row, and walks the row's edges
//   score backward   a thread owns one chunk of a source, or of one piece of a target's edges
//
// All but the first run on the stretches of hubs before they run on the nodes.
#include <cfloat>

#include "cuda_utils.cuh"
#include "edge_conv.h"

namespace docgraph {
namespace {

constexpr int kThreads = 128;
constexpr int kTeam = 8;
constexpr int kSlots = 4;  // the chunks that a thread of a sum keeps in registers

__device__ __forceinline__ int64_t thread_index() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }

template <class Kernel, class... Arguments>
void launch_threads(Kernel kernel, int64_t threads, cudaStream_t stream, Arguments... arguments) {
  launch(kernel, ceil_div(threads, kThreads), kThreads, stream, arguments...);
}

// Every lane must reach the shuffles, so a team past the end repeats the last item and writes nothing.
struct Team {
  int64_t item;
  int lane;
  bool active;

  __device__ explicit Team(int64_t items)
      : item(thread_index() / kTeam), lane(threadIdx.x % kTeam), active(item < items) {
    if (!active) item = items - 1;
  }

  template <class A> __device__ static A sum(A x) {
#pragma unroll
    for (int step = kTeam / 2; step > 0; step /= 2) x += __shfl_xor_sync(kAllLanes, x, step);
    return x;
  }

  template <class A> __device__ static A top(A x) {
#pragma unroll
    for (int step = kTeam / 2; step > 0; step /= 2) x = max(x, __shfl_xor_sync(kAllLanes, x, step));
    return x;
  }
};

// 1 - 2 / (e^2x + 1) in five instructions, a third of tanhf's. Its error is absolute, which suits a term of a sum.
template <class A> __device__ __forceinline__ A quick_tanh(A x) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<A, float>) {  // __expf and __fdividef would double the count, to handle subnormals
    float power, inverse;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * 2.88539008f));
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(power + 1));
    return 1 - 2 * inverse;
  }
#endif
  return 1 - 2 / (exp(2 * x) + 1);
}

// Reads a chunk that begins inside its row, so that the aligned case needs no test.
template <bool Aligned, class T> __device__ __forceinline__ uint4 fetch_inside(const T* p, int count) {
  return fetch<Aligned>(p, Aligned ? kChunk<T> : count);
}

template <bool Aligned, class T> __device__ __forceinline__ Values<T> load_inside(const T* p, int count) {
  return unpack<T>(fetch_inside<Aligned>(p, count));
}

template <class T> __device__ __forceinline__ void add_scaled(Values<T>& total, Acc<T> weight, uint4 chunk) {
  const Values<T> x = unpack<T>(chunk);
#pragma unroll
  for (int i = 0; i < kChunk<T>; ++i) total[i] += weight * x[i];
}

// Adds a chunk of the sums of a span's stretches, which lie `stride` apart.
template <bool Aligned, class T>
__device__ __forceinline__ void add_stretches(Values<T>& total, const Span& span, const Stretches<T>& stretches,
                                              int64_t stride, int place, int count) {
#pragma unroll 1
  for (int s = span.first; s < span.last; ++s) {
    const Values<T> sum = load<Aligned, kChunk<T>>(stretches.sums + s * stride + place, count);
#pragma unroll
    for (int i = 0; i < kChunk<T>; ++i) total[i] += sum[i];
  }
}

template <class T, bool Aligned> __global__ void score_kernel(const EdgeScore<T> a) {
  const Team team(a.graph.count);
  const int64_t edge = team.item;
  const T *source = a.source + a.graph.source(edge) * a.width, *target = a.target + a.graph.target(edge) * a.width;
  const int width = a.width;
  Acc<T> total = 0;
#pragma unroll 1
  for (int column = team.lane * kChunk<T>; column < width; column += kTeam * kChunk<T>) {
    const Values<T> s = load_inside<Aligned>(source + column, width - column);
    const Values<T> t = load_inside<Aligned>(target + column, width - column);
    const Values<T> vector = load_inside<Aligned>(a.vector + column, width - column);
#pragma unroll
    for (int i = 0; i < kChunk<T>; ++i) total += vector[i] * quick_tanh(s[i] + t[i]);
  }
  total = Team::sum(total);
  if (!team.active || team.lane > 0) return;
  if (a.divisors) a.write_gate(edge, total, exp(total < 0 ? total : -total));
  else a.out[edge] = narrow<T>(total);
}

// The first threads take the pieces of the targets, which are the long tasks, and the others the sources.
template <class T, bool Aligned>
__global__ void score_backward_kernel(const EdgeScoreBackward<T> a, int chunks, bool is_stretch) {
  const int64_t index = thread_index() / chunks;
  const int64_t target_tasks = is_stretch ? a.of_targets.count : a.pieces * a.graph.targets;
  const bool is_target = index < target_tasks;
  const int64_t task = is_target ? index : index - target_tasks;
  const int width = a.width, column = (thread_index() - index * chunks) * kChunk<T>, count = width - column;
  const Adjacency adjacency = is_target ? a.graph.by_target() : a.graph.by_source();
  const Stretches<T> stretches = is_target ? a.of_targets : a.of_sources;
  Span span;
  if (is_target && !is_stretch) {
    const int64_t piece = task / adjacency.rows, row = task - piece * adjacency.rows;
    span = span_of(stretches, row, a.cut(row, piece), a.cut(row, piece + 1));
  } else {
    span = span_of(stretches, adjacency.offsets, adjacency.rows, task, is_stretch);
  }
  if (span.row < 0) return;
  const Values<T> own = load_inside<Aligned>((is_target ? a.target : a.source) + span.row * a.width + column, count);
  const T* others = (is_target ? a.source : a.target) + column;

  Values<T> slopes{}, values{};
#pragma unroll(Aligned ? 2 : 1)
  for (int step = 0; step < span.size; ++step) {
    const int k = span[step];
    const Values<T> other = load_inside<Aligned>(others + int64_t{adjacency.others[k]} * width, count);
    const Acc<T> grad = a.grad_score(adjacency.edges[k]);
#pragma unroll
    for (int i = 0; i < kChunk<T>; ++i) {
      const Acc<T> value = quick_tanh(own[i] + other[i]);
      slopes[i] += grad * (1 - value * value);
      values[i] += grad * value;
    }
  }
  if (is_stretch) {
    store<Aligned>(stretches.sums + 2 * task * width + column, slopes, count);
    store<Aligned>(stretches.sums + (2 * task + 1) * width + column, values, count);
    return;
  }
  add_stretches<Aligned>(slopes, span, stretches, 2 * a.width, column, count);
  add_stretches<Aligned>(values, span, stretches, 2 * a.width, width + column, count);
  const Values<T> vector = load_inside<Aligned>(a.vector + column, count);
#pragma unroll
  for (int i = 0; i < kChunk<T>; ++i) slopes[i] *= vector[i];
  if (is_target) {
    store<Aligned>(a.partial_target + task * width + column, slopes, count);
    store<Aligned>(a.partial_vector + task * width + column, values, count);
  } else {
    store<Aligned>(a.grad_source + task * width + column, slopes, count);
  }
}

// Takes Heads heads at once, which share the index arithmetic and keep their loads in flight together.
template <class T, bool Aligned, int Heads> __global__ void dot_kernel(const EdgeDot<T> a) {
  const Team team(a.graph.count);
  const int heads = a.heads, width = a.width, step = a.source_heads == 1 ? 0 : width;
  const T* source = a.source + a.graph.source(team.item) * a.source_heads * width;
  const T* target = a.target + a.graph.target(team.item) * heads * width;
#pragma unroll 1
  for (int first = 0; first < heads; first += Heads, source += Heads * step, target += Heads * width) {
    Acc<T> totals[Heads] = {};
#pragma unroll 1
    for (int column = team.lane * kChunk<T>; column < width; column += kTeam * kChunk<T>) {
      const int count = width - column;
      uint4 sources[Heads], targets[Heads];
#pragma unroll
      for (int h = 0; h < Heads; ++h) {
        sources[h] = h > 0 && step == 0 ? sources[0] : fetch_inside<Aligned>(source + h * step + column, count);
        targets[h] = fetch_inside<Aligned>(target + h * width + column, count);
      }
#pragma unroll
      for (int h = 0; h < Heads; ++h) {
        const Values<T> s = unpack<T>(sources[h]), t = unpack<T>(targets[h]);
#pragma unroll
        for (int i = 0; i < kChunk<T>; ++i) totals[h] += s[i] * t[i];
      }
    }
    Acc<T> mine = 0;  // lane h writes head h
#pragma unroll
    for (int h = 0; h < Heads; ++h)
      if (const Acc<T> total = Team::sum(totals[h]); team.lane == h) mine = total;
    if (team.active && team.lane < Heads) a.out[team.item * heads + first + team.lane] = narrow<T>(mine);
  }
}

// A team's share of one head's softmax. In the first launch, each stretch leaves two numbers that sum it up. In the
// second, rows and stretches each gather those of the whole row, and write their own part of it.
template <class T> struct Softmax {
  Team team;
  const int32_t* edges;
  Acc<T>* pairs;  // this head's, in the first stretch
  int64_t heads, head, task;
  Span written, read;

  __device__ Softmax(const Edges& graph, const Stretches<T>& stretches, int64_t heads, bool first_launch)
      : team((stretches.count + (first_launch ? 0 : graph.targets)) * heads), edges(graph.by_target().edges),
        heads(heads), head(team.item % heads), task(team.item / heads) {
    const int32_t* offsets = graph.by_target().offsets;
    const bool is_stretch = task < stretches.count;
    const int64_t number = !team.active ? INT64_MAX : is_stretch ? task : task - stretches.count;
    read = written = span_of(stretches, offsets, graph.targets, number, is_stretch);
    if (is_stretch && !first_launch && written.row >= 0)
      read = span_of(stretches, offsets, graph.targets, written.row, false);
    pairs = stretches.count ? stretches.sums + 2 * head : nullptr;
  }

  // Calls body(i) for this lane's places in [edges, heads].
  template <class Body> __device__ __forceinline__ void for_each_place(const Span& span, Body body) const {
#pragma unroll 1
    for (int k = team.lane; k < span.size; k += kTeam) body(edges[span[k]] * heads + head);
  }

  template <class Body> __device__ __forceinline__ void for_each_pair(Body body) const {
#pragma unroll 1
    for (int s = read.first + team.lane; s < read.last; s += kTeam)
      body(pairs[2 * s * heads], pairs[2 * s * heads + 1]);
  }

  __device__ void leave_pair(Acc<T> first, Acc<T> second) const {
    if (written.row >= 0 && team.lane == 0) pairs[2 * task * heads] = first, pairs[2 * task * heads + 1] = second;
  }
};

template <class T> __global__ void softmax_kernel(const EdgeSoftmax<T> a, bool first_launch) {
  const Softmax<T> me(a.graph, a.stretches, a.heads, first_launch);
  Acc<T> top = sizeof(Acc<T>) == 8 ? -DBL_MAX : -FLT_MAX, total = 0;  // finite, so a stretch of -inf adds up to zero
  me.for_each_place(me.read, [&](int64_t i) { top = max(top, widen(a.scores[i])); });
  me.for_each_pair([&](Acc<T> its_top, Acc<T>) { top = max(top, its_top); });
  top = Team::top(top);
  me.for_each_place(me.read, [&](int64_t i) { total += exp(widen(a.scores[i]) - top); });
  me.for_each_pair([&](Acc<T> its_top, Acc<T> its_total) { total += exp(its_top - top) * its_total; });
  total = Team::sum(total);
  if (first_launch) return me.leave_pair(top, total);
  const Acc<T> scale = 1 / total;
  me.for_each_place(me.written, [&](int64_t i) { a.out[i] = narrow<T>(exp(widen(a.scores[i]) - top) * scale); });
}

template <class T> __global__ void softmax_backward_kernel(const EdgeSoftmaxBackward<T> a, bool first_launch) {
  const Softmax<T> me(a.graph, a.stretches, a.heads, first_launch);
  Acc<T> weighted = 0, total = 0;
  me.for_each_place(me.read,
                    [&](int64_t i) { weighted += widen(a.out[i]) * widen(a.grad[i]), total += widen(a.out[i]); });
  me.for_each_pair([&](Acc<T> its_weighted, Acc<T> its_total) { weighted += its_weighted, total += its_total; });
  weighted = Team::sum(weighted), total = Team::sum(total);
  if (first_launch) return me.leave_pair(weighted, total);
  const Acc<T> mean = weighted / total;
  me.for_each_place(me.written,
                    [&](int64_t i) { a.grad_scores[i] = narrow<T>(widen(a.out[i]) * (widen(a.grad[i]) - mean)); });
}

// Writes the chunk at `place` of a row's sum, or of a stretch's.
template <bool Aligned, class T>
__device__ __forceinline__ void store_sum(const EdgeSum<T>& a, const Span& span, int64_t task, bool is_stretch,
                                          Values<T> total, int place, int count) {
  const int64_t stride = a.out_heads * a.width;
  add_stretches<Aligned>(total, span, a.stretches, stride, place, count);
  if (is_stretch) store<Aligned>(a.stretches.sums + task * stride + place, total, count);
  else store<Aligned>(a.out + task * stride + place, total, count);
}

// `lanes` threads share a row of out_heads * chunks chunks. A thread's are `lanes` apart, so that accesses coalesce.
template <class T, bool Aligned>
__global__ void sum_kernel(const EdgeSum<T> a, int chunks, int lanes, bool is_stretch) {
  const Adjacency adjacency = a.adjacency();
  const int64_t task = thread_index() / lanes;
  const Span span = span_of(a.stretches, adjacency.offsets, adjacency.rows, task, is_stretch);
  if (span.row < 0) return;
  const int lane = thread_index() - task * lanes, width = a.width, folds = a.heads_per_output();
  const int stride = a.x_heads * width, all_heads = a.heads, size = a.out_heads * chunks;
  unsigned heads[kSlots], places[kSlots], counts[kSlots];
#pragma unroll
  for (int s = 0; s < kSlots; ++s) {
    const unsigned chunk = lane + s * lanes < size ? lane + s * lanes : lane;  // a slot past the end is not stored
    heads[s] = chunk / chunks;
    const int column = (chunk - heads[s] * chunks) * kChunk<T>;
    places[s] = heads[s] * width + column;
    counts[s] = width - column;
  }

  Values<T> totals[kSlots] = {};
#pragma unroll 1
  for (int step = 0, fold = 0; step < span.size && fold < folds;) {  // one loop, which takes fewer registers than two
    const int k = span[step];
    const T* x = a.x + int64_t{adjacency.others[k]} * stride + fold * width;
    const int64_t first_weight = int64_t{adjacency.edges[k]} * all_heads + fold;
    uint4 loaded[kSlots];
#pragma unroll
    for (int s = 0; s < kSlots; ++s) loaded[s] = fetch_inside<Aligned>(x + places[s], counts[s]);
#pragma unroll
    for (int s = 0; s < kSlots; ++s) add_scaled<T>(totals[s], a.weight(first_weight + heads[s]), loaded[s]);
    if (++fold == folds) fold = 0, ++step;
  }
#pragma unroll
  for (int s = 0; s < kSlots; ++s)
    if (lane + s * lanes < size) store_sum<Aligned>(a, span, task, is_stretch, totals[s], places[s], counts[s]);
}

// When the heads share x, a thread's slots are one chunk in four heads, and it reads several edges at once.
template <class T, bool Aligned>
__global__ void shared_sum_kernel(const EdgeSum<T> a, int chunks, int lanes, bool is_stretch) {
  constexpr int kEdges = Aligned && sizeof(T) < 8 ? 16 / kChunk<T> : 1;  // the rare cases are kept quick to compile
  const Adjacency adjacency = a.adjacency();
  const int64_t task = thread_index() / lanes;
  const Span span = span_of(a.stretches, adjacency.offsets, adjacency.rows, task, is_stretch);
  if (span.row < 0) return;
  const int lane = thread_index() - task * lanes, width = a.width, column = lane % chunks * kChunk<T>;
  const int first_head = lane / chunks * kSlots, heads = a.heads - first_head;

  Values<T> totals[kSlots] = {};
#pragma unroll 1
  for (int k = 0, left = span.size; left > 0; k += kEdges, left -= kEdges) {
    uint4 loaded[kEdges];
    Acc<T> weights[kEdges][kSlots];
#pragma unroll
    for (int j = 0; j < kEdges; ++j) {
      const int at = span[k + min(j, left - 1)];
      loaded[j] = fetch<Aligned>(a.x + int64_t{adjacency.others[at]} * width + column, j < left ? width - column : 0);
      const T* weight = a.weights + adjacency.edges[at] * a.heads + first_head;
#pragma unroll
      for (int s = 0; s < kSlots; ++s) weights[j][s] = j < left && s < heads ? widen(weight[s]) : 0;
    }
#pragma unroll
    for (int j = 0; j < kEdges; ++j)
#pragma unroll
      for (int s = 0; s < kSlots; ++s) add_scaled<T>(totals[s], weights[j][s], loaded[j]);
  }
#pragma unroll
  for (int s = 0; s < kSlots; ++s)
    if (s < heads)
      store_sum<Aligned>(a, span, task, is_stretch, totals[s], (first_head + s) * width + column, width - column);
}

template <class T> void edge_score(const EdgeScore<T>& a, cudaStream_t stream) {
  with_alignment<T>({a.width}, {a.source, a.target, a.vector}, [&](auto aligned) {
    launch_threads(score_kernel<T, aligned.value>, a.graph.count * kTeam, stream, a);
  });
}

template <class T> void edge_score_backward(const EdgeScoreBackward<T>& a, cudaStream_t stream) {
  const int chunks = ceil_div(a.width, kChunk<T>);
  const int64_t tasks = a.pieces * a.graph.targets + a.graph.sources;
  with_alignment<T>({a.width}, {a.source, a.target, a.vector, a.grad_source, a.partial_target, a.partial_vector,
                                a.of_sources.sums, a.of_targets.sums}, [&](auto aligned) {
    const auto kernel = score_backward_kernel<T, aligned.value>;
    launch_threads(kernel, (a.of_targets.count + a.of_sources.count) * chunks, stream, a, chunks, true);
    launch_threads(kernel, tasks * chunks, stream, a, chunks, false);
  });
}

template <class T> void edge_dot(const EdgeDot<T>& a, cudaStream_t stream) {
  with_alignment<T>({a.width}, {a.source, a.target}, [&](auto aligned) {
    constexpr int kHeads = aligned.value ? 4 : 1;
    launch_threads(a.heads % kHeads ? dot_kernel<T, aligned.value, 1> : dot_kernel<T, aligned.value, kHeads>,
                   a.graph.count * kTeam, stream, a);
  });
}

template <class T> void edge_softmax(const EdgeSoftmax<T>& a, cudaStream_t stream) {
  launch_threads(softmax_kernel<T>, a.stretches.count * a.heads * kTeam, stream, a, true);
  launch_threads(softmax_kernel<T>, (a.stretches.count + a.graph.targets) * a.heads * kTeam, stream, a, false);
}

template <class T> void edge_softmax_backward(const EdgeSoftmaxBackward<T>& a, cudaStream_t stream) {
  launch_threads(softmax_backward_kernel<T>, a.stretches.count * a.heads * kTeam, stream, a, true);
  launch_threads(softmax_backward_kernel<T>, (a.stretches.count + a.graph.targets) * a.heads * kTeam, stream, a, false);
}

template <class T> void edge_sum(const EdgeSum<T>& a, cudaStream_t stream) {
  const bool shared = a.x_heads == 1 && a.out_heads > 1;
  const int chunks = ceil_div(a.width, kChunk<T>);
  const int lanes = shared ? chunks * ceil_div(a.heads, kSlots) : ceil_div(chunks * a.out_heads, kSlots);
  with_alignment<T>({a.width}, {a.x, a.out, a.stretches.sums}, [&](auto aligned) {
    const auto kernel = shared ? shared_sum_kernel<T, aligned.value> : sum_kernel<T, aligned.value>;
    launch_threads(kernel, a.stretches.count * lanes, stream, a, chunks, lanes, true);
    launch_threads(kernel, a.adjacency().rows * lanes, stream, a, chunks, lanes, false);
  });
}

}  // namespace

DOCGRAPH_CUDA_KERNEL(EdgeScore, edge_score)
DOCGRAPH_CUDA_KERNEL(EdgeScoreBackward, edge_score_backward)
DOCGRAPH_CUDA_KERNEL(EdgeDot, edge_dot)
DOCGRAPH_CUDA_KERNEL(EdgeSoftmax, edge_softmax)
DOCGRAPH_CUDA_KERNEL(EdgeSoftmaxBackward, edge_softmax_backward)
DOCGRAPH_CUDA_KERNEL(EdgeSum, edge_sum)

}  // namespace docgraph
