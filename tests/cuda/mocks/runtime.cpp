// A CUDA runtime to preload, with one GPU whose memory is the heap and whose kernels do nothing. It
// counts the calls that are slow on a real one, and can fail as a GPU does after a fault.
#include <cuda_runtime_api.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <set>

namespace {

std::map<const char*, size_t> device_allocations;
std::set<cudaEvent_t> events;
int handle_count = 0;

cudaError_t Allocate(void** memory, size_t bytes, bool is_on_device) {
  *memory = std::calloc(bytes + 1, 1);
  if (is_on_device) device_allocations[static_cast<char*>(*memory)] = bytes;
  return cudaSuccess;
}

cudaError_t Free(void* memory) {
  device_allocations.erase(static_cast<char*>(memory));
  std::free(memory);
  return cudaSuccess;
}

bool IsOnDevice(const void* pointer) {
  const char* address = static_cast<const char*>(pointer);
  auto allocation = device_allocations.upper_bound(address);
  if (allocation == device_allocations.begin()) return false;
  --allocation;
  return address < allocation->first + allocation->second;
}

}  // namespace

extern "C" {

int pinned_allocation_count, unpooled_allocation_count, download_count, upload_count;
int has_faulted;

cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
  return *value = 1, cudaSuccess;
}
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, const void*) { return cudaSuccess; }
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t*, const void*, void**) {
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** memory, size_t bytes) {
  ++pinned_allocation_count;
  return Allocate(memory, bytes, false);
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  ++unpooled_allocation_count;
  return Allocate(memory, bytes, true);
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps*) {
  *pool = reinterpret_cast<cudaMemPool_t>(++handle_count);
  return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) { return cudaSuccess; }

cudaError_t cudaMallocFromPoolAsync(void** memory, size_t bytes, cudaMemPool_t, cudaStream_t) {
  return Allocate(memory, bytes, true);
}

cudaError_t cudaFree(void* memory) { return Free(memory); }
cudaError_t cudaFreeHost(void* memory) { return Free(memory); }
cudaError_t cudaFreeAsync(void* memory, cudaStream_t) { return Free(memory); }

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void*) {
  *attributes = {};
  return cudaSuccess;
}

int count_device_allocations() { return device_allocations.size(); }

cudaError_t cudaMemset(void* memory, int value, size_t bytes) {
  std::memset(memory, value, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* destination, const void* source, size_t bytes, cudaMemcpyKind) {
  download_count += IsOnDevice(source) && !IsOnDevice(destination);
  upload_count += IsOnDevice(destination) && !IsOnDevice(source);
  std::memcpy(destination, source, bytes);
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  *event = reinterpret_cast<cudaEvent_t>(++handle_count);
  events.insert(*event);
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return has_faulted           ? cudaErrorIllegalAddress
         : events.count(event) ? cudaSuccess
                               : cudaErrorInvalidResourceHandle;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t) { return cudaEventSynchronize(event); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return cudaEventSynchronize(event); }

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t) {
  *milliseconds = 7;
  return cudaEventSynchronize(start);
}
}
