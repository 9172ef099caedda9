// The device memory of blobs. It comes from CUDA's stream-ordered allocator, which keeps freed
// memory for reuse, because cudaMalloc and cudaFree each wait for the device and map memory anew.
// Only a CUDA build defines these.
#ifndef SEGAWARE_CUDA_MEMORY_POOL_HPP_
#define SEGAWARE_CUDA_MEMORY_POOL_HPP_

#include <cuda_runtime.h>

#include <cstddef>

namespace segaware {

// Allocates on the current device, for use in the order of `stream`. Throws std::runtime_error.
void* AllocateGpuMemory(std::size_t byte_count, cudaStream_t stream = nullptr);
// Frees after the work in the default stream of the memory's device. Ignores errors, because
// destructors call it.
void FreeGpuMemory(void* memory) noexcept;

}  // namespace segaware

#endif  // SEGAWARE_CUDA_MEMORY_POOL_HPP_
