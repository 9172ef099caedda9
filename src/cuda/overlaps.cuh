// The sums of the Dice loss. A thread takes a few pixels of one class; bound by memory. The forward
// pass waits for the device once, to return its sums.
#pragma once

#include <algorithm>

#include "../labels.hpp"
#include "sums.cuh"

namespace segaware::gpu {

template <typename T>
__global__ void SumOverlapsKernel(Grid grid, Classification shape,
                                  const T* __restrict__ probabilities, const T* __restrict__ labels,
                                  ClassOverlap* __restrict__ partials) {
  const ThreadIndex thread = grid.GetThreadIndex();
  const Index plane = shape.pixels, row = Index{thread.image} * shape.classes + thread.group;
  T intersection = 0, predicted = 0, labeled = 0;
  ForEachEntry(grid, thread, [&](Index i) {
    const int target = ClassOf(shape, labels[thread.image * plane + i]);
    const T probability = probabilities[row * plane + i];
    intersection += target == thread.group ? probability : 0;
    predicted += target >= 0 ? probability : 0;
    labeled += target == thread.group;
  });
  StoreBlockSum<ClassOverlap>({intersection, predicted, labeled},
                              partials + row * grid.tiles + thread.tile);
}

template <typename T>
void SumOverlaps(const Classification& shape, const T* probabilities, const T* labels,
                 ClassOverlap* host_overlaps) {
  const Grid grid{shape.images, shape.classes, shape.pixels, kEntries};
  ClassOverlap* partials = GetScratch<ClassOverlap>(Slot::kPartialSums, grid.blocks());
  Launch(SumOverlapsKernel<T>, grid, shape, probabilities, labels, partials);
  const auto totals = CopyRowSumsToHost(grid.images * grid.groups, grid.tiles, partials);
  std::copy(totals.begin(), totals.end(), host_overlaps);
}

template <typename T>
__global__ void SumOverlapsBackwardKernel(Grid grid, Classification shape,
                                          const T* __restrict__ labels,
                                          const ClassOverlap* __restrict__ overlaps_diff,
                                          T* __restrict__ probabilities_diff) {
  const ThreadIndex thread = grid.GetThreadIndex();
  const Index plane = shape.pixels, row = Index{thread.image} * shape.classes + thread.group;
  const T labeled_diff = overlaps_diff[row].intersection + overlaps_diff[row].predicted;
  const T other_diff = overlaps_diff[row].predicted;
  ForEachEntry(grid, thread, [&](Index i) {
    const int target = ClassOf(shape, labels[thread.image * plane + i]);
    probabilities_diff[row * plane + i] = target == thread.group ? labeled_diff
                                          : target >= 0          ? other_diff
                                                                 : 0;
  });
}

template <typename T>
void SumOverlapsBackward(const Classification& shape, const T* labels,
                         const ClassOverlap* host_overlaps_diff, T* probabilities_diff) {
  const Index row_count = Index{shape.images} * shape.classes;
  ClassOverlap* overlaps_diff = GetScratch<ClassOverlap>(Slot::kTransfer, row_count);
  Check(cudaMemcpy(overlaps_diff, host_overlaps_diff, row_count * sizeof(ClassOverlap),
                   cudaMemcpyHostToDevice));
  Launch(SumOverlapsBackwardKernel<T>, {shape.images, shape.classes, shape.pixels, kEntries}, shape,
         labels, overlaps_diff, probabilities_diff);
}

}  // namespace segaware::gpu
