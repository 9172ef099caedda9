// Distances to masks (thesis Eq. 3.3) and back. A thread takes one window; bound by memory.
#pragma once

#include "sums.cuh"
#include "taps.cuh"

namespace segaware::gpu {

// Calls body(tap, index in an N x K x P array, is_valid) for each tap of a
// window.
template <typename Body>
__device__ void ForEachMaskEntry(const Masking& shape, Index image, int output, Body body) {
  const Window& window = shape.window;
  const Index plane = window.outputs(), first = image * window.taps() * plane + output;
  const int excluded = shape.exclude_center ? window.center() : -1;
  ForEachTap(window, GetOutputPixel(window, output),
             [&](int k, int input) { body(k, first + k * plane, input >= 0 && k != excluded); });
}

// The sum of a normalized mask that has `count` valid taps.
__device__ inline int GetMaskTotal(const Masking& shape, int count) {
  return shape.normalization == Normalization::kMean ? Max(count, 1) : 1;
}

// The mask of one window, whose weights are computed from the distances on demand.
template <typename T>
class WindowMask {
 public:
  __device__ WindowMask(const Masking& shape, Index image, int output, T lambda, const T* distances)
      : shape_(shape), image_(image), output_(output), lambda_(lambda), distances_(distances) {
    if (shape.normalization == Normalization::kNone) return;
    ForEachMaskEntry(shape, image, output, [&](int, Index index, bool is_valid) {
      const T distance = distances[index];
      const bool has_more_weight =
          lambda >= 0 ? distance < max_weight_distance_ : distance > max_weight_distance_;
      if (is_valid && (count_ == 0 || has_more_weight)) max_weight_distance_ = distance;
      count_ += is_valid;
    });
    T sum = 0;
    ForEach([&](int, Index, T weight) { sum += weight; });
    if (count_ > 0) scale_ = total() / sum;
  }

  __device__ int total() const { return GetMaskTotal(shape_, count_); }

  // Calls body(tap, index in an N x K x P array, weight) for each tap.
  template <typename Body>
  __device__ void ForEach(Body body) const {
    ForEachMaskEntry(shape_, image_, output_, [&](int k, Index index, bool is_valid) {
      const T weight = scale_ * exp(lambda_ * (max_weight_distance_ - distances_[index]));
      body(k, index, is_valid ? weight : 0);
    });
  }

 private:
  const Masking& shape_;
  Index image_;
  int output_;
  T lambda_;
  const T* distances_;
  int count_ = 0;
  // Subtracting this distance keeps every exponent at or below 0 for any hardness.
  T max_weight_distance_ = 0, scale_ = 1;
};

template <typename T>
__global__ void MaskKernel(Grid grid, Masking shape, const T* __restrict__ hardness,
                           const T* __restrict__ distances, T* __restrict__ mask) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= grid.items) return;
  const WindowMask<T> window(shape, thread.image, thread.item, *hardness, distances);
  window.ForEach([&](int, Index index, T weight) { mask[index] = weight; });
}

template <typename T>
void MakeMask(const Masking& shape, const T* hardness, const T* distances, T* mask) {
  Launch(MaskKernel<T>, {shape.images, 1, shape.window.outputs()}, shape, hardness, distances,
         mask);
}

// With u the mask's gradient, the exponents' is z_k = m_k (u_k - sum(m u) / sum(m)), or m_k u_k for
// a mask that is not normalized.
template <typename T>
__global__ void MaskBackwardKernel(Grid grid, Masking shape, const T* __restrict__ hardness,
                                   const T* __restrict__ distances, const T* __restrict__ mask,
                                   T* __restrict__ diff, double* __restrict__ partials) {
  const ThreadIndex thread = grid.GetThreadIndex();
  T hardness_diff = 0;
  if (thread.item < grid.items) {
    T mean = 0;
    if (shape.normalization != Normalization::kNone) {
      int count = 0;
      ForEachMaskEntry(shape, thread.image, thread.item, [&](int, Index index, bool is_valid) {
        mean += mask[index] * diff[index];
        count += is_valid;
      });
      mean /= GetMaskTotal(shape, count);
    }
    const T lambda = *hardness;
    ForEachMaskEntry(shape, thread.image, thread.item, [&](int, Index index, bool) {
      const T z = mask[index] * (diff[index] - mean);
      hardness_diff -= z * distances[index];
      diff[index] = -lambda * z;
    });
  }
  StoreBlockSum<double>(hardness_diff, partials + blockIdx.x);
}

template <typename T>
void MaskBackward(const Masking& shape, const T* hardness, const T* distances, const T* mask,
                  T* diff, T* hardness_diff) {
  const Grid grid{shape.images, 1, shape.window.outputs()};
  double* partials = GetScratch<double>(Slot::kPartialSums, grid.blocks());
  Launch(MaskBackwardKernel<T>, grid, shape, hardness, distances, mask, diff, partials);
  if (hardness_diff) AddRowSums(1, grid.blocks(), partials, hardness_diff);
}

}  // namespace segaware::gpu
