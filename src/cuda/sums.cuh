// Sums over a grid, in a fixed order and without atomics: one kernel leaves a partial sum for each
// block, and a second adds those. A Sum is a plain struct or number with `+`, and zero when empty.
#pragma once

#include <vector>

#include "grid.cuh"

namespace segaware::gpu {

// Every thread of the block must call this, once. Each gets the sum.
template <typename Sum>
static __device__ Sum ComputeBlockSum(const Sum& thread_sum) {
  __shared__ Sum sums[kThreads];
  sums[threadIdx.x] = thread_sum;
  __syncthreads();
  for (unsigned half = kThreads / 2; half > 0; half /= 2) {
    if (threadIdx.x < half) sums[threadIdx.x] = sums[threadIdx.x] + sums[threadIdx.x + half];
    __syncthreads();
  }
  return sums[0];
}

template <typename Sum>
__device__ void StoreBlockSum(const Sum& thread_sum, Sum* partial) {
  const Sum sum = ComputeBlockSum(thread_sum);
  if (threadIdx.x == 0) *partial = sum;
}

// Every thread of the block must call this, once. Each gets the sum of the row.
template <typename Sum>
__device__ Sum SumRow(const Sum* row, Index length) {
  Sum thread_sum = {};
#pragma unroll 4
  for (Index i = threadIdx.x; i < length; i += kThreads) thread_sum = thread_sum + row[i];
  return ComputeBlockSum(thread_sum);
}

// A block for each row of partial sums.
template <bool kAccumulate, typename Sum, typename Total>
__global__ void SumRowsKernel(Grid grid, Index length, const Sum* partials, Total* totals) {
  const Index row = grid.GetThreadIndex().image;
  const Sum sum = SumRow(partials + row * length, length);
  if (threadIdx.x == 0) totals[row] = kAccumulate ? totals[row] + sum : sum;
}

template <typename T>
void AddRowSums(Index rows, Index length, const double* partials, T* totals) {
  Launch(SumRowsKernel<true, double, T>, {rows, 1, kThreads}, length, partials, totals);
}

// Waits for the device.
template <typename Sum>
std::vector<Sum> CopyRowSumsToHost(Index rows, Index length, const Sum* partials) {
  std::vector<Sum> host_totals(rows);
  Sum* totals = GetScratch<Sum>(Slot::kTransfer, rows);
  Launch(SumRowsKernel<false, Sum, Sum>, {rows, 1, kThreads}, length, partials, totals);
  Check(cudaMemcpy(host_totals.data(), totals, rows * sizeof(Sum), cudaMemcpyDeviceToHost));
  return host_totals;
}

}  // namespace segaware::gpu
