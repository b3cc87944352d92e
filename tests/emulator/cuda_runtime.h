// Stands in for CUDA's header, so that a C++ compiler builds the .cu files as they are. scheduler.cpp runs them.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static  // blocks run one after another

struct dim3 { unsigned x, y, z; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
using cudaStream_t = void*;
using cudaError_t = int;
struct cudaLaunchConfig_t { dim3 gridDim, blockDim; cudaStream_t stream; };

inline dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
inline bool reversed;  // whether blocks, warps and lanes run from last to first
inline int64_t loads[1024], most_loads;  // through __ldg: of each thread of the block, and of the busiest yet
void run_grid(const std::function<void()>& thread);
void wait_for_block();
uint64_t exchange(uint64_t sent, int from_lane);  // waits for the whole warp
unsigned ballot(bool vote);
}  // namespace emulator

template <class Kernel, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, Kernel kernel, Arguments... arguments) {
  gridDim = config->gridDim, blockDim = config->blockDim;
  if (gridDim.x == 0 || blockDim.x == 0 || blockDim.x > 1024) return 9;
  emulator::run_grid([&] {
    emulator::loads[threadIdx.x] = 0;
    kernel(arguments...);
    emulator::most_loads = std::max(emulator::most_loads, emulator::loads[threadIdx.x]);
  });
  return 0;
}

struct cudaFuncAttributes {};
template <class Kernel> cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, Kernel) { return 0; }
inline const char* cudaGetErrorString(cudaError_t) { return "invalid configuration argument"; }

inline void __syncthreads() { emulator::wait_for_block(); }
inline void __syncwarp() { emulator::exchange(0, 0); }
inline unsigned __ballot_sync(unsigned, bool vote) { return emulator::ballot(vote); }

template <class T> [[gnu::always_inline]] inline T __shfl_sync(unsigned, T value, int lane) {
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = emulator::exchange(bits, lane & 31);
  memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T> [[gnu::always_inline]] inline T __shfl_xor_sync(unsigned mask, T value, int bits) {
  return __shfl_sync(mask, value, threadIdx.x ^ bits);
}

// UBSan checks the alignment of these.
template <class T> T __ldg(const T* p) { return ++emulator::loads[threadIdx.x], *p; }
template <class T> void __stwb(T* p, T value) { *p = value; }

#define __expf expf  // the C library declares the name too
inline float __fdividef(float a, float b) { return a / b; }
using std::max;
using std::min;
