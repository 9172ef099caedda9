// The masked convolution with a hardness for each filter. The mask cannot go into the chunk, so
// cuBLAS takes the product tap by tap, and a thread for each column and filter then masks and
// sums the taps' products. No mask is stored. Bound by writing and reading those products.
#pragma once

#include "im2col.cuh"
#include "mask.cuh"

namespace segaware::gpu {

// Between Caffe's filters x channels x K and K x filters x channels. The inverse accumulates.
template <bool kInverse, typename T>
__global__ void ReorderWeightsKernel(Grid grid, const T* __restrict__ source,
                                     T* __restrict__ destination) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= grid.items) return;
  const Index caffe_index = thread.item * grid.groups + thread.group;
  const Index by_tap = thread.group * grid.items + thread.item;
  if (kInverse) {
    destination[caffe_index] += source[by_tap];
  } else {
    destination[by_tap] = source[caffe_index];
  }
}

// The weights, and storage for their gradient, with one matrix for each tap and group.
template <typename T>
struct TapWeights {
  TapWeights(const Convolution& shape, const T* weights)
      : count(shape.window.taps() * shape.groups),
        filters(shape.filters / shape.groups),
        channels(shape.channels / shape.groups),
        grid{1, shape.window.taps(), Index{shape.filters} * channels},
        data(GetScratch<T>(Slot::kWeights, 2 * grid.groups * grid.items)),
        diff(data + grid.groups * grid.items) {
    Launch(ReorderWeightsKernel<false, T>, grid, weights, data);
  }

  Matrices<T> matrices() const { return {data, filters, channels}; }
  Matrices<T> GetColumnMatrices(const Im2colWorkspace<T>& workspace) const {
    return {workspace.col_buffer, channels, workspace.width};
  }

  int count, filters, channels;
  Grid grid;
  T *data, *diff;
};

// workspace.output_buffer holds the products, as K x filters x width.
template <typename T>
__global__ void MaskProductsKernel(Grid grid, PerFilter<T> params, Im2colWorkspace<T> workspace,
                                   const T* __restrict__ bias, T* __restrict__ output) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= workspace.count) return;
  const Index f = thread.group, filters = params.shape.filters;
  const Column column = LocateColumn(params.shape.window, workspace.first + thread.item);
  const WindowMask<T> mask(params.masking, column.image, column.output, params.hardness[f],
                           params.distances);
  T sum = bias ? bias[f] : 0;
  mask.ForEach([&](int k, Index, T weight) {
    sum += weight * workspace.output_buffer[(k * filters + f) * workspace.width + thread.item];
  });
  output[(column.image * filters + f) * params.shape.window.outputs() + column.output] = sum;
}

template <typename T>
void ConvolvePerFilter(const PerFilter<T>& params, const T* bias, T* output) {
  const Convolution& shape = params.shape;
  const TapWeights<T> weights(shape, params.weights);
  const Index products = Index{shape.window.taps()} * shape.filters;
  ForEachIm2colChunk<T>(
      shape, RowOrder::kByTap, products, [&](const Im2colWorkspace<T>& workspace) {
        PackColumns<T>(shape, workspace, params.input, nullptr);
        Multiply(weights.count, weights.matrices(), weights.GetColumnMatrices(workspace), T{0},
                 workspace.output_buffer);
        Launch(MaskProductsKernel<T>, {1, shape.filters, workspace.count}, params, workspace, bias,
               output);
      });
}

// With g the output's gradient, fills workspace.output_buffer with the products' gradients, g m_k.
// Unless it is null, `products` goes from t_k to the distance's gradient through that filter,
// -hardness z_k, where z_k = g m_k (t_k - sum(m t) / sum(m)) as in MaskBackwardKernel.
template <typename T>
__global__ void MaskOutputDiffKernel(Grid grid, PerFilter<T> params, Im2colWorkspace<T> workspace,
                                     const T* __restrict__ output_diff, T* __restrict__ products,
                                     double* __restrict__ partials) {
  const ThreadIndex thread = grid.GetThreadIndex();
  const Window& window = params.shape.window;
  const Index f = thread.group, filters = params.shape.filters;
  const auto entry = [&](int k) { return (k * filters + f) * workspace.width + thread.item; };
  T hardness_diff = 0;
  if (thread.item < workspace.count) {
    const Column column = LocateColumn(window, workspace.first + thread.item);
    const T lambda = params.hardness[f];
    const WindowMask<T> mask(params.masking, column.image, column.output, lambda, params.distances);
    const T g = output_diff[(column.image * filters + f) * window.outputs() + column.output];
    T mean = 0;
    if (products && params.masking.normalization != Normalization::kNone) {
      mask.ForEach([&](int k, Index, T weight) { mean += weight * products[entry(k)]; });
      mean /= mask.total();
    }
    mask.ForEach([&](int k, Index index, T weight) {
      workspace.output_buffer[entry(k)] = g * weight;
      if (!products) return;
      const T z = g * weight * (products[entry(k)] - mean);
      hardness_diff -= z * params.distances[index];
      products[entry(k)] = -lambda * z;
    });
  } else if (thread.item < workspace.width) {
    for (int k = 0; k < window.taps(); ++k) workspace.output_buffer[entry(k)] = 0;
  }
  StoreBlockSum<double>(hardness_diff, partials + f * grid.tiles + thread.tile);
}

// A thread for each column and tap.
template <typename T>
__global__ void SumOverFiltersKernel(Grid grid, Convolution shape, Im2colWorkspace<T> workspace,
                                     const T* __restrict__ by_filter, T* __restrict__ sums) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= workspace.count) return;
  const Index k = thread.group;
  T sum = 0;
#pragma unroll 8
  for (int f = 0; f < shape.filters; ++f) {
    sum += by_filter[(k * shape.filters + f) * workspace.width + thread.item];
  }
  const Column column = LocateColumn(shape.window, workspace.first + thread.item);
  sums[(column.image * shape.window.taps() + k) * shape.window.outputs() + column.output] = sum;
}

template <typename T>
void ConvolvePerFilterBackward(const PerFilter<T>& params, const T* output_diff, T* input_diff,
                               T* distances_diff, T* weights_diff, T* hardness_diff) {
  const Convolution& shape = params.shape;
  const TapWeights<T> weights(shape, params.weights);
  const Index rows = Index{shape.window.taps()} * shape.filters;
  const bool needs_mask_diff = distances_diff || hardness_diff;
  Index written = 0;
  ForEachIm2colChunk<T>(
      shape, RowOrder::kByTap, 2 * rows, [&](const Im2colWorkspace<T>& workspace) {
        const Matrices<T> windows = weights.GetColumnMatrices(workspace);
        const Matrices<T> products_diff{workspace.output_buffer, weights.filters, workspace.width};
        T* products = needs_mask_diff ? workspace.output_buffer + rows * workspace.width : nullptr;
        if (needs_mask_diff || weights_diff)
          PackColumns<T>(shape, workspace, params.input, nullptr);
        if (needs_mask_diff) Multiply(weights.count, weights.matrices(), windows, T{0}, products);

        const Grid grid{1, shape.filters, workspace.width};
        double* partials = GetScratch<double>(Slot::kPartialSums, grid.blocks());
        Launch(MaskOutputDiffKernel<T>, grid, params, workspace, output_diff, products, partials);
        if (hardness_diff) AddRowSums(shape.filters, grid.tiles, partials, hardness_diff);
        if (distances_diff) {
          Launch(SumOverFiltersKernel<T>, {1, shape.window.taps(), workspace.count}, shape,
                 workspace, products, distances_diff);
        }
        if (weights_diff) {
          Multiply(weights.count, products_diff, windows.Transposed(), T{0}, weights.diff);
          Launch(ReorderWeightsKernel<true, T>, weights.grid, weights.diff, weights_diff);
        }
        if (input_diff) {
          Multiply(weights.count, weights.matrices().Transposed(), products_diff, T{0},
                   workspace.col_buffer);
          written = GatherColumnDiffs<T>(shape, workspace, written, nullptr, nullptr, input_diff,
                                         nullptr);
        }
      });
}

}  // namespace segaware::gpu
