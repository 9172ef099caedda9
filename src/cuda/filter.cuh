// The bilateral filter's pass (thesis Eq. 3.4) and its gradients. A thread takes one pixel and a
// few channels or taps; bound by reading the mask from memory, and then by loads from L1.
#pragma once

#include "taps.cuh"

namespace segaware::gpu {

// The neighbor at tap k saw this pixel at the mirrored tap, so the gradient is a filter too.
template <bool kMirrored, typename T>
__global__ void FilterKernel(Grid grid, Windows shape, const T* __restrict__ input,
                             const T* __restrict__ mask, T* __restrict__ output) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= grid.items) return;
  const Index plane = grid.items;
  const int taps = shape.window.taps();
  const int first = thread.group * kChannels, count = shape.channels - first;
  const Index planes = (Index{thread.image} * shape.channels + first) * plane;
  const T* weights = mask + Index{thread.image} * taps * plane;
  T sums[kChannels] = {};
  ForEachTap(shape.window, GetInputPixel(shape.window, thread.item), [&](int k, int other) {
    if (other < 0) return;
    const T weight = weights[kMirrored ? (taps - 1 - k) * plane + other : k * plane + thread.item];
    ForEachChannel(count, [&](int c) { sums[c] += weight * input[planes + c * plane + other]; });
  });
  ForEachChannel(count, [&](int c) { output[planes + c * plane + thread.item] = sums[c]; });
}

template <typename T>
void Filter(const Windows& shape, const T* input, const T* mask, T* output) {
  Launch(FilterKernel<false, T>, MakeChannelGrid(shape), shape, input, mask, output);
}

template <typename T>
void FilterBackwardData(const Windows& shape, const T* mask, const T* output_diff, T* input_diff) {
  Launch(FilterKernel<true, T>, MakeChannelGrid(shape), shape, output_diff, mask, input_diff);
}

template <typename T>
__global__ void FilterBackwardMaskKernel(Grid grid, Windows shape, const T* __restrict__ input,
                                         const T* __restrict__ output_diff, bool accumulate,
                                         T* __restrict__ mask_diff) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= grid.items) return;
  const Index plane = grid.items, planes = Index{thread.image} * shape.channels * plane;
  T* destination = mask_diff + Index{thread.image} * shape.window.taps() * plane + thread.item;
  SumOverChannels(
      shape, GetOutputPixel(shape.window, thread.item), thread.group,
      output_diff + planes + thread.item, input + planes, [](T a, T b) { return a * b; },
      [&](int k, bool inside, T sum) {
        destination[k * plane] = (accumulate ? destination[k * plane] : 0) + (inside ? sum : 0);
      });
}

template <typename T>
void FilterBackwardMask(const Windows& shape, const T* input, const T* output_diff, bool accumulate,
                        T* mask_diff) {
  Launch(FilterBackwardMaskKernel<T>, MakeTapGrid(shape), shape, input, output_diff, accumulate,
         mask_diff);
}

}  // namespace segaware::gpu
