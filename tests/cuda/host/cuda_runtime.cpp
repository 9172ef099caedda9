// Each thread of a block is a fiber, which runs until its next barrier. Blocks and threads are
// scheduled in ascending order in some launches and descending in others, so that a missing
// barrier, or a result that depends on the order, is detected.
#include "cuda_runtime.h"

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <random>

dim3 threadIdx, blockIdx;

namespace host {

Skipping* skipping = nullptr;

namespace {

using boost::context::fiber;

constexpr unsigned kMaxThreads = 1024;

struct Thread {
  fiber other;      // The thread while it waits, and the scheduler while it runs.
  int barrier = 0;  // The line where it waits, or 0 once it has returned.
};

// These are never destroyed: AddressSanitizer cannot follow the unwinding of a fiber.
Thread* const threads = new Thread[kMaxThreads];
const std::function<void()>* kernel;

void Switch(Thread& thread) { thread.other = std::move(thread.other).resume(); }

fiber RunFiber(fiber&& scheduler) {
  Thread& self = threads[threadIdx.x];
  self.other = std::move(scheduler);
  for (;;) {
    (*kernel)();
    self.barrier = 0;
    Switch(self);
  }
}

// False if the threads did not all reach the same barriers.
bool RunBlock(unsigned size, bool is_reversed) {
  bool is_converged = true;
  for (bool first = true, waiting = true; waiting; first = false) {
    for (unsigned step = 0; step < size; ++step) {
      threadIdx.x = is_reversed ? size - 1 - step : step;
      Thread& thread = threads[threadIdx.x];
      if (!thread.other) thread.other = fiber(RunFiber);
      if (first || thread.barrier) Switch(thread);
    }
    waiting = false;
    for (unsigned i = 0; i < size; ++i) {
      is_converged &= threads[i].barrier == threads[0].barrier;
      waiting |= threads[i].barrier != 0;
    }
  }
  return is_converged;
}

}  // namespace

cudaError_t Run(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  const dim3 grid = config.gridDim, block = config.blockDim;
  const bool flat = grid.y == 1 && grid.z == 1 && block.y == 1 && block.z == 1;
  if (!flat || grid.x == 0 || grid.x > INT_MAX || block.x == 0 || block.x > kMaxThreads) {
    return cudaErrorInvalidConfiguration;
  }
  if (SkipsStep()) return cudaSuccess;
  static std::mt19937 generator;
  const bool is_reversed = generator() % 2;
  const unsigned count = skipping ? std::min<long>(grid.x, skipping->last_blocks) : grid.x;
  kernel = &thread;
  for (unsigned step = 0; step < count; ++step) {
    blockIdx.x = is_reversed ? grid.x - 1 - step : grid.x - count + step;
    if (!RunBlock(block.x, is_reversed)) return cudaErrorLaunchFailure;
  }
  return cudaSuccess;
}

}  // namespace host

void host::Barrier(int line) {
  Thread& self = threads[threadIdx.x];
  self.barrier = line;
  Switch(self);
}

const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorMemoryAllocation ? "out of memory"
         : status == cudaErrorLaunchFailure  ? "a block's threads did not meet at a barrier"
                                             : "invalid configuration";
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

// An H100's multiprocessors.
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
  *value = 132;
  return cudaSuccess;
}

// New memory holds NaNs, or zeros where the blocks that would fill it are skipped.
cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  *memory = std::calloc(bytes, 1);
  if (!*memory) return cudaErrorMemoryAllocation;
  if (!host::skipping) std::memset(*memory, 0xff, bytes);
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* destination, const void* source, std::size_t bytes, cudaMemcpyKind) {
  std::copy_n(static_cast<const char*>(source), bytes, static_cast<char*>(destination));
  return cudaSuccess;
}
