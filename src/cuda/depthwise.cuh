// The unmasked convolution with one filter for each channel, without im2col. A thread takes one
// pixel, or for the weights' gradient a few taps of kEntries pixels. Bound by memory and L1 loads.
#pragma once

#include "im2col.cuh"
#include "sums.cuh"

namespace segaware::gpu {

inline bool IsDepthwise(const Convolution& shape, bool is_masked) {
  return !is_masked && shape.groups == shape.channels && shape.groups == shape.filters;
}

// The items are an image's pixels in all channels, so that small planes fill a block.
template <typename T>
__global__ void DepthwiseKernel(Grid grid, Convolution shape, const T* __restrict__ input,
                                const T* __restrict__ weights, const T* __restrict__ bias,
                                T* __restrict__ output) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= grid.items) return;
  const Window& window = shape.window;
  const int item = thread.item, channel = item / window.outputs();
  const T* plane = input + (Index{thread.image} * shape.channels + channel) * window.inputs();
  const T* filter = weights + Index{channel} * window.taps();
  T sum = bias ? bias[channel] : 0;
  ForEachTap(window, GetOutputPixel(window, item % window.outputs()), [&](int k, int index) {
    if (index >= 0) sum += filter[k] * plane[index];
  });
  output[thread.image * grid.items + item] = sum;
}

template <typename T>
void ConvolveDepthwise(const Convolution& shape, const T* input, const T* weights, const T* bias,
                       T* output) {
  Launch(DepthwiseKernel<T>, {shape.images, 1, Index{shape.channels} * shape.window.outputs()},
         shape, input, weights, bias, output);
}

template <typename T>
__global__ void DepthwiseInputDiffKernel(Grid grid, Convolution shape,
                                         const T* __restrict__ weights,
                                         const T* __restrict__ output_diff,
                                         T* __restrict__ input_diff) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= grid.items) return;
  const Window& window = shape.window;
  const int item = thread.item, channel = item / window.inputs();
  const T* plane =
      output_diff + (Index{thread.image} * shape.channels + channel) * window.outputs();
  const T* filter = weights + Index{channel} * window.taps();
  T sum = 0;
  ForEachReader(window, GetInputPixel(window, item % window.inputs()), [&](int k, Pixel reader) {
    sum += filter[k] * plane[GetOutputIndex(window, reader)];
  });
  input_diff[thread.image * grid.items + item] = sum;
}

template <typename T>
struct TapSums {
  T values[kTapsInRegisters];

  __device__ TapSums operator+(const TapSums& other) const {
    TapSums sum;
#pragma unroll
    for (int i = 0; i < kTapsInRegisters; ++i) sum.values[i] = values[i] + other.values[i];
    return sum;
  }
};

// Each group is a channel and kTapsInRegisters of its taps, and the items are the batch's outputs.
// `partials` has a row for each weight.
template <typename T>
__global__ void DepthwiseWeightsDiffKernel(Grid grid, Convolution shape,
                                           const T* __restrict__ input,
                                           const T* __restrict__ output_diff,
                                           double* __restrict__ partials) {
  const ThreadIndex thread = grid.GetThreadIndex();
  const Window& window = shape.window;
  const int channel = thread.group % shape.channels;
  const int first = thread.group / shape.channels * kTapsInRegisters;
  const int count = Min(window.taps() - first, kTapsInRegisters);
  Pixel offsets[kTapsInRegisters];
#pragma unroll
  for (int i = 0; i < kTapsInRegisters; ++i) {
    offsets[i] = {window.y.input(0, (first + i) / window.x.kernel),
                  window.x.input(0, (first + i) % window.x.kernel)};
  }
  TapSums<T> sums = {};
  const Index end = Min(grid.items, thread.item + kThreads * kEntries);
  for (Index item = thread.item; item < end; item += kThreads) {
    const Column column = LocateColumn(window, item);
    const Index plane = column.image * shape.channels + channel;
    const Pixel output = GetOutputPixel(window, column.output);
    const T diff = output_diff[plane * window.outputs() + column.output];
    ForEachUnrolled<kTapsInRegisters>(count, [&](int i) {
      const int y = output.y * window.y.stride + offsets[i].y;
      const int x = output.x * window.x.stride + offsets[i].x;
      if (window.y.inside(y) && window.x.inside(x)) {
        sums.values[i] += diff * input[plane * window.inputs() + y * window.x.size + x];
      }
    });
  }
  sums = ComputeBlockSum(sums);
  if (threadIdx.x != 0) return;
  ForEachUnrolled<kTapsInRegisters>(count, [&](int i) {
    const Index weight = Index{channel} * window.taps() + first + i;
    partials[weight * grid.tiles + thread.tile] = sums.values[i];
  });
}

template <typename T>
void ConvolveBackwardDepthwise(const Convolution& shape, const T* input, const T* weights,
                               const T* output_diff, const ConvolutionDiffs<T>& diffs) {
  const Window& window = shape.window;
  if (diffs.weights) {
    const Index weight_count = Index{shape.channels} * window.taps();
    const Grid grid{1, shape.channels * CeilDiv(window.taps(), kTapsInRegisters),
                    Index{shape.images} * window.outputs(), kEntries};
    double* partials = GetScratch<double>(Slot::kPartialSums, weight_count * grid.tiles);
    Launch(DepthwiseWeightsDiffKernel<T>, grid, shape, input, output_diff, partials);
    AddRowSums(weight_count, grid.tiles, partials, diffs.weights);
  }
  if (diffs.input) {
    Launch(DepthwiseInputDiffKernel<T>, {shape.images, 1, Index{shape.channels} * window.inputs()},
           shape, weights, output_diff, diffs.input);
  }
}

}  // namespace segaware::gpu
