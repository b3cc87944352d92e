// Vectors and threads for the CPU kernels. setup.py compiles each kernel once per instruction set, so a vector here is
// exactly one register, and everything has internal linkage.
#pragma once

#include <algorithm>
#include <cmath>

#ifdef __AVX2__
#include <immintrin.h>
#endif
#ifdef __linux__
#include <sys/mman.h>
#endif

#include "common.h"

#define DOCGRAPH_CPU_KERNEL(Kernel, function) DOCGRAPH_DEFINE_RUN(kTarget, Kernel, function(a))

namespace docgraph {
namespace {

#if defined(__AVX512F__)
constexpr Target kTarget = Target::avx512;
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr Target kTarget = Target::avx2;
constexpr int kVectorBytes = 32;
#else
constexpr Target kTarget = Target::baseline;
constexpr int kVectorBytes = 16;
#endif

using Floats = float __attribute__((vector_size(kVectorBytes)));
using Doubles = double __attribute__((vector_size(kVectorBytes)));
using Words = uint32_t __attribute__((vector_size(kVectorBytes)));
using HalfWords = uint16_t __attribute__((vector_size(kVectorBytes / 2)));

constexpr int64_t kCacheLine = 64;
constexpr int64_t kAhead = 16;  // how many rows ahead to prefetch

// Whether a matrix is too large for the core's own cache, so that prefetching its rows pays.
template <class T> bool is_far(int64_t rows, int64_t width) { return rows * width * sizeof(T) > 512 << 10; }

// A register of Acc<T>.
template <class T> using Vec = std::conditional_t<std::is_same_v<T, double>, Doubles, Floats>;
template <class T> constexpr int kLanes = kVectorBytes / sizeof(Acc<T>);

// Copies the first bytes of a register from or to memory. A memcpy of unknown size is a call, and stalls the next load.
template <class V> DOCGRAPH_INLINE V load_bytes(const void* p, int64_t bytes) {
  if (!__builtin_constant_p(bytes)) {
#if defined(__AVX512F__)
    const uint32_t mask = (uint64_t{1} << bytes / 2) - 1;
    if constexpr (sizeof(V) == 64) return bit_cast<V>(_mm512_maskz_loadu_epi16(mask, p));
    else return bit_cast<V>(_mm256_maskz_loadu_epi16(mask, p));
#elif defined(__AVX2__)
    const __m256i mask = bit_cast<__m256i>(Words{0, 4, 8, 12, 16, 20, 24, 28} < uint32_t(bytes));
    if constexpr (sizeof(V) == 32) return bit_cast<V>(_mm256_maskload_ps(static_cast<const float*>(p), mask));
#endif
  }
  V v{};
  if (bytes == sizeof v) memcpy(&v, p, sizeof v);
  else memcpy(&v, p, bytes);
  return v;
}

template <class V> DOCGRAPH_INLINE void store_bytes(void* p, V v, int64_t bytes) {
#if defined(__AVX512F__)
  if (!__builtin_constant_p(bytes)) {
    const uint32_t mask = (uint64_t{1} << bytes / 2) - 1;
    if constexpr (sizeof(V) == 64) return _mm512_mask_storeu_epi16(p, mask, bit_cast<__m512i>(v));
    else return _mm256_mask_storeu_epi16(p, mask, bit_cast<__m256i>(v));
  }
#endif
  if (bytes == sizeof v) memcpy(p, &v, sizeof v);
  else memcpy(p, &v, bytes);  // AVX2's masked store is slower than this on AMD's processors
}

// Reads n elements; the other lanes are zero.
template <class T> DOCGRAPH_INLINE Vec<T> load(const T* p, int64_t n = kLanes<T>) {
  if constexpr (sizeof(T) > 2) return load_bytes<Vec<T>>(p, n * sizeof(T));
  else return from_bits<T, Floats>(__builtin_convertvector(load_bytes<HalfWords>(p, n * sizeof(T)), Words));
}

template <class T> DOCGRAPH_INLINE void store(T* p, Vec<T> v, int64_t n = kLanes<T>) {
  if constexpr (sizeof(T) > 2) store_bytes(p, v, n * sizeof(T));
  else store_bytes(p, __builtin_convertvector(to_bits<T, Words>(v), HalfWords), n * sizeof(T));
}

// A register of lane numbers, for `permute`.
template <class T> using Places = decltype(Vec<T>{} < Vec<T>{});

template <class T, class Place> DOCGRAPH_INLINE Places<T> places(Place place) {
  Places<T> result{};
  for (int i = 0; i < kLanes<T>; ++i) result[i] = place(i);
  return result;
}

// Lane i of the result is lane from[i] of v, modulo the number of lanes.
template <class V, class P> DOCGRAPH_INLINE V permute(V v, P from) {
#ifdef __clang__
  constexpr int lanes = sizeof v / sizeof v[0];
  V result{};
  for (int i = 0; i < lanes; ++i) result[i] = v[from[i] & (lanes - 1)];
  return result;
#else
  return __builtin_shuffle(v, from);
#endif
}

// Writes a whole, aligned vector past the cache, which saves reading the line first. Follow with finish_streaming().
template <class T> DOCGRAPH_INLINE void store_streaming(T* p, Vec<T> v) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) > 2) return _mm512_stream_si512(reinterpret_cast<__m512i*>(p), bit_cast<__m512i>(v));
#elif defined(__AVX2__)
  if constexpr (sizeof(T) > 2) return _mm256_stream_si256(reinterpret_cast<__m256i*>(p), bit_cast<__m256i>(v));
#endif
  store(p, v);
}

DOCGRAPH_INLINE void finish_streaming() {
#ifdef __AVX2__
  _mm_sfence();
#endif
}

// malloc maps a block this large afresh each time, and faulting it in 4 KB at a time takes far longer than filling it.
template <class T> void request_huge_pages(T* output, int64_t count) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kPage = 2 << 20;
  const uintptr_t begin = reinterpret_cast<uintptr_t>(output), end = begin + count * sizeof(T);
  const uintptr_t first_page = (begin + kPage - 1) & -kPage;
  if (end - begin >= 32 << 20) madvise(reinterpret_cast<void*>(first_page), (end & -kPage) - first_page, MADV_HUGEPAGE);
#endif
}

// Calls body(first element, number of elements) along a row. The number is a constant for all but the tail.
template <class T, class Body> DOCGRAPH_INLINE void for_each_vector(int64_t width, Body body) {
  int64_t i = 0;
  for (; i + kLanes<T> <= width; i += kLanes<T>) body(i, std::integral_constant<int64_t, kLanes<T>>{});
  if (i < width) body(i, width - i);
}

// A stretch of a row whose sums fit in registers: `size` vectors from `column` on, the last of `tail` elements.
template <class T, int Vectors, class Tail = std::integral_constant<int64_t, kLanes<T>>> struct Tile {
  static constexpr int size = Vectors;
  int64_t column;
  Tail tail;

  template <class S> DOCGRAPH_INLINE Vec<T> load(const S* row, int k) const {
    const S* start = row + column + k * kLanes<T>;
    return k + 1 < size ? docgraph::load(start) : docgraph::load(start, tail);
  }

  // Calls visit(k, the k-th vector of the row).
  template <class S, class Visit> DOCGRAPH_INLINE void read(const S* row, Visit visit) const {
#pragma GCC unroll 16
    for (int k = 0; k < size; ++k) visit(k, load(row, k));
  }

  template <class S> DOCGRAPH_INLINE void write(S* row, const Vec<T> (&sums)[size], bool streaming = false) const {
#pragma GCC unroll 16
    for (int k = 0; k < size; ++k) {
      if (streaming) store_streaming(row + column + k * kLanes<T>, sums[k]);
      else if (k + 1 < size) store(row + column + k * kLanes<T>, sums[k]);
      else store(row + column + k * kLanes<T>, sums[k], tail);
    }
  }

  template <class S> DOCGRAPH_INLINE void prefetch(const S* row) const {
#pragma GCC unroll 16
    for (int i = 0; i < size * kLanes<T>; i += kCacheLine / sizeof(S)) __builtin_prefetch(row + column + i);
  }
};

// Calls body(tile) along a row: with `Most` vectors at a time, then four, and then all that is left.
template <class T, int Most, class Body> DOCGRAPH_INLINE void for_each_tile(int64_t width, Body body) {
  constexpr int64_t n = kLanes<T>;
  int64_t i = 0;
  if constexpr (Most > 4)
    for (; i + Most * n <= width; i += Most * n) body(Tile<T, Most>{i});
  for (; i + 4 * n <= width; i += 4 * n) body(Tile<T, 4>{i});
  const int64_t left = width - i;
  if (left > 3 * n) body(Tile<T, 4, int64_t>{i, left - 3 * n});
  else if (left > 2 * n) body(Tile<T, 3, int64_t>{i, left - 2 * n});
  else if (left > n) body(Tile<T, 2, int64_t>{i, left - n});
  else if (left > 0) body(Tile<T, 1, int64_t>{i, left});
}

// Adds the lanes pairwise, by halving the vector.
template <class V> DOCGRAPH_INLINE auto sum(V v) {
  using Scalar = std::decay_t<decltype(v[0])>;
  if constexpr (sizeof v == 2 * sizeof(Scalar)) {
    return v[0] + v[1];
  } else {
    typedef Scalar Halved __attribute__((vector_size(sizeof v / 2)));
    Halved halves[2];
    memcpy(halves, &v, sizeof v);
    return sum(halves[0] + halves[1]);
  }
}

// e^x = scale * (1 + rest), where scale is a power of two and |rest| < 0.42. NaN stays NaN.
struct Exponential { Floats scale, rest; };

DOCGRAPH_INLINE Exponential exponential(Floats x) {
  x = x < -88.0f ? Floats{} - 88.0f : x;  // where scale becomes 0
  x = x > 88.0f ? Floats{} + 88.0f : x;
  const Floats shifted = x * 1.44269504f + 0x1.8p23f;  // leaves round(x / ln 2) in the low bits
  const Floats n = shifted - 0x1.8p23f;
  const Floats r = x - n * 0.693359375f + n * 2.12194440e-4f;  // x - n ln 2, in two steps to keep its low bits
  const Floats series = 1.0f / 2 + r * (1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720))));
  return {bit_cast<Floats>((bit_cast<Words>(shifted) + 127) << 23), r + r * r * series};
}

DOCGRAPH_INLINE Floats exp(Floats x) {
  const auto [scale, rest] = exponential(x);
  return scale * rest + scale;
}

DOCGRAPH_INLINE Floats tanh(Floats x) {
  const auto [scale, rest] = exponential(x + x);
  const Floats expm1 = scale * rest + (scale - 1.0f);  // exact near 0, where e^2x - 1 would cancel
  return expm1 / (expm1 + 2.0f);
}

// float64 is for checking results, so it takes the C library's functions.
DOCGRAPH_INLINE Doubles exp(Doubles x) {
  for (int i = 0; i < kLanes<double>; ++i) x[i] = std::exp(x[i]);
  return x;
}

DOCGRAPH_INLINE Doubles tanh(Doubles x) {
  for (int i = 0; i < kLanes<double>; ++i) x[i] = std::tanh(x[i]);
  return x;
}

template <class V> DOCGRAPH_INLINE V sigmoid(V x) { return 1.0f / (1.0f + exp(-x)); }

// Below this many elements, waking the other threads costs more than they save.
constexpr int64_t kParallelWork = 1 << 19;

// Calls body(i) for each i below count, on torch's threads if `work`, the number of elements touched, is worth it.
template <class Body> void parallel_for(int64_t count, int64_t work, Body body) {
#pragma omp parallel for schedule(guided) if (work >= kParallelWork)
  for (int64_t i = 0; i < count; ++i) body(i);
}

}  // namespace
}  // namespace docgraph
