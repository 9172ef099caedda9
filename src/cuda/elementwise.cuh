// Dropout, with the CPU's random numbers, and weighted sums. Both may work in place, so a thread
// cannot load an entry before it has stored the last, and takes just one. Bound by memory.
#pragma once

#include "../random.hpp"
#include "grid.cuh"

namespace segaware::gpu {

template <typename T>
__global__ void DropoutKernel(Grid grid, Dropout dropout, const T* input, T* output) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= grid.items) return;
  const std::uint64_t key = Subkey(dropout.key, dropout.first_image + thread.image);
  const Index index = thread.image * grid.items + thread.item;
  output[index] =
      input[index] * (RandomBits(key, thread.item) >= dropout.threshold ? T(dropout.scale) : 0);
}

template <typename T>
void Drop(const Dropout& dropout, const T* input, T* output) {
  Launch(DropoutKernel<T>, {dropout.images, 1, dropout.entries}, dropout, input, output);
}

template <typename T>
__global__ void AxpbyKernel(Grid grid, T alpha, const T* x, T beta, T* y) {
  const Index index = grid.GetThreadIndex().item;
  if (index < grid.items) y[index] = alpha * x[index] + (beta == 0 ? 0 : beta * y[index]);
}

template <typename T>
void Axpby(Index count, T alpha, const T* x, T beta, T* y) {
  Launch(AxpbyKernel<T>, {1, 1, count}, alpha, x, beta, y);
}

template <typename T>
__global__ void WeightedSumKernel(Grid grid, WeightedSum<T> sum, const T* first, const T* second,
                                  T* output) {
  const Index index = grid.GetThreadIndex().item;
  if (index >= grid.items) return;
  const T value = sum.coefficients[0] * first[index] + sum.coefficients[1] * second[index];
  output[index] = value > 0 ? value : value * sum.negative_slope;
}

template <typename T>
void ComputeWeightedSum(const WeightedSum<T>& sum, const T* first, const T* second, T* output) {
  Launch(WeightedSumKernel<T>, {1, 1, sum.count}, sum, first, second, output);
}

template <typename T>
__global__ void WeightedSumBackwardKernel(Grid grid, WeightedSum<T> sum, const T* output,
                                          T* output_diff, T* first_diff, T* second_diff) {
  const Index index = grid.GetThreadIndex().item;
  if (index >= grid.items) return;
  T diff = output_diff[index];
  if (sum.negative_slope != 1) {
    diff *= output[index] > 0 ? 1 : sum.negative_slope;
    output_diff[index] = diff;
  }
  if (first_diff) first_diff[index] = sum.coefficients[0] * diff;
  if (second_diff) second_diff[index] = sum.coefficients[1] * diff;
}

template <typename T>
void WeightedSumBackward(const WeightedSum<T>& sum, const T* output, T* output_diff, T* first_diff,
                         T* second_diff) {
  Launch(WeightedSumBackwardKernel<T>, {1, 1, sum.count}, sum, output, output_diff, first_diff,
         second_diff);
}

}  // namespace segaware::gpu
