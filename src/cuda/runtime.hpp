// What the kernels need of CUDA and cuBLAS. All work goes to the default stream, and each thread
// has its own scratch memory and cuBLAS handle on each device. Failures throw std::runtime_error.
#ifndef SEGAWARE_CUDA_RUNTIME_HPP_
#define SEGAWARE_CUDA_RUNTIME_HPP_

#include <cuda_runtime.h>

#include <cstddef>

#include "../window.hpp"

namespace segaware::gpu {

void Check(cudaError_t status);

int CountMultiprocessors();

// The maximum scratch memory of a convolution: SEGAWARE_GPU_PANEL_BYTES, or 512 MiB.
Index GetWorkspaceLimit();

enum class Slot { kIm2col, kWeights, kPartialSums, kTransfer };

// Device memory that is valid until the next request for `slot`.
void* GetScratchBytes(Slot slot, std::size_t bytes);

template <typename T>
T* GetScratch(Slot slot, Index count) {
  return static_cast<T*>(GetScratchBytes(slot, count * sizeof(T)));
}

// Dense row-major matrices, one after another. `rows` and `columns` describe one as it is stored.
template <typename T>
struct Matrices {
  const T* data;
  int rows, columns;
  bool transposed = false;
  bool is_broadcast = false;  // One matrix serves every product of the batch.

  Matrices Transposed() const { return {data, rows, columns, !transposed, is_broadcast}; }
  Matrices Broadcast() const { return {data, rows, columns, transposed, true}; }
  Index GetStride() const { return is_broadcast ? 0 : Index{rows} * columns; }
};

// c[i] = a[i] b[i] + beta c[i] for each i below `count`. With a beta of 0, c is not read.
template <typename T>
void Multiply(int count, Matrices<T> a, Matrices<T> b, T beta, T* c);

}  // namespace segaware::gpu

#endif  // SEGAWARE_CUDA_RUNTIME_HPP_
