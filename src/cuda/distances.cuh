// Distances and parities between each window's center and its taps. A thread takes one pixel and a
// few taps (forward) or channels (backward); both are bound by loads from L1.
#pragma once

#include "taps.cuh"

namespace segaware::gpu {

template <bool kL1, typename T>
__global__ void DistancesKernel(Grid grid, Windows shape, bool root,
                                const T* __restrict__ embedding, T* __restrict__ distances) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= grid.items) return;
  const Window& window = shape.window;
  const Pixel output = GetOutputPixel(window, thread.item);
  const int center = window.input(output.y, output.x, window.center());
  const T* planes = embedding + Index{thread.image} * shape.channels * window.inputs();
  T* destination = distances + Index{thread.image} * window.taps() * grid.items + thread.item;
  SumOverChannels(
      shape, output, thread.group, planes + Max(center, 0), planes,
      [](T a, T b) { return kL1 ? fabs(a - b) : (a - b) * (a - b); },
      [&](int k, bool inside, T sum) {
        const bool is_paired = inside && center >= 0 && k != window.center();
        destination[k * grid.items] = !is_paired ? 0 : root ? sqrt(sum) : sum;
      });
}

template <typename T>
void Distances(const Windows& shape, Norm norm, const T* embedding, T* distances) {
  Launch(norm == Norm::kL1 ? DistancesKernel<true, T> : DistancesKernel<false, T>,
         MakeTapGrid(shape), shape, norm == Norm::kL2, embedding, distances);
}

// Each input gathers from the pairs that it is in, as their center or as their tap.
template <bool kL1, typename T>
__global__ void DistancesBackwardKernel(Grid grid, Windows shape, bool root,
                                        const T* __restrict__ embedding,
                                        const T* __restrict__ distances,
                                        const T* __restrict__ distances_diff,
                                        T* __restrict__ embedding_diff) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= grid.items) return;
  const Window& window = shape.window;
  const int taps = window.taps(), center = window.center();
  const Index inputs = grid.items, outputs = window.outputs();
  const int first = thread.group * kChannels, count = shape.channels - first;
  const Index planes = (Index{thread.image} * shape.channels + first) * inputs;
  const auto pair = [&](int k, Index output) {
    return (Index{thread.image} * taps + k) * outputs + output;
  };

  T center_value[kChannels] = {}, sums[kChannels] = {};
  ForEachChannel(count,
                 [&](int c) { center_value[c] = embedding[planes + c * inputs + thread.item]; });
  // Adds the gradient of distances[index], which lies between this input and `other`.
  const auto add_pair_gradient = [&](int other, Index index, T diff) {
    const T gradient_scale = kL1                     ? diff
                             : !root                 ? 2 * diff
                             : distances[index] == 0 ? 0
                                                     : diff / distances[index];
    ForEachChannel(count, [&](int c) {
      const T difference = center_value[c] - embedding[planes + c * inputs + other];
      sums[c] += !kL1              ? gradient_scale * difference
                 : difference == 0 ? 0
                 : difference > 0  ? gradient_scale
                                   : -gradient_scale;
    });
  };

  const Pixel pixel = GetInputPixel(window, thread.item);
  if (window.symmetric()) {  // The two pairs of p and q have one distance, so they share a term.
    ForEachTap(window, pixel, [&](int k, int other) {
      if (k == center || other < 0) return;
      const Index index = pair(k, thread.item);
      add_pair_gradient(other, index,
                        distances_diff[index] + distances_diff[pair(taps - 1 - k, other)]);
    });
  } else {
    ForEachReader(window, pixel, [&](int tap, Pixel output) {
      const auto add_tap_gradient = [&](int k, int other) {
        if (k == center || other < 0) return;
        const Index index = pair(k, GetOutputIndex(window, output));
        add_pair_gradient(other, index, distances_diff[index]);
      };
      if (tap == center) {
        ForEachTap(window, output, add_tap_gradient);
      } else {
        add_tap_gradient(tap, window.input(output.y, output.x, center));
      }
    });
  }
  ForEachChannel(count,
                 [&](int c) { embedding_diff[planes + c * inputs + thread.item] = sums[c]; });
}

template <typename T>
void DistancesBackward(const Windows& shape, Norm norm, const T* embedding, const T* distances,
                       const T* distances_diff, T* embedding_diff) {
  Launch(norm == Norm::kL1 ? DistancesBackwardKernel<true, T> : DistancesBackwardKernel<false, T>,
         MakeChannelGrid(shape), shape, norm == Norm::kL2, embedding, distances, distances_diff,
         embedding_diff);
}

template <typename T>
__global__ void ParitiesKernel(Grid grid, Window window, T void_label, const T* __restrict__ labels,
                               T* __restrict__ parities) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= grid.items) return;
  const T* plane = labels + Index{thread.image} * window.inputs();
  const auto get_label = [&](int input) { return input < 0 ? void_label : plane[input]; };
  const Pixel output = GetOutputPixel(window, thread.item);
  const T center_label = get_label(window.input(output.y, output.x, window.center()));
  T* destination = parities + Index{thread.image} * window.taps() * grid.items + thread.item;
  ForEachTap(window, output, [&](int k, int input) {
    const T other = get_label(input);
    const bool counted = center_label != void_label && other != void_label;
    destination[k * grid.items] = !counted                ? T{kNotCounted}
                                  : center_label == other ? T{kSame}
                                                          : T{kDifferent};
  });
}

template <typename T>
void Parities(const Windows& shape, T void_label, const T* labels, T* parities) {
  Launch(ParitiesKernel<T>, {shape.images, 1, shape.window.outputs()}, shape.window, void_label,
         labels, parities);
}

}  // namespace segaware::gpu
