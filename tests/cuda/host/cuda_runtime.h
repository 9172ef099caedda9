// As much of CUDA as src/cuda uses, on the host. Device memory is the heap.
#pragma once

#include <math.h>

#include <cstddef>
#include <functional>

#define __global__
#define __device__
// Blocks run one at a time, so one copy serves them all.
#define __shared__ static
#define __syncthreads() host::Barrier(__LINE__)

struct dim3 {
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned x, y, z;
};

extern dim3 threadIdx, blockIdx;

enum cudaError_t {
  cudaSuccess,
  cudaErrorMemoryAllocation,
  cudaErrorInvalidConfiguration,
  cudaErrorLaunchFailure,
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount };

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
};

const char* cudaGetErrorString(cudaError_t status);
cudaError_t cudaGetLastError();
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);
cudaError_t cudaMalloc(void** memory, std::size_t bytes);
cudaError_t cudaFree(void* memory);
cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind);

namespace host {

void Barrier(int line);
cudaError_t Run(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

// Lets a test reach the far end of huge arrays. Launches and matrix products are counted in
// `steps`. Only the first, which may prepare weights, and those from `resume_at` on are run, and of
// each launch only the `last_blocks`.
struct Skipping {
  long steps = 0, resume_at = 0, last_blocks = 0;
};
extern Skipping* skipping;

inline bool SkipsStep() {
  return skipping && skipping->steps++ > 0 && skipping->steps <= skipping->resume_at;
}

}  // namespace host

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "CUDA's limit on a kernel's parameters");
  return host::Run(*config, [&] { kernel(arguments...); });
}
