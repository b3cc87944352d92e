// The gated update on the CPU. Threads share out the rows, and each row is one pass of vectors.
#include "gate.h"

#include "simd.h"

namespace docgraph {
namespace {

template <class T> void gate_forward(const GateForward<T>& a) {
  request_huge_pages(a.out, a.rows * a.width);
  parallel_for(a.rows, 4 * a.rows * a.width, [&](int64_t row) {
    const T *logits = a.logits.at(row, 0), *update = a.update.at(row, 0), *state = a.state.at(row, 0);
    T* out = a.out + row * a.width;
    for_each_vector<T>(a.width, [=](int64_t i, auto n) {
      const Vec<T> g = sigmoid(load(logits + i, n));
      store(out + i, g * tanh(load(update + i, n)) + (1 - g) * load(state + i, n), n);
    });
  });
}

template <class T> void gate_backward(const GateBackward<T>& a) {
  for (T* output : {a.grad_logits, a.grad_update, a.grad_state}) request_huge_pages(output, a.rows * a.width);
  parallel_for(a.rows, 7 * a.rows * a.width, [&](int64_t row) {
    for_each_vector<T>(a.width, [a, row](int64_t i, auto n) {
      const Vec<T> grad = load(a.grad.at(row, i), n), state = load(a.state.at(row, i), n);
      const Vec<T> g = sigmoid(load(a.logits.at(row, i), n)), t = tanh(load(a.update.at(row, i), n));
      const int64_t at = row * a.width + i;
      store(a.grad_logits + at, grad * g * (1 - g) * (t - state), n);
      store(a.grad_update + at, grad * g * (1 - t * t), n);
      store(a.grad_state + at, grad * (1 - g), n);
    });
  });
}

}  // namespace

DOCGRAPH_CPU_KERNEL(GateForward, gate_forward)
DOCGRAPH_CPU_KERNEL(GateBackward, gate_backward)

}  // namespace docgraph
