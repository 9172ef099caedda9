// Chooses the algorithm of a plain or masked convolution, and computes the bias's gradient.
#pragma once

#include "depthwise.cuh"
#include "explicit_convolution.cuh"
#include "sums.cuh"

namespace segaware::gpu {

template <typename T>
void Convolve(const Convolution& shape, const T* input, const T* mask, const T* weights,
              const T* bias, T* output) {
  if (IsDepthwise(shape, mask)) return ConvolveDepthwise(shape, input, weights, bias, output);
  if (IsPointwise(shape, mask)) return ConvolvePointwise(shape, input, weights, bias, output);
  ConvolveWithIm2col(shape, input, mask, weights, bias, output);
}

// Each group is a filter, and has a row of partial sums.
template <typename T>
__global__ void BiasBackwardKernel(Grid grid, const T* __restrict__ output_diff,
                                   double* __restrict__ partials) {
  const ThreadIndex thread = grid.GetThreadIndex();
  const T* plane = output_diff + (thread.image * grid.groups + thread.group) * grid.items;
  T sum = 0;
  ForEachEntry(grid, thread, [&](Index i) { sum += plane[i]; });
  StoreBlockSum<double>(
      sum, partials + (thread.group * grid.images + thread.image) * grid.tiles + thread.tile);
}

template <typename T>
void AddBiasDiff(const Convolution& shape, const T* output_diff, T* bias_diff) {
  const Grid grid{shape.images, shape.filters, shape.window.outputs(), kEntries};
  double* partials = GetScratch<double>(Slot::kPartialSums, grid.blocks());
  Launch(BiasBackwardKernel<T>, grid, output_diff, partials);
  AddRowSums(shape.filters, grid.images * grid.tiles, partials, bias_diff);
}

template <typename T>
void ConvolveBackward(const Convolution& shape, const T* input, const T* mask, const T* weights,
                      const T* output_diff, const ConvolutionDiffs<T>& diffs) {
  if (diffs.input || diffs.mask || diffs.weights) {
    if (IsDepthwise(shape, mask)) {
      ConvolveBackwardDepthwise(shape, input, weights, output_diff, diffs);
    } else if (IsPointwise(shape, mask)) {
      ConvolveBackwardPointwise(shape, input, weights, output_diff, diffs);
    } else {
      ConvolveBackwardWithIm2col(shape, input, mask, weights, output_diff, diffs);
    }
  }
  if (diffs.bias) AddBiasDiff(shape, output_diff, diffs.bias);
}

}  // namespace segaware::gpu
