// 16-byte accesses, warp reductions and launches for the CUDA kernels.
#pragma once

#include <cuda_runtime.h>

#include <initializer_list>
#include <stdexcept>
#include <string>

#include "common.h"

#define DOCGRAPH_CUDA_KERNEL(Kernel, function) \
  DOCGRAPH_DEFINE_RUN(Target::cuda, Kernel, function(a, static_cast<cudaStream_t>(stream)))

namespace docgraph {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffff;

// A chunk is the 16 bytes that one thread moves at once.
template <class T> constexpr int kChunk = 16 / sizeof(T);

template <class A, int N> struct Array {
  A v[N];
  __device__ __forceinline__ A& operator[](int i) { return v[i]; }
  __device__ __forceinline__ const A& operator[](int i) const { return v[i]; }
};

template <class T> using Values = Array<Acc<T>, kChunk<T>>;

// Here and below `count` is the number of elements left in the row, and those past it are zero. `Aligned` promises
// whole chunks at multiples of 16 bytes; without it, a tail or a misaligned chunk moves element by element.
template <bool Aligned, class T> __device__ __forceinline__ bool is_whole(const T* p, int64_t count) {
  return Aligned ? count > 0 : count >= kChunk<T> && reinterpret_cast<uintptr_t>(p) % 16 == 0;
}

template <bool Aligned, class T> __device__ __forceinline__ uint4 fetch(const T* p, int64_t count) {
  if (is_whole<Aligned>(p, count)) return __ldg(reinterpret_cast<const uint4*>(p));
  Array<T, kChunk<T>> tail{};
  if constexpr (!Aligned) {
#pragma unroll
    for (int i = 0; i < kChunk<T>; ++i)
      if (i < count) tail[i] = p[i];
  }
  return bit_cast<uint4>(tail);
}

template <class T> __device__ __forceinline__ Values<T> unpack(uint4 chunk) {
  const auto elements = bit_cast<Array<T, kChunk<T>>>(chunk);
  Values<T> values;
#pragma unroll
  for (int i = 0; i < kChunk<T>; ++i) values[i] = widen(elements[i]);
  return values;
}

// Reads N elements, or one chunk by default. They must not be written in the same launch.
template <bool Aligned, int N = 0, class T> __device__ __forceinline__ auto load(const T* p, int64_t count) {
  constexpr int size = N ? N : kChunk<T>;
  Array<Values<T>, size / kChunk<T>> chunks;
#pragma unroll
  for (int i = 0; i < size; i += kChunk<T>) chunks[i / kChunk<T>] = unpack<T>(fetch<Aligned>(p + i, count - i));
  return bit_cast<Array<Acc<T>, size>>(chunks);
}

template <bool Aligned, class T, int N>
__device__ __forceinline__ void store(T* p, const Array<Acc<T>, N>& values, int64_t count) {
#pragma unroll
  for (int first = 0; first < N; first += kChunk<T>) {
    Array<T, kChunk<T>> chunk;
#pragma unroll
    for (int i = 0; i < kChunk<T>; ++i) chunk[i] = narrow<T>(values[first + i]);
    if (is_whole<Aligned>(p + first, count - first)) {
      __stwb(reinterpret_cast<uint4*>(p + first), bit_cast<uint4>(chunk));
    } else if constexpr (!Aligned) {
#pragma unroll
      for (int i = 0; i < kChunk<T>; ++i)
        if (first + i < count) p[first + i] = chunk[i];
    }
  }
}

template <class A> __device__ __forceinline__ A shuffle(A x, int lane) { return __shfl_sync(kAllLanes, x, lane); }

// Every lane gets the result, and the order of the additions is fixed.
template <class A> __device__ __forceinline__ A warp_sum(A x) {
#pragma unroll
  for (int step = kWarp / 2; step > 0; step /= 2) x += __shfl_xor_sync(kAllLanes, x, step);
  return x;
}

template <class A> __device__ __forceinline__ A warp_max(A x) {
#pragma unroll
  for (int step = kWarp / 2; step > 0; step /= 2) x = max(x, __shfl_xor_sync(kAllLanes, x, step));
  return x;
}

__device__ __forceinline__ float exp(float x) { return __expf(x); }
__device__ __forceinline__ float tanh(float x) { return tanhf(x); }
__device__ __forceinline__ float sigmoid(float x) { return __fdividef(1.0f, 1.0f + __expf(-x)); }
__device__ __forceinline__ double exp(double x) { return ::exp(x); }
__device__ __forceinline__ double tanh(double x) { return ::tanh(x); }
__device__ __forceinline__ double sigmoid(double x) { return 1.0 / (1.0 + ::exp(-x)); }

// The part of a row's list that one task walks: a stretch, or else all but the stretches `first` to `last`.
struct Span {
  int row, begin, size, before_gap, gap, first, last;
  __device__ int operator[](int i) const { return begin + i + (i < before_gap ? 0 : gap); }
};

template <class T> __device__ Span span_of(const Stretches<T>& stretches, int row, int begin, int end) {
  const int length = stretches.length, size = end - begin;
  if (stretches.count == 0 || size < length) return {row, begin, size, size, 0, 0, 0};
  const int first = (begin + length - 1) / length, last = end / length, gap = (last - first) * length;
  return {row, begin, size - gap, first * length - begin, gap, first, last};
}

// The span of row or stretch number `task`. It is empty, with a row of -1, if that is past the end or within no list.
template <class T>
__device__ Span span_of(const Stretches<T>& stretches, const int32_t* offsets, int rows, int64_t task,
                        bool is_stretch) {
  constexpr Span none{-1, 0, 0, 0, 0, 0, 0};
  if (task >= (is_stretch ? stretches.count : rows)) return none;
  if (!is_stretch) return span_of(stretches, task, offsets[task], offsets[task + 1]);
  const int length = stretches.length, begin = task * length;
  int row = 0;
  for (int end = rows; end - row > 1;) {
    const int middle = row + (end - row) / 2;
    if (offsets[middle] <= begin) row = middle;
    else end = middle;
  }
  const bool within = rows > 0 && offsets[row] <= begin && begin + length <= offsets[row + 1];
  return within ? Span{row, begin, length, length, 0, 0, 0} : none;
}

// Calls body(true_type) if all the sizes are whole chunks and all the pointers aligned, else body(false_type).
template <class T, class Body>
void with_alignment(std::initializer_list<int64_t> sizes, std::initializer_list<const void*> pointers, Body body) {
  bool aligned = true;
  for (const int64_t size : sizes) aligned &= size % kChunk<T> == 0;
  for (const void* p : pointers) aligned &= reinterpret_cast<uintptr_t>(p) % 16 == 0;
  if (aligned) body(std::true_type{});
  else body(std::false_type{});
}

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), int64_t blocks, int threads, cudaStream_t stream, Arguments... arguments) {
  if (blocks == 0) return;
  if (blocks > INT32_MAX) throw std::length_error("the input is too large for one CUDA launch");
  cudaLaunchConfig_t config{};
  config.gridDim.x = blocks;
  config.blockDim.x = threads;
  config.gridDim.y = config.gridDim.z = config.blockDim.y = config.blockDim.z = 1;
  config.stream = stream;
  if (const cudaError_t error = cudaLaunchKernelEx(&config, kernel, arguments...))
    throw std::runtime_error(std::string("a docgraph CUDA kernel failed to launch: ") + cudaGetErrorString(error));
}

}  // namespace docgraph
