// The embedding's hinge and the softmax loss. A thread takes a few pairs, or one pixel; bound by
// memory. Each forward pass waits for the device once, to return its sums.
#pragma once

#include <cfloat>

#include "../labels.hpp"
#include "softmax.cuh"
#include "sums.cuh"

namespace segaware::gpu {

struct HingeSum {
  double same, different, same_count, different_count;

  __device__ HingeSum operator+(const HingeSum& other) const {
    return {same + other.same, different + other.different, same_count + other.same_count,
            different_count + other.different_count};
  }
};

// The distance by which a pair exceeds its margin; negative within it.
template <typename T>
__device__ T ComputeMarginViolation(const Hinge& hinge, T distance, T parity) {
  return parity > 0 ? distance - T(hinge.alpha) : T(hinge.beta) - distance;
}

template <typename T>
__global__ void HingeKernel(Grid grid, Hinge hinge, const T* __restrict__ distances,
                            const T* __restrict__ parities, HingeSum* __restrict__ partials) {
  const ThreadIndex thread = grid.GetThreadIndex();
  T same = 0, different = 0, same_count = 0, different_count = 0;
  ForEachEntry(grid, thread, [&](Index i) {
    const Index index = thread.image * hinge.entries + i;
    const T parity = parities[index],
            loss = Max(ComputeMarginViolation(hinge, distances[index], parity), T{0});
    same += parity > 0 ? loss : 0;
    different += parity == 0 ? loss : 0;
    same_count += parity > 0;
    different_count += parity == 0;
  });
  StoreBlockSum<HingeSum>({same, different, same_count, different_count}, partials + blockIdx.x);
}

template <typename T>
void HingeSums(const Hinge& hinge, const T* distances, const T* parities, ByParity* host_sums,
               ByParity* host_counts) {
  const Grid grid{hinge.images, 1, hinge.entries, kEntries};
  HingeSum* partials = GetScratch<HingeSum>(Slot::kPartialSums, grid.blocks());
  Launch(HingeKernel<T>, grid, hinge, distances, parities, partials);
  for (const HingeSum& image : CopyRowSumsToHost(hinge.images, grid.tiles, partials)) {
    *host_sums++ = {image.same, image.different};
    *host_counts++ = {image.same_count, image.different_count};
  }
}

template <typename T>
__global__ void HingeBackwardKernel(Grid grid, Hinge hinge, const T* __restrict__ distances,
                                    const T* __restrict__ parities,
                                    const ByParity* __restrict__ weights,
                                    T* __restrict__ distances_diff) {
  const ThreadIndex thread = grid.GetThreadIndex();
  const T same_slope = weights[thread.image].same,
          different_slope = -weights[thread.image].different;
  ForEachEntry(grid, thread, [&](Index i) {
    const Index index = thread.image * hinge.entries + i;
    const T parity = parities[index], slope = parity > 0    ? same_slope
                                              : parity == 0 ? different_slope
                                                            : 0;
    distances_diff[index] = ComputeMarginViolation(hinge, distances[index], parity) > 0 ? slope : 0;
  });
}

template <typename T>
void HingeBackward(const Hinge& hinge, const T* distances, const T* parities,
                   const ByParity* host_weights, T* distances_diff) {
  ByParity* weights = GetScratch<ByParity>(Slot::kTransfer, hinge.images);
  Check(cudaMemcpy(weights, host_weights, hinge.images * sizeof(ByParity), cudaMemcpyHostToDevice));
  Launch(HingeBackwardKernel<T>, {hinge.images, 1, hinge.entries, kEntries}, hinge, distances,
         parities, weights, distances_diff);
}

struct SoftmaxSum {
  double loss, weight, bad_labels, bad_label;

  __device__ SoftmaxSum operator+(const SoftmaxSum& other) const {
    return {loss + other.loss, weight + other.weight, bad_labels + other.bad_labels,
            bad_labels > 0 ? bad_label : other.bad_label};
  }
};

template <typename T>
__global__ void SoftmaxLossKernel(Grid grid, Classification shape, const T* __restrict__ scores,
                                  const T* __restrict__ labels, const T* __restrict__ class_weights,
                                  T* __restrict__ probabilities,
                                  SoftmaxSum* __restrict__ partials) {
  const ThreadIndex thread = grid.GetThreadIndex();
  SoftmaxSum thread_sum = {};
  if (thread.item < grid.items) {
    const Index plane = shape.pixels, first = GetFirstClassIndex(shape, thread);
    T* destination = probabilities + first;
    ComputePixelSoftmax(shape, scores + first, destination);
    const T label = labels[thread.image * plane + thread.item];
    const int target = ClassOf(shape, label);
    if (target == kBadLabel) thread_sum = {0, 0, 1, label};
    if (target >= 0) {
      const T weight = class_weights ? class_weights[target] : 1;
      thread_sum = {-weight * log(Max(destination[target * plane], T{FLT_MIN})), weight, 0, 0};
    }
  }
  StoreBlockSum(thread_sum, partials + blockIdx.x);
}

template <typename T>
ClassificationLoss SoftmaxLoss(const Classification& shape, const T* scores, const T* labels,
                               const T* class_weights, T* probabilities) {
  const Grid grid{shape.images, 1, shape.pixels};
  SoftmaxSum* partials = GetScratch<SoftmaxSum>(Slot::kPartialSums, grid.blocks());
  Launch(SoftmaxLossKernel<T>, grid, shape, scores, labels, class_weights, probabilities, partials);
  const SoftmaxSum total = CopyRowSumsToHost(1, grid.blocks(), partials).front();
  return {total.loss, total.weight, total.bad_labels > 0, total.bad_label};
}

template <typename T>
__global__ void SoftmaxLossBackwardKernel(Grid grid, Classification shape,
                                          const T* __restrict__ probabilities,
                                          const T* __restrict__ labels,
                                          const T* __restrict__ class_weights, T scale,
                                          T* __restrict__ scores_diff) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= grid.items) return;
  const Index plane = shape.pixels, first = GetFirstClassIndex(shape, thread);
  const int target = ClassOf(shape, labels[thread.image * plane + thread.item]);
  const T weight = target < 0 ? 0 : class_weights ? scale * class_weights[target] : scale;
  for (int c = 0; c < shape.classes; ++c) {
    scores_diff[first + c * plane] = weight * (probabilities[first + c * plane] - (c == target));
  }
}

template <typename T>
void SoftmaxLossBackward(const Classification& shape, const T* probabilities, const T* labels,
                         const T* class_weights, T scale, T* scores_diff) {
  Launch(SoftmaxLossBackwardKernel<T>, {shape.images, 1, shape.pixels}, shape, probabilities,
         labels, class_weights, scale, scores_diff);
}

}  // namespace segaware::gpu
