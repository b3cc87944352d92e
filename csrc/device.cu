// Whether the current GPU can run this library.
#include "cuda_utils.cuh"

namespace docgraph {

__global__ void probe_kernel() {}

// Why it cannot (an old driver, or no code for its architecture), or null.
const char* cuda_problem() {
  cudaFuncAttributes attributes;
  const cudaError_t error = cudaFuncGetAttributes(&attributes, probe_kernel);
  return error ? cudaGetErrorString(error) : nullptr;
}

}  // namespace docgraph
