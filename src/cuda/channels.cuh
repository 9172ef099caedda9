// BatchNorm's statistics, and the per-channel transform that BatchNorm, Scale and ReLU fuse into. A
// thread takes kEntries elements of one channel, across planes, so that small planes fill a block.
// Bound by memory.
#pragma once

#include "convolution.cuh"
#include "sums.cuh"

namespace segaware::gpu {

// Each group is a channel, and its items are that channel's elements.
inline Grid MakeElementGrid(const ChannelLayout& layout) {
  return {1, layout.channel_count, layout.outer_count * layout.inner_count, kEntries};
}

// Calls body(i, index in the array) for element i of a thread of MakeElementGrid.
template <typename Body>
__device__ void ForEachElement(const Grid& grid, const ChannelLayout& layout, Body body) {
  const ThreadIndex thread = grid.GetThreadIndex();
  const Index inner_count = layout.inner_count, outer_stride = layout.channel_count * inner_count;
  const int outer_step = inner_count > kThreads ? 0 : kThreads / int(inner_count);
  const int inner_step = kThreads - outer_step * inner_count;
  const Index outer = thread.item / inner_count;
  Index inner = thread.item - outer * inner_count;
  Index plane = outer * outer_stride + thread.group * inner_count;
  const int count = Min<Index>(CeilDiv(grid.items - thread.item, kThreads), kEntries);
  ForEachUnrolled<kEntries>(count, [&](int i) {
    body(i, plane + inner);
    inner += inner_step;
    const bool has_carry = inner >= inner_count;
    inner -= has_carry ? inner_count : 0;
    plane += (outer_step + has_carry) * outer_stride;
  });
}

struct SumPair {
  double first, second;

  __device__ SumPair operator+(const SumPair& other) const {
    return {first + other.first, second + other.second};
  }
};

// Stores the block's sum in its channel's row of `partials`.
__device__ inline void StoreChannelSum(const Grid& grid, const SumPair& sum, SumPair* partials) {
  const ThreadIndex thread = grid.GetThreadIndex();
  StoreBlockSum(sum, partials + thread.group * grid.tiles + thread.tile);
}

// Sums the offsets from the channel's first element, and their squares. Raw moments would cancel
// where the mean is large.
template <typename T>
__global__ void SumMomentsKernel(Grid grid, ChannelLayout layout, const T* __restrict__ input,
                                 SumPair* __restrict__ partials) {
  const T origin = input[grid.GetThreadIndex().group * layout.inner_count];
  T sum = 0, square_sum = 0;
  ForEachElement(grid, layout, [&](int, Index index) {
    const T offset = input[index] - origin;
    sum += offset;
    square_sum += offset * offset;
  });
  StoreChannelSum(grid, {sum, square_sum}, partials);
}

// A block for each channel.
template <typename T>
__global__ void FinishStatisticsKernel(Grid grid, ChannelLayout layout, BatchNormState<T> state,
                                       const T* input, Index tile_count, const SumPair* partials,
                                       T* mean, T* inverse_deviation) {
  const Index channel = grid.GetThreadIndex().image;
  const SumPair moments = SumRow(partials + channel * tile_count, tile_count);
  if (threadIdx.x != 0) return;
  const double count = layout.outer_count * layout.inner_count, offset = moments.first / count;
  const double variance = Max(moments.second / count - offset * offset, 0.0);
  const double unbiased_variance = count > 1 ? variance * count / (count - 1) : variance;
  mean[channel] = input[channel * layout.inner_count] + offset;
  inverse_deviation[channel] = 1 / sqrt(variance + state.eps);
  const T fraction = state.moving_average_fraction;
  state.mean_sum[channel] = fraction * state.mean_sum[channel] + mean[channel];
  state.variance_sum[channel] = fraction * state.variance_sum[channel] + unbiased_variance;
  if (channel == 0) *state.weight_sum = fraction * *state.weight_sum + 1;
}

template <typename T>
__global__ void ReadStatisticsKernel(Grid grid, BatchNormState<T> state, T* mean,
                                     T* inverse_deviation) {
  const Index channel = grid.GetThreadIndex().item;
  if (channel >= grid.items) return;
  const T factor = *state.weight_sum == 0 ? 0 : 1 / *state.weight_sum;
  mean[channel] = state.mean_sum[channel] * factor;
  inverse_deviation[channel] = 1 / sqrt(state.variance_sum[channel] * factor + state.eps);
}

template <typename T>
void ComputeStatistics(const ChannelLayout& layout, const BatchNormState<T>& state, const T* input,
                       T* mean, T* inverse_deviation) {
  if (state.use_global_stats) {
    return Launch(ReadStatisticsKernel<T>, {1, 1, layout.channel_count}, state, mean,
                  inverse_deviation);
  }
  const Grid grid = MakeElementGrid(layout);
  if (grid.blocks() == 0) return;
  SumPair* partials = GetScratch<SumPair>(Slot::kPartialSums, grid.blocks());
  Launch(SumMomentsKernel<T>, grid, layout, input, partials);
  Launch(FinishStatisticsKernel<T>, {layout.channel_count, 1, kThreads}, layout, state, input,
         grid.tiles, partials, mean, inverse_deviation);
}

// One channel's coefficients of a ChannelTransform.
template <typename T>
struct ChannelCoefficients {
  __device__ ChannelCoefficients(const ChannelTransform<T>& transform, int channel)
      : mean(transform.mean ? transform.mean[channel] : 0),
        inverse_deviation(transform.inverse_deviation ? transform.inverse_deviation[channel] : 1),
        scale(transform.scale ? transform.scale[channel] : 1) {}

  __device__ T Normalize(T value) const { return (value - mean) * inverse_deviation; }

  T mean, inverse_deviation, scale;
};

// The arrays may alias, so a thread loads all its elements before it stores any.
template <typename T>
__global__ void TransformChannelsKernel(Grid grid, ChannelLayout layout,
                                        ChannelTransform<T> transform, const T* input,
                                        T* input_copy, T* output) {
  const int channel = grid.GetThreadIndex().group;
  const ChannelCoefficients<T> coefficients(transform, channel);
  const T shift = transform.shift ? transform.shift[channel] : 0;
  T values[kEntries] = {};
  ForEachElement(grid, layout, [&](int i, Index index) { values[i] = input[index]; });
  ForEachElement(grid, layout, [&](int i, Index index) {
    if (input_copy) input_copy[index] = values[i];
    const T affine = coefficients.Normalize(values[i]) * coefficients.scale + shift;
    output[index] = affine > 0 ? affine : affine * transform.negative_slope;
  });
}

template <typename T>
void TransformChannels(const ChannelLayout& layout, const ChannelTransform<T>& transform,
                       const T* input, T* input_copy, T* output) {
  Launch(TransformChannelsKernel<T>, MakeElementGrid(layout), layout, transform, input, input_copy,
         output);
}

// With g and `normalized` as in kernels.hpp, stores the partial sums of g and g * normalized unless
// `partials` is null, and writes the non-null ones of diffs.input and diffs.normalized. `means`
// holds each channel's means of those two terms, or is null for no correction.
template <typename T>
__global__ void TransformChannelsBackwardKernel(Grid grid, ChannelLayout layout,
                                                ChannelTransform<T> transform, const T* input,
                                                const T* output, const T* output_diff,
                                                const SumPair* means,
                                                ChannelTransformDiffs<T> diffs, SumPair* partials) {
  const int channel = grid.GetThreadIndex().group;
  const ChannelCoefficients<T> coefficients(transform, channel);
  const T mean = means ? means[channel].first : 0, mean_product = means ? means[channel].second : 0;
  T gradients[kEntries] = {}, normalized[kEntries] = {}, sum = 0, product_sum = 0;
  ForEachElement(grid, layout, [&](int i, Index index) {
    gradients[i] = output_diff[index];
    if (output) gradients[i] *= output[index] > 0 ? 1 : transform.negative_slope;
    if (input) normalized[i] = coefficients.Normalize(input[index]);
  });
  ForEachElement(grid, layout, [&](int i, Index index) {
    sum += gradients[i];
    product_sum += gradients[i] * normalized[i];
    if (diffs.normalized) diffs.normalized[index] = gradients[i] * coefficients.scale;
    if (diffs.input) {
      diffs.input[index] = coefficients.inverse_deviation * coefficients.scale *
                           (gradients[i] - mean - normalized[i] * mean_product);
    }
  });
  if (partials) StoreChannelSum(grid, {sum, product_sum}, partials);
}

// A block for each channel. `means` may be null.
template <typename T>
__global__ void FinishChannelSumsKernel(Grid grid, Index tile_count, const SumPair* partials,
                                        double element_count, ChannelTransformDiffs<T> diffs,
                                        SumPair* means) {
  const Index channel = grid.GetThreadIndex().image;
  const SumPair sums = SumRow(partials + channel * tile_count, tile_count);
  if (threadIdx.x != 0) return;
  if (diffs.shift) diffs.shift[channel] += sums.first;
  if (diffs.scale) diffs.scale[channel] += sums.second;
  if (means) means[channel] = {sums.first / element_count, sums.second / element_count};
}

template <typename T>
void TransformChannelsBackward(const ChannelLayout& layout, const ChannelTransform<T>& transform,
                               bool batch_statistics, const T* input, const T* output,
                               const T* output_diff, const ChannelTransformDiffs<T>& diffs) {
  const Grid grid = MakeElementGrid(layout);
  if (grid.blocks() == 0) return;
  const bool has_correction = batch_statistics && diffs.input;
  const auto launch = [&](const SumPair* means, const ChannelTransformDiffs<T>& results,
                          SumPair* partials) {
    Launch(TransformChannelsBackwardKernel<T>, grid, layout, transform,
           has_correction || diffs.scale ? input : nullptr,
           transform.negative_slope == 1 ? nullptr : output, output_diff, means, results, partials);
  };
  if (!has_correction && !diffs.scale && !diffs.shift) return launch(nullptr, diffs, nullptr);
  SumPair* partials = GetScratch<SumPair>(Slot::kPartialSums, grid.blocks() + grid.groups);
  SumPair* means = has_correction ? partials + grid.blocks() : nullptr;
  // The correction needs the sums, and so a second pass.
  launch(nullptr, has_correction ? ChannelTransformDiffs<T>{} : diffs, partials);
  Launch(FinishChannelSumsKernel<T>, {grid.groups, 1, kThreads}, grid.tiles, partials,
         double(grid.items), diffs, means);
  if (has_correction) launch(means, diffs, nullptr);
}

template <typename T>
void ConvolveAndTransform(const Convolution& shape, const T* input, const T* mask, const T* weights,
                          const T* bias, const ChannelTransform<T>& transform,
                          T* convolution_output, T* output) {
  T* intermediate = convolution_output ? convolution_output : output;
  Convolve(shape, input, mask, weights, bias, intermediate);
  TransformChannels<T>({shape.images, shape.filters, shape.window.outputs()}, transform,
                       intermediate, nullptr, output);
}

}  // namespace segaware::gpu
