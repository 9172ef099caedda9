// The softmax over classes. A thread takes one pixel; bound by memory.
#pragma once

#include "grid.cuh"

namespace segaware::gpu {

// The index of class 0 at a thread's pixel.
__device__ inline Index GetFirstClassIndex(const Classification& shape, const ThreadIndex& thread) {
  return Index{thread.image} * shape.classes * shape.pixels + thread.item;
}

// `source` may be `destination`.
template <typename T>
__device__ void ComputePixelSoftmax(const Classification& shape, const T* source, T* destination) {
  const Index plane = shape.pixels;
  T maximum = *source, sum = 0;
  for (int c = 0; c < shape.classes; ++c) maximum = Max(maximum, source[c * plane]);
  for (int c = 0; c < shape.classes; ++c) sum += exp(source[c * plane] - maximum);
  const T scale = 1 / sum;
  for (int c = 0; c < shape.classes; ++c)
    destination[c * plane] = exp(source[c * plane] - maximum) * scale;
}

template <typename T>
__global__ void SoftmaxKernel(Grid grid, Classification shape, const T* scores, T* probabilities) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= grid.items) return;
  const Index first = GetFirstClassIndex(shape, thread);
  ComputePixelSoftmax(shape, scores + first, probabilities + first);
}

template <typename T>
void Softmax(const Classification& shape, const T* scores, T* probabilities) {
  Launch(SoftmaxKernel<T>, {shape.images, 1, shape.pixels}, shape, scores, probabilities);
}

template <typename T>
__global__ void SoftmaxBackwardKernel(Grid grid, Classification shape, const T* probabilities,
                                      T* diff) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= grid.items) return;
  const Index plane = shape.pixels;
  const T* q = probabilities + GetFirstClassIndex(shape, thread);
  T* g = diff + GetFirstClassIndex(shape, thread);
  T mean = 0;
  for (int c = 0; c < shape.classes; ++c) mean += q[c * plane] * g[c * plane];
  for (int c = 0; c < shape.classes; ++c) g[c * plane] = q[c * plane] * (g[c * plane] - mean);
}

template <typename T>
void SoftmaxBackward(const Classification& shape, const T* probabilities, T* diff) {
  Launch(SoftmaxBackwardKernel<T>, {shape.images, 1, shape.pixels}, shape, probabilities, diff);
}

}  // namespace segaware::gpu
