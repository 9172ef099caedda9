// The mapping of work to threads. Grids have one dimension, as the other two end at 65535 blocks.
#pragma once

#include <climits>
#include <stdexcept>

#include "../kernels.hpp"
#include "runtime.hpp"

namespace segaware::gpu {

constexpr int kThreads = 128;
// Channels per thread. They share each tap's address computation, and are held in registers.
constexpr int kChannels = 8;
// Entries per thread in a streaming kernel, to keep several loads in flight.
constexpr int kEntries = 16;

SEGAWARE_HD inline Index CeilDiv(Index a, Index b) { return (a + b - 1) / b; }

template <typename T>
SEGAWARE_HD T Min(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
SEGAWARE_HD T Max(T a, T b) {
  return b > a ? b : a;
}

// A thread's coordinates in a Grid.
struct ThreadIndex {
  int image, group, tile;
  Index item;  // In the last tile it may be past the end.
};

// A block for each image, each group (of channels or taps) and each tile of items (pixels or
// entries). Neighboring threads take neighboring items, so that their accesses coalesce, and
// neighboring blocks the groups of one tile, so that what those share is still in L2.
struct Grid {
  Index images, groups, items;
  int items_per_thread = 1;
  Index tiles = CeilDiv(items, kThreads* items_per_thread);

  Index blocks() const { return images * groups * tiles; }

  __device__ ThreadIndex GetThreadIndex() const {
    const unsigned group_count = groups, tile_count = tiles;
    const int group = blockIdx.x % group_count, tile = blockIdx.x / group_count % tile_count;
    const int image = blockIdx.x / group_count / tile_count;
    return {image, group, tile, Index{tile} * kThreads * items_per_thread + threadIdx.x};
  }
};

// Calls body(i) for each i below both `count` and kMaxCount. i is a constant once unrolled, so an
// array that it indexes stays in registers. The usual, full case has no branch between its loads.
template <int kMaxCount, typename Body>
__device__ void ForEachUnrolled(int count, Body body) {
  if (count >= kMaxCount) {
#pragma unroll
    for (int i = 0; i < kMaxCount; ++i) body(i);
  } else {
#pragma unroll
    for (int i = 0; i < kMaxCount; ++i) {
      if (i < count) body(i);
    }
  }
}

template <typename Body>
__device__ void ForEachChannel(int count, Body body) {
  ForEachUnrolled<kChannels>(count, body);
}

// Calls body(item) for a thread of a grid that has kEntries items for each.
template <typename Body>
__device__ void ForEachEntry(const Grid& grid, const ThreadIndex& thread, Body body) {
  const int count = Min<Index>(CeilDiv(grid.items - thread.item, kThreads), kEntries);
  ForEachUnrolled<kEntries>(count, [&](int i) { body(thread.item + i * kThreads); });
}

template <typename... Parameters, typename... Arguments>
void Launch(void (*kernel)(Grid, Parameters...), const Grid& grid, const Arguments&... arguments) {
  if (grid.blocks() == 0) return;
  if (grid.blocks() > INT_MAX) throw std::runtime_error("an array is too large for a CUDA grid");
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(grid.blocks());
  config.blockDim = dim3(kThreads);
  Check(cudaLaunchKernelEx(&config, kernel, grid, arguments...));
}

}  // namespace segaware::gpu
