// A thread owns one head of one sequence. It copies that head into matrices padded to whole tiles, and takes the
// queries a block at a time.
#include "attention.h"

#include <limits>
#include <vector>

#include "mask.h"

namespace docgraph {
namespace {

constexpr int kTileRows = kVectorBytes == 64 ? 8 : 6;  // by two vectors
constexpr int64_t kBlock = 48;

template <class T> struct Matrix {
  int64_t rows, columns, stride;
  std::vector<Vec<T>> memory;  // with room for whole tiles of the matrix and of its transpose

  Matrix(int64_t rows, int64_t columns)
      : rows(rows), columns(columns), stride((ceil_div(columns + kTileRows, 2 * kLanes<T>) * 2 + 1) * kLanes<T>),
        memory((rows + kTileRows) * stride / kLanes<T>) {}
  Acc<T>* operator[](int64_t row) { return reinterpret_cast<Acc<T>*>(memory.data()) + row * stride; }
};

// out[:rows] = left[:rows, :depth] @ right[:depth]; or, with AddTransposed, out[:rows] += left[:depth, :rows].T @ ...
template <bool AddTransposed = false, class T>
void multiply(Matrix<T>& left, Matrix<T>& right, Matrix<T>& out, int64_t rows, int64_t depth) {
  const int64_t down = AddTransposed ? 1 : left.stride, along = AddTransposed ? left.stride : 1;
  for (int64_t column = 0; column < right.columns; column += 2 * kLanes<T>) {
    for (int64_t row = 0; row < rows; row += kTileRows) {
      Vec<T> tile[kTileRows][2] = {};
      const Acc<T> *a = left[0] + row * down, *b = right[0] + column;
      for (int64_t k = 0; k < depth; ++k, a += along, b += right.stride) {
        const Vec<T> low = load(b), high = load(b + kLanes<T>);
#pragma GCC unroll 8
        for (int r = 0; r < kTileRows; ++r) tile[r][0] += a[r * down] * low, tile[r][1] += a[r * down] * high;
      }
      Acc<T>* const corner = out[row] + column;
      const int64_t stride = out.stride;
#pragma GCC unroll 16
      for (int i = 0; i < 2 * kTileRows; ++i) {
        Acc<T>* sum = corner + i / 2 * stride + i % 2 * kLanes<T>;
        store(sum, AddTransposed ? load(sum) + tile[i / 2][i % 2] : tile[i / 2][i % 2]);
      }
    }
  }
}

template <class T> struct Head {
  const AttentionInputs<T> in;
  const int64_t start, length, number;
  const Acc<T> scale = 1 / std::sqrt(Acc<T>(in.width));
  const Mask<T> mask{in.seed ? *in.seed : 0, in.chance};

  int64_t place(int64_t row) const { return (start + row) * in.heads + number; }
  Vec<T> kept(int64_t row, int64_t column) const {
    return in.seed ? mask.at(place(row) * in.spans[1] + column) : Vec<T>{} + 1;
  }

  // A head's rows lie far apart, so each access asks for a later row.
  template <class Pointer> Pointer at(Pointer array, int64_t row) const {
    const T* later = array + place(std::min(row + 8, length - 1)) * in.width;
    for (int64_t i = 0; i < in.width; i += 64 / sizeof(T)) __builtin_prefetch(later + i);
    return array + place(row) * in.width;
  }

  Matrix<T> read(const T* source, Acc<T> factor = 1) const {
    Matrix<T> matrix(length, in.width);
    for (int64_t row = 0; row < length; ++row) copy(at(source, row), matrix[row], factor);
    return matrix;
  }

  Matrix<T> read_transposed(const T* source) const {
    Matrix<T> matrix(in.width, length);
    for (int64_t row = 0; row < length; ++row) {
      const T* values = at(source, row);
      for (int64_t i = 0; i < in.width; ++i) matrix[i][row] = widen(values[i]);
    }
    return matrix;
  }

  void write(T* target, int64_t row, const Acc<T>* values, Acc<T> factor = 1) const {
    copy(values, at(target, row), factor);
  }

  template <class From, class To> void copy(const From* from, To* to, Acc<T> factor) const {
    for_each_vector<T>(in.width, [=](int64_t i, auto n) { store(to + i, factor * load(from + i, n), n); });
  }

  // Turns a row of scores into its softmax, but for a factor, which is returned.
  Acc<T> exponentiate(Acc<T>* scores) const {
    const int64_t end = length;
    store(scores + end, Vec<T>{} - std::numeric_limits<Acc<T>>::infinity());
    Vec<T> largest = load(scores), total{};
    for (int64_t i = kLanes<T>; i < end; i += kLanes<T>) {
      const Vec<T> next = load(scores + i);
      largest = next > largest ? next : largest;
    }
    Acc<T> top = largest[0];
    for (int i = 1; i < kLanes<T>; ++i) top = std::max(top, largest[i]);
    for (int64_t i = 0; i < end; i += kLanes<T>) {
      const Vec<T> shifted = load(scores + i) - top;
      const Vec<T> power = shifted < -60 ? Vec<T>{} : exp(shifted);  // smaller ones would make slow, subnormal products
      store(scores + i, power);
      total += power;
    }
    return 1 / sum(total);
  }
};

template <class T, class Body> void for_each_head(const AttentionInputs<T>& in, Body body) {
  const int64_t heads = in.sequences * in.heads;
  parallel_for(heads, heads * in.spans[1] * in.spans[1] * in.width / 4, [&](int64_t i) {
    const int32_t* span = in.spans + 2 * (i % in.sequences);  // so that each thread gets every length
    body(Head<T>{in, span[0], span[1], i / in.sequences});
  });
}

template <class T> void attention_forward(const AttentionForward<T>& a) {
  for_each_head(a.inputs, [&](const Head<T> head) {
    const int64_t length = head.length, width = a.inputs.width;
    Matrix<T> query = head.read(a.inputs.query, head.scale), keys = head.read_transposed(a.inputs.key);
    Matrix<T> value = head.read(a.inputs.value), block(kBlock, width), weights(kBlock, length), out(kBlock, width);
    for (int64_t first = 0; first < length; first += kBlock) {
      const int64_t rows = std::min(kBlock, length - first);
      std::copy(query[first], query[first + rows], block[0]);
      multiply(block, keys, weights, rows, width);
      Acc<T> factors[kBlock];
      for (int64_t r = 0; r < rows; ++r) {
        Acc<T>* row = weights[r];
        factors[r] = head.exponentiate(row);
        if (!a.inputs.seed) continue;
        for (int64_t i = 0; i < length; i += kLanes<T>) store(row + i, load(row + i) * head.kept(first + r, i));
      }
      multiply(weights, value, out, rows, length);
      for (int64_t r = 0; r < rows; ++r) head.write(a.out, first + r, out[r], factors[r]);
    }
  });
}

template <class T> void attention_backward(const AttentionBackward<T>& a) {
  for_each_head(a.inputs, [&](const Head<T> head) {
    const int64_t length = head.length, width = a.inputs.width;
    Matrix<T> query = head.read(a.inputs.query, head.scale), key = head.read(a.inputs.key), grad = head.read(a.grad);
    Matrix<T> keys = head.read_transposed(a.inputs.key), values = head.read_transposed(a.inputs.value);
    Matrix<T> grad_key(length, width), grad_value(length, width), grad_query(kBlock, width);
    Matrix<T> block(kBlock, width), grad_block(kBlock, width), weights(kBlock, length), grad_scores(kBlock, length);
    for (int64_t first = 0; first < length; first += kBlock) {
      const int64_t rows = std::min(kBlock, length - first);
      std::copy(query[first], query[first + rows], block[0]);
      std::copy(grad[first], grad[first + rows], grad_block[0]);
      multiply(block, keys, weights, rows, width);
      multiply(grad_block, values, grad_scores, rows, width);  // so far, the gradient of the weights after dropout
      for (int64_t r = 0; r < rows; ++r) {
        Acc<T> *row = weights[r], *grads = grad_scores[r];
        const Acc<T> factor = head.exponentiate(row);
        Vec<T> total{};
        for (int64_t i = 0; i < length; i += kLanes<T>)
          total += load(row + i) * head.kept(first + r, i) * load(grads + i);
        const Acc<T> mean = factor * sum(total);
        for (int64_t i = 0; i < length; i += kLanes<T>) {
          const Vec<T> weight = load(row + i) * factor, dropped = weight * head.kept(first + r, i);
          store(grads + i, dropped * load(grads + i) - weight * mean);
          store(row + i, dropped);
        }
      }
      multiply<true>(weights, grad_block, grad_value, length, rows);
      multiply<true>(grad_scores, block, grad_key, length, rows);
      multiply(grad_scores, key, grad_query, rows, length);
      for (int64_t r = 0; r < rows; ++r) head.write(a.grad_query, first + r, grad_query[r], head.scale);
    }
    for (int64_t row = 0; row < length; ++row) {
      head.write(a.grad_key, row, grad_key[row]);
      head.write(a.grad_value, row, grad_value[row]);
    }
  });
}

}  // namespace

DOCGRAPH_CPU_KERNEL(AttentionForward, attention_forward)
DOCGRAPH_CPU_KERNEL(AttentionBackward, attention_backward)

}  // namespace docgraph
