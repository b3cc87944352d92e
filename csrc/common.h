// What every kernel shares: the four element types, and the way in which a kernel is called.
//
// A kernel is a struct of arguments, a template on the element type T, which Python fills by name (see bindings.cpp).
// Its .cpp and its .cu file each define `run` for it, and kernels.h lists it.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __CUDACC__
#define DOCGRAPH_INLINE __host__ __device__ __forceinline__
#else
#define DOCGRAPH_INLINE inline __attribute__((always_inline))
#endif

// Ends a struct of arguments, and names all its fields.
#define DOCGRAPH_FIELDS(...) \
  template <class Visitor> void visit(Visitor visitor) { visitor(#__VA_ARGS__, __VA_ARGS__); }

namespace docgraph {

struct BFloat16 { uint16_t bits; };
struct Half { uint16_t bits; };

// The type in which sums of T are kept.
template <class T> using Acc = std::conditional_t<std::is_same_v<T, double>, double, float>;

// [rows, width] with any distance between rows, so that a slice of columns needs no copy.
template <class T> struct Strided {
  T* data;
  int64_t stride;
  DOCGRAPH_INLINE T* at(int64_t row, int64_t column) const { return data + row * stride + column; }
};

// On a GPU, a hub's long list of edges is shared out. All lists lie end to end, and are cut into `count` stretches of
// `length`. A first launch sums each stretch that lies within one list, and the list's owner then adds those sums in
// their order, so results still repeat bit for bit. The CPU's kernels get none.
template <class T> struct Stretches {
  Acc<T>* sums;  // [count, as many as the kernel needs]
  int64_t count, length;
  DOCGRAPH_FIELDS(sums, count, length)
};

enum class Target { baseline, avx2, avx512, cuda };

template <Target, class Arguments> void run(const Arguments& arguments, void* stream);

#define DOCGRAPH_DEFINE_RUN(target, Kernel, ...)                                                 \
  template <> void run<target>(const Kernel<float>& a, void* stream) { __VA_ARGS__; }            \
  template <> void run<target>(const Kernel<double>& a, void* stream) { __VA_ARGS__; }           \
  template <> void run<target>(const Kernel<BFloat16>& a, void* stream) { __VA_ARGS__; }         \
  template <> void run<target>(const Kernel<Half>& a, void* stream) { __VA_ARGS__; }

DOCGRAPH_INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

template <class To, class From> DOCGRAPH_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// The 16-bit formats, without branches: F and U are float and uint32_t, or vectors of them.
template <class T, class F, class U> DOCGRAPH_INLINE F from_bits(U bits) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return bit_cast<F>(bits << 16);
  } else {
    const U magnitude = (bits & 0x7fff) << 13;
    const U finite = bit_cast<U>(bit_cast<F>(magnitude) * 0x1p112f);  // moves the exponent's bias from 15 to 127
    return bit_cast<F>((magnitude >= 0x0f800000 ? magnitude | 0x7f800000 : finite) | (bits & 0x8000) << 16);
  }
}

// Rounds to nearest, ties to even.
template <class T, class U, class F> DOCGRAPH_INLINE U to_bits(F value) {
  const U bits = bit_cast<U>(value), magnitude = bits & 0x7fffffff;
  if constexpr (std::is_same_v<T, BFloat16>) {
    return (magnitude > 0x7f800000 ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  } else {
    const U normal = (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
    const U subnormal = bit_cast<U>(bit_cast<F>(magnitude) + 0.5f) - 0x3f000000;  // 0.5f's last place is 2^-24
    const U too_large = magnitude > 0x7f800000 ? U{} + 0x7e00 : U{} + 0x7c00;     // NaN or infinity
    return (magnitude >= 0x47800000 ? too_large : magnitude < 0x38800000 ? subnormal : normal) | (bits >> 16 & 0x8000);
  }
}

template <class T> DOCGRAPH_INLINE Acc<T> widen(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return x;
#ifdef __CUDA_ARCH__
  } else if constexpr (std::is_same_v<T, Half>) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
#endif
  } else {
    return from_bits<T, float>(uint32_t{x.bits});
  }
}

template <class T> DOCGRAPH_INLINE T narrow(Acc<T> x) {
  if constexpr (std::is_floating_point_v<T>) {
    return x;
  } else {
    uint16_t bits;
#if __CUDA_ARCH__ >= 800
    if constexpr (std::is_same_v<T, Half>) asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    else asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
#else
    bits = to_bits<T, uint32_t>(x);
#endif
    return {bits};
  }
}

}  // namespace docgraph
