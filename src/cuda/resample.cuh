// Interp. A thread takes one pixel, of a few planes (forward) or of one (backward, where a zoom
// leaves few pixels with much to gather). Bound by memory.
#pragma once

#include "grid.cuh"

namespace segaware::gpu {

template <typename T>
__global__ void ResampleKernel(Grid grid, Resampling shape, const T* __restrict__ input,
                               T* __restrict__ output) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= grid.items) return;
  const int pixel = thread.item;
  const Sample<T> y = shape.y.sample<T>(pixel / shape.x.outputs);
  const Sample<T> x = shape.x.sample<T>(pixel % shape.x.outputs);
  const Index first = Index{thread.image} * kChannels;
  ForEachChannel(Min<Index>(shape.planes - first, kChannels), [&](int c) {
    const auto interpolate_row = [&](int row) {
      const T* source = input + ((first + c) * shape.y.size + row) * shape.x.size;
      const T low = source[x.low], high = source[x.high];
      return x.low == x.high ? low : low + x.weight * (high - low);
    };
    const T low = interpolate_row(y.low), high = interpolate_row(y.high);
    output[(first + c) * grid.items + pixel] =
        y.low == y.high ? low : low + y.weight * (high - low);
  });
}

template <typename T>
void Resample(const Resampling& shape, const T* input, T* output) {
  Launch(ResampleKernel<T>,
         {CeilDiv(shape.planes, kChannels), 1, Index{shape.y.outputs} * shape.x.outputs}, shape,
         input, output);
}

// The outputs that lie less than a pixel from one input. Positions are in 1 / denominator pixels.
struct OutputRange {
  __device__ OutputRange(const ResampledAxis& axis, int input)
      : axis(axis), center((input - axis.first) * axis.denominator) {
    if (input < axis.first || input > axis.last) return;
    begin = FindFirstOutput(center - axis.denominator + 1);
    end = FindFirstOutput(center + axis.denominator);
  }

  // The first output whose position before clamping is at least `position`.
  __device__ int FindFirstOutput(Index position) const {
    if (position <= axis.offset) return 0;
    if (axis.numerator == 0) return axis.outputs;
    return Min<Index>(CeilDiv(position - axis.offset, axis.numerator), axis.outputs);
  }

  // The input's weight in an output.
  template <typename T>
  __device__ T GetWeight(int output) const {
    const Index difference = axis.GetScaledPosition(output) - center;
    return T(axis.denominator - Max(difference, -difference)) / T(axis.denominator);
  }

  ResampledAxis axis;
  Index center;
  int begin = 0, end = 0;
};

template <typename T>
__global__ void ResampleBackwardKernel(Grid grid, Resampling shape,
                                       const T* __restrict__ output_diff,
                                       T* __restrict__ input_diff) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= grid.items) return;
  const int pixel = thread.item;
  const OutputRange y(shape.y, pixel / shape.x.size), x(shape.x, pixel % shape.x.size);
  T sum = 0;
  for (int i = y.begin; i < y.end; ++i) {
    const T* row = output_diff + (Index{thread.image} * shape.y.outputs + i) * shape.x.outputs;
    T row_sum = 0;
    for (int j = x.begin; j < x.end; ++j) row_sum += x.GetWeight<T>(j) * row[j];
    sum += y.GetWeight<T>(i) * row_sum;
  }
  input_diff[thread.image * grid.items + pixel] = sum;
}

template <typename T>
void ResampleBackward(const Resampling& shape, const T* output_diff, T* input_diff) {
  Launch(ResampleBackwardKernel<T>, {shape.planes, 1, Index{shape.y.size} * shape.x.size}, shape,
         output_diff, input_diff);
}

}  // namespace segaware::gpu
