// The gated update on a GPU. A thread owns one 16-byte chunk of one row, and neighbouring threads own neighbouring
// chunks. It issues all its loads before it uses any.
#include "cuda_utils.cuh"
#include "gate.h"

namespace docgraph {
namespace {

constexpr int kThreads = 256;

struct Place { int64_t row, column; };

template <class T> __device__ Place place_of_thread(int64_t width) {
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x, chunks = ceil_div(width, kChunk<T>);
  return {thread / chunks, thread % chunks * kChunk<T>};
}

template <class T> int64_t blocks_for(int64_t rows, int64_t width) {
  return ceil_div(rows * ceil_div(width, kChunk<T>), kThreads);
}

template <class T, bool Aligned> __global__ void __launch_bounds__(kThreads) forward_kernel(GateForward<T> a) {
  const auto [row, column] = place_of_thread<T>(a.width);
  const int64_t count = a.width - column;
  if (row >= a.rows || count <= 0) return;
  const Values<T> logits = load<Aligned>(a.logits.at(row, column), count);
  const Values<T> update = load<Aligned>(a.update.at(row, column), count);
  const Values<T> state = load<Aligned>(a.state.at(row, column), count);
  Values<T> out;
#pragma unroll
  for (int i = 0; i < kChunk<T>; ++i) {
    const Acc<T> g = sigmoid(logits[i]);
    out[i] = g * tanh(update[i]) + (1 - g) * state[i];
  }
  store<Aligned>(a.out + row * a.width + column, out, count);
}

template <class T, bool Aligned> __global__ void __launch_bounds__(kThreads) backward_kernel(GateBackward<T> a) {
  const auto [row, column] = place_of_thread<T>(a.width);
  const int64_t count = a.width - column;
  if (row >= a.rows || count <= 0) return;
  const Values<T> grad = load<Aligned>(a.grad.at(row, column), count);
  const Values<T> logits = load<Aligned>(a.logits.at(row, column), count);
  const Values<T> update = load<Aligned>(a.update.at(row, column), count);
  const Values<T> state = load<Aligned>(a.state.at(row, column), count);
  Values<T> grad_logits, grad_update, grad_state;
#pragma unroll
  for (int i = 0; i < kChunk<T>; ++i) {
    const Acc<T> g = sigmoid(logits[i]), t = tanh(update[i]);
    grad_logits[i] = grad[i] * g * (1 - g) * (t - state[i]);
    grad_update[i] = grad[i] * g * (1 - t * t);
    grad_state[i] = grad[i] * (1 - g);
  }
  const int64_t at = row * a.width + column;
  store<Aligned>(a.grad_logits + at, grad_logits, count);
  store<Aligned>(a.grad_update + at, grad_update, count);
  store<Aligned>(a.grad_state + at, grad_state, count);
}

template <class T> void gate_forward(const GateForward<T>& a, cudaStream_t stream) {
  with_alignment<T>({a.width, a.logits.stride, a.update.stride, a.state.stride},
                    {a.logits.data, a.update.data, a.state.data, a.out}, [&](auto aligned) {
    launch(forward_kernel<T, aligned.value>, blocks_for<T>(a.rows, a.width), kThreads, stream, a);
  });
}

template <class T> void gate_backward(const GateBackward<T>& a, cudaStream_t stream) {
  with_alignment<T>({a.width, a.grad.stride, a.logits.stride, a.update.stride, a.state.stride},
                    {a.grad.data, a.logits.data, a.update.data, a.state.data,
                     a.grad_logits, a.grad_update, a.grad_state}, [&](auto aligned) {
    launch(backward_kernel<T, aligned.value>, blocks_for<T>(a.rows, a.width), kThreads, stream, a);
  });
}

}  // namespace

DOCGRAPH_CUDA_KERNEL(GateForward, gate_forward)
DOCGRAPH_CUDA_KERNEL(GateBackward, gate_backward)

}  // namespace docgraph
