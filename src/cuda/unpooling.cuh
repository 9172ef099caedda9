// 2-norm pooling and unpooling. A thread takes one window, or one pixel and the windows that cover
// it. Bound by memory.
#pragma once

#include <cfloat>

#include "sums.cuh"
#include "taps.cuh"

namespace segaware::gpu {

inline Grid MakeWindowGrid(const Pooling& pooling) {
  return {pooling.planes, 1, pooling.outputs()};
}

inline Grid MakePixelGrid(const Pooling& pooling) {
  return {pooling.planes, 1, pooling.window.inputs()};
}

// Calls body(the index of the tap's coefficient, the tap's value or 0 in the padding) for each tap
// of a thread's window.
template <typename T, typename Body>
__device__ void ForEachPooledTap(const Pooling& pooling, const ThreadIndex& thread, const T* planes,
                                 Body body) {
  const int output = thread.item;
  const T* plane = planes + Index{thread.image} * pooling.window.inputs();
  const Index first = Index{thread.image} * pooling.window.taps();
  ForEachTap(pooling.window, {output / pooling.width, output % pooling.width},
             [&](int tap, int input) {
               body((first + tap) * pooling.outputs() + output, input < 0 ? T{0} : plane[input]);
             });
}

// The windows along one axis that cover a position.
struct WindowRange {
  __device__ WindowRange(const Axis& axis, int outputs, int position)
      : begin(Max(position + axis.pad - axis.kernel + axis.stride, 0) / axis.stride),
        end(Min((position + axis.pad) / axis.stride + 1, outputs)) {}

  int begin, end;
};

// The sum of term(the index of the window's value, the index of its coefficient for the pixel) over
// the windows that cover a thread's pixel.
template <typename T, typename Term>
__device__ T SumOverWindows(const Pooling& pooling, const ThreadIndex& thread, Term term) {
  const Window& window = pooling.window;
  const Pixel pixel = GetInputPixel(window, thread.item);
  const WindowRange y(window.y, pooling.height, pixel.y), x(window.x, pooling.width, pixel.x);
  T sum = 0;
  for (int i = y.begin; i < y.end; ++i) {
    for (int j = x.begin; j < x.end; ++j) {
      const int tap =
          (pixel.y - window.y.input(i, 0)) * window.x.kernel + pixel.x - window.x.input(j, 0);
      const int output = i * pooling.width + j;
      sum += term(thread.image * pooling.outputs() + output,
                  (Index{thread.image} * window.taps() + tap) * pooling.outputs() + output);
    }
  }
  return sum;
}

// 1 / norm, or 0 for a window that counts as zeros.
template <typename T>
__device__ T ComputeInverseNorm(T squares) {
  return squares < T(sizeof(T) == 4 ? FLT_MIN : DBL_MIN) ? 0 : 1 / sqrt(squares);
}

template <typename T>
__global__ void NormPoolKernel(Grid grid, Pooling pooling, const T* __restrict__ input,
                               T* __restrict__ norms, T* __restrict__ coefficients) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= grid.items) return;
  T squares = 0;
  ForEachPooledTap(pooling, thread, input, [&](Index, T tap) { squares += tap * tap; });
  norms[thread.image * grid.items + thread.item] = sqrt(squares);
  if (!coefficients) return;
  const T inverse = ComputeInverseNorm(squares);
  ForEachPooledTap(pooling, thread, input,
                   [&](Index index, T tap) { coefficients[index] = tap * inverse; });
}

template <typename T>
void NormPool(const Pooling& pooling, const T* input, T* norms, T* coefficients) {
  Launch(NormPoolKernel<T>, MakeWindowGrid(pooling), pooling, input, norms, coefficients);
}

// With coefficients c = x / norm and their gradient g, tap k gets
// c_k norm_diff + (g_k - c_k (c . g)) / norm, which is x_k input_factor + g_k diff_factor.
template <typename T>
struct NormFactors {
  T input_factor, diff_factor;
};

template <typename T>
__global__ void NormFactorsKernel(Grid grid, Pooling pooling, const T* __restrict__ input,
                                  const T* __restrict__ norms_diff,
                                  const T* __restrict__ coefficients_diff,
                                  NormFactors<T>* __restrict__ factors) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= grid.items) return;
  T squares = 0, dot = 0;
  ForEachPooledTap(pooling, thread, input, [&](Index index, T tap) {
    squares += tap * tap;
    if (coefficients_diff) dot += tap * coefficients_diff[index];
  });
  const T inverse = ComputeInverseNorm(squares), bounded = Min<T>(inverse, 1 / kNormFloor);
  const Index index = thread.image * grid.items + thread.item;
  factors[index] = {inverse * (norms_diff[index] - dot * inverse * bounded), bounded};
}

template <typename T>
__global__ void NormPoolBackwardKernel(Grid grid, Pooling pooling, const T* __restrict__ input,
                                       const T* __restrict__ coefficients_diff,
                                       const NormFactors<T>* __restrict__ factors,
                                       T* __restrict__ input_diff) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= grid.items) return;
  const Index index = thread.image * grid.items + thread.item;
  const T value = input[index];
  input_diff[index] = SumOverWindows<T>(pooling, thread, [&](Index window, Index tap) {
    const T diff = coefficients_diff ? coefficients_diff[tap] : 0;
    return value * factors[window].input_factor + diff * factors[window].diff_factor;
  });
}

template <typename T>
void NormPoolBackward(const Pooling& pooling, const T* input, const T* norms_diff,
                      const T* coefficients_diff, T* input_diff) {
  const Index inputs = pooling.window.inputs(), outputs = pooling.outputs();
  const Index chunk_planes =
      Max<Index>(GetWorkspaceLimit() / (outputs * sizeof(NormFactors<T>)), 1);
  auto* factors =
      GetScratch<NormFactors<T>>(Slot::kIm2col, Min(chunk_planes, pooling.planes) * outputs);
  for (Index first = 0; first < pooling.planes; first += chunk_planes) {
    Pooling chunk = pooling;
    chunk.planes = Min(chunk_planes, pooling.planes - first);
    const T* planes = input + first * inputs;
    const T* diff =
        coefficients_diff ? coefficients_diff + first * pooling.window.taps() * outputs : nullptr;
    Launch(NormFactorsKernel<T>, MakeWindowGrid(chunk), chunk, planes, norms_diff + first * outputs,
           diff, factors);
    Launch(NormPoolBackwardKernel<T>, MakePixelGrid(chunk), chunk, planes, diff, factors,
           input_diff + first * inputs);
  }
}

template <typename T>
__global__ void UnpoolKernel(Grid grid, Pooling pooling, const T* __restrict__ values,
                             const T* __restrict__ coefficients, T* __restrict__ output) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= grid.items) return;
  output[thread.image * grid.items + thread.item] = SumOverWindows<T>(
      pooling, thread, [&](Index window, Index tap) { return values[window] * coefficients[tap]; });
}

template <typename T>
void Unpool(const Pooling& pooling, const T* values, const T* coefficients, T* output) {
  Launch(UnpoolKernel<T>, MakePixelGrid(pooling), pooling, values, coefficients, output);
}

template <typename T>
__global__ void UnpoolBackwardKernel(Grid grid, Pooling pooling, const T* __restrict__ values,
                                     const T* __restrict__ coefficients,
                                     const T* __restrict__ output_diff, T* __restrict__ values_diff,
                                     T* __restrict__ coefficients_diff) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= grid.items) return;
  const Index window = thread.image * grid.items + thread.item;
  const T value = values[window];
  T sum = 0;
  ForEachPooledTap(pooling, thread, output_diff, [&](Index index, T diff) {
    sum += diff * coefficients[index];
    if (coefficients_diff) coefficients_diff[index] = diff * value;
  });
  if (values_diff) values_diff[window] = sum;
}

template <typename T>
void UnpoolBackward(const Pooling& pooling, const T* values, const T* coefficients,
                    const T* output_diff, T* values_diff, T* coefficients_diff) {
  Launch(UnpoolBackwardKernel<T>, MakeWindowGrid(pooling), pooling, values, coefficients,
         output_diff, values_diff, coefficients_diff);
}

// `mask_value` as an index into the input plane, or -1 if it is not one.
template <typename T>
__device__ int ConvertToPixelIndex(const Window& window, T mask_value) {
  return mask_value >= 0 && mask_value < T(window.inputs()) && T(int(mask_value)) == mask_value
             ? int(mask_value)
             : -1;
}

// Max-reduction operand. `end` is an array index plus 1, or 0 for none; operator+ is the maximum.
struct MaxIndex {
  Index end;

  __device__ MaxIndex operator+(const MaxIndex& other) const { return {Max(end, other.end)}; }
};

template <typename T>
__global__ void StrayIndexKernel(Grid grid, Pooling pooling, const T* __restrict__ indices,
                                 MaxIndex* __restrict__ partials) {
  const ThreadIndex thread = grid.GetThreadIndex();
  const Window& window = pooling.window;
  MaxIndex last = {};
  ForEachEntry(grid, thread, [&](int output) {
    const Index index = thread.image * grid.items + output;
    const int pixel_index = ConvertToPixelIndex(window, indices[index]);
    const Pixel pixel = GetInputPixel(window, pixel_index);
    const int a = pixel.y - window.y.input(output / pooling.width, 0);
    const int b = pixel.x - window.x.input(output % pooling.width, 0);
    const bool fits =
        pixel_index >= 0 && a >= 0 && a < window.y.kernel && b >= 0 && b < window.x.kernel;
    if (!fits && indices[index] != -1) last.end = index + 1;
  });
  StoreBlockSum(last, partials + blockIdx.x);
}

template <typename T>
Index LastStrayIndex(const Pooling& pooling, const T* indices) {
  const Grid grid{pooling.planes, 1, pooling.outputs(), kEntries};
  MaxIndex* partials = GetScratch<MaxIndex>(Slot::kPartialSums, grid.blocks());
  Launch(StrayIndexKernel<T>, grid, pooling, indices, partials);
  return CopyRowSumsToHost(1, grid.blocks(), partials)[0].end - 1;
}

template <typename T>
__global__ void UnpoolIndexedKernel(Grid grid, Pooling pooling, const T* __restrict__ indices,
                                    const T* __restrict__ values, T* __restrict__ output) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= grid.items) return;
  const T value = thread.item;
  output[thread.image * grid.items + thread.item] = SumOverWindows<T>(
      pooling, thread,
      [&](Index window, Index) { return indices[window] == value ? values[window] : 0; });
}

template <typename T>
void UnpoolIndexed(const Pooling& pooling, const T* indices, const T* values, T* output) {
  Launch(UnpoolIndexedKernel<T>, MakePixelGrid(pooling), pooling, indices, values, output);
}

template <typename T>
__global__ void UnpoolIndexedBackwardKernel(Grid grid, Pooling pooling,
                                            const T* __restrict__ indices,
                                            const T* __restrict__ output_diff,
                                            T* __restrict__ values_diff) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= grid.items) return;
  const Index index = thread.image * grid.items + thread.item;
  const int pixel_index = ConvertToPixelIndex(pooling.window, indices[index]);
  values_diff[index] =
      pixel_index < 0 ? 0
                      : output_diff[Index{thread.image} * pooling.window.inputs() + pixel_index];
}

template <typename T>
void UnpoolIndexedBackward(const Pooling& pooling, const T* indices, const T* output_diff,
                           T* values_diff) {
  Launch(UnpoolIndexedBackwardKernel<T>, MakeWindowGrid(pooling), pooling, indices, output_diff,
         values_diff);
}

}  // namespace segaware::gpu
