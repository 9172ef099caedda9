// The plain and the masked convolution by cuBLAS. In general that is one matrix product for each
// chunk, which runs on from image to image, so that small planes still make large products. Bound
// by cuBLAS, or with few filters by writing and reading the chunk.
#pragma once

#include "im2col.cuh"

namespace segaware::gpu {

// The three operands, with one matrix for each group.
template <typename T>
Matrices<T> GetWeightMatrices(const Convolution& shape, const T* weights) {
  return {weights, shape.filters / shape.groups,
          shape.channels / shape.groups * shape.window.taps()};
}

template <typename T>
Matrices<T> GetColumnMatrices(const Convolution& shape, const Im2colWorkspace<T>& workspace) {
  return {workspace.col_buffer, shape.channels / shape.groups * shape.window.taps(),
          workspace.width};
}

template <typename T>
Matrices<T> GetOutputMatrices(const Convolution& shape, const Im2colWorkspace<T>& workspace) {
  return {workspace.output_buffer, shape.filters / shape.groups, workspace.width};
}

template <typename T>
void ConvolveWithIm2col(const Convolution& shape, const T* input, const T* mask, const T* weights,
                        const T* bias, T* output) {
  ForEachIm2colChunk<T>(
      shape, RowOrder::kByChannel, shape.filters, [&](const Im2colWorkspace<T>& workspace) {
        PackColumns(shape, workspace, input, mask);
        Multiply(shape.groups, GetWeightMatrices(shape, weights),
                 GetColumnMatrices(shape, workspace), T{0}, workspace.output_buffer);
        UnpackOutputs(shape, workspace, bias, output);
      });
}

template <typename T>
void ConvolveBackwardWithIm2col(const Convolution& shape, const T* input, const T* mask,
                                const T* weights, const T* output_diff,
                                const ConvolutionDiffs<T>& diffs) {
  Index written = 0;
  ForEachIm2colChunk<T>(
      shape, RowOrder::kByChannel, shape.filters, [&](const Im2colWorkspace<T>& workspace) {
        PackOutputs(shape, workspace, output_diff);
        if (diffs.weights) {
          PackColumns(shape, workspace, input, mask);
          Multiply(shape.groups, GetOutputMatrices(shape, workspace),
                   GetColumnMatrices(shape, workspace).Transposed(), T{1}, diffs.weights);
        }
        if (diffs.input || diffs.mask) {
          Multiply(shape.groups, GetWeightMatrices(shape, weights).Transposed(),
                   GetOutputMatrices(shape, workspace), T{0}, workspace.col_buffer);
          written =
              GatherColumnDiffs(shape, workspace, written, input, mask, diffs.input, diffs.mask);
        }
      });
}

// Whether each image is already the matrix that a chunk would hold, and large enough to be one.
inline bool IsPointwise(const Convolution& shape, bool is_masked) {
  constexpr int kMinPlaneSize = 256;
  return !is_masked && shape.groups == 1 && shape.window.taps() == 1 && shape.window.keeps_size() &&
         shape.window.inputs() >= kMinPlaneSize;
}

template <typename T>
__global__ void FillWithBiasKernel(Grid grid, const T* __restrict__ bias, T* __restrict__ output) {
  const ThreadIndex thread = grid.GetThreadIndex();
  T* plane = output + (thread.image * grid.groups + thread.group) * grid.items;
  ForEachEntry(grid, thread, [&](Index i) { plane[i] = bias[thread.group]; });
}

template <typename T>
void ConvolvePointwise(const Convolution& shape, const T* input, const T* weights, const T* bias,
                       T* output) {
  const int plane_size = shape.window.inputs();
  if (bias) {
    Launch(FillWithBiasKernel<T>, {shape.images, shape.filters, plane_size, kEntries}, bias,
           output);
  }
  Multiply(shape.images, GetWeightMatrices(shape, weights).Broadcast(),
           {input, shape.channels, plane_size}, T(bias ? 1 : 0), output);
}

template <typename T>
void ConvolveBackwardPointwise(const Convolution& shape, const T* input, const T* weights,
                               const T* output_diff, const ConvolutionDiffs<T>& diffs) {
  const int plane_size = shape.window.inputs();
  for (Index image = 0; diffs.weights && image < shape.images; ++image) {
    const Matrices<T> planes{input + image * shape.channels * plane_size, shape.channels,
                             plane_size};
    Multiply(1, {output_diff + image * shape.filters * plane_size, shape.filters, plane_size},
             planes.Transposed(), T{1}, diffs.weights);
  }
  if (diffs.input) {
    Multiply(shape.images, GetWeightMatrices(shape, weights).Transposed().Broadcast(),
             {output_diff, shape.filters, plane_size}, T{0}, diffs.input);
  }
}

}  // namespace segaware::gpu
