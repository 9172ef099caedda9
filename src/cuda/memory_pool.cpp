#include "memory_pool.hpp"

#include <cstdint>
#include <map>
#include <mutex>

#include "runtime.hpp"

namespace segaware {
namespace {

// Some virtual GPUs do not.
bool SupportsMemoryPools(int device) {
  int is_supported = 0;
  cudaDeviceGetAttribute(&is_supported, cudaDevAttrMemoryPoolsSupported, device);
  return is_supported;
}

// Not the device's default pool, whose release threshold other libraries in the process share.
cudaMemPool_t GetMemoryPool(int device) {
  static std::mutex mutex;
  static std::map<int, cudaMemPool_t> pools;
  const std::lock_guard lock(mutex);
  cudaMemPool_t& pool = pools[device];
  if (!pool) {
    cudaMemPoolProps properties = {};
    properties.allocType = cudaMemAllocationTypePinned;  // The only type of device memory.
    properties.location = {cudaMemLocationTypeDevice, device};
    gpu::Check(cudaMemPoolCreate(&pool, &properties));
    std::uint64_t release_threshold = UINT64_MAX;
    gpu::Check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &release_threshold));
  }
  return pool;
}

}  // namespace

void* AllocateGpuMemory(std::size_t byte_count, cudaStream_t stream) {
  int device = 0;
  gpu::Check(cudaGetDevice(&device));
  void* memory = nullptr;
  gpu::Check(SupportsMemoryPools(device) && byte_count > 0
                 ? cudaMallocFromPoolAsync(&memory, byte_count, GetMemoryPool(device), stream)
                 : cudaMalloc(&memory, byte_count));
  return memory;
}

void FreeGpuMemory(void* memory) noexcept {
  cudaPointerAttributes attributes;
  int current_device = 0;
  if (cudaPointerGetAttributes(&attributes, memory) != cudaSuccess ||
      cudaGetDevice(&current_device) != cudaSuccess) {
    return;
  }
  if (attributes.device != current_device) cudaSetDevice(attributes.device);
  SupportsMemoryPools(attributes.device) ? cudaFreeAsync(memory, nullptr) : cudaFree(memory);
  if (attributes.device != current_device) cudaSetDevice(current_device);
}

}  // namespace segaware
