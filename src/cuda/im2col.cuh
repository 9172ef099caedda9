// Moves a convolution's arrays into and out of the matrices that cuBLAS multiplies. A thread takes
// one column and a few channels; all of these are bound by memory.
#pragma once

#include "taps.cuh"

namespace segaware::gpu {

// Rows of a chunk start on a multiple of this, which cuBLAS's fastest kernels need.
constexpr int kColumnAlignment = 32;

// The outputs of the whole batch are numbered image by image, and a chunk is a run of them, each a
// column. `col_buffer` holds their masked inputs, and `output_buffer` a row for each filter.
template <typename T>
struct Im2colWorkspace {
  Index first;
  int count;
  int width;  // The columns past `count` are 0.
  // Where in `col_buffer` the row of a channel and a tap starts: each times its step.
  Index channel_step, tap_step;
  T *col_buffer, *output_buffer;
};

// Channels x K rows, or K x channels.
enum class RowOrder { kByChannel, kByTap };

// Calls body(workspace) on the fewest chunks of about equal width that fit in GetWorkspaceLimit().
template <typename T, typename Body>
void ForEachIm2colChunk(const Convolution& shape, RowOrder order, Index output_rows, Body body) {
  const Index columns = Index{shape.images} * shape.window.outputs(), taps = shape.window.taps();
  if (columns == 0) return;
  const Index depth = shape.channels * taps, rows = depth + output_rows;
  const Index max_strips =
      Min<Index>(GetWorkspaceLimit() / sizeof(T) / rows, INT_MAX) / kColumnAlignment;
  const Index strips = CeilDiv(columns, kColumnAlignment);
  const Index max_width =
      CeilDiv(strips, CeilDiv(strips, Max<Index>(max_strips, 1))) * kColumnAlignment;
  const bool by_tap = order == RowOrder::kByTap;
  const Index channel_rows = by_tap ? 1 : taps, tap_rows = by_tap ? shape.channels : 1;
  T* memory = GetScratch<T>(Slot::kIm2col, rows * max_width);
  for (Index first = 0; first < columns; first += max_width) {
    const int count = Min(max_width, columns - first);
    const int width = CeilDiv(count, kColumnAlignment) * kColumnAlignment;
    body(Im2colWorkspace<T>{first, count, width, channel_rows * width, tap_rows * width, memory,
                            memory + depth * width});
  }
}

// A column's image, and its output there.
struct Column {
  Index image;
  int output;
};

SEGAWARE_HD inline Column LocateColumn(const Window& window, Index column) {
  const Index image = column / window.outputs();
  return {image, static_cast<int>(column - image * window.outputs())};
}

template <typename T>
__global__ void PackColumnsKernel(Grid grid, Convolution shape, Im2colWorkspace<T> workspace,
                                  const T* __restrict__ input, const T* __restrict__ mask) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= workspace.width) return;
  const Window& window = shape.window;
  const bool used = thread.item < workspace.count;
  const Column column = LocateColumn(window, workspace.first + (used ? thread.item : 0));
  const Index taps = window.taps(), inputs = window.inputs(), outputs = window.outputs();
  const int first = thread.group * kChannels, count = shape.channels - first;
  const T* planes = input + (column.image * shape.channels + first) * inputs;
  T* destination = workspace.col_buffer + first * workspace.channel_step + thread.item;
  ForEachTap(window, GetOutputPixel(window, column.output), [&](int k, int index) {
    T values[kChannels] = {};
    if (used && index >= 0) {
      const T weight = mask ? mask[(column.image * taps + k) * outputs + column.output] : 1;
      ForEachChannel(count, [&](int c) { values[c] = weight * planes[c * inputs + index]; });
    }
    ForEachChannel(count, [&](int c) {
      destination[c * workspace.channel_step + k * workspace.tap_step] = values[c];
    });
  });
}

template <typename T>
void PackColumns(const Convolution& shape, const Im2colWorkspace<T>& workspace, const T* input,
                 const T* mask) {
  Launch(PackColumnsKernel<T>, {1, CeilDiv(shape.channels, kChannels), workspace.width}, shape,
         workspace, input, mask);
}

template <typename T>
__global__ void PackOutputsKernel(Grid grid, Convolution shape, Im2colWorkspace<T> workspace,
                                  const T* __restrict__ output) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= workspace.width) return;
  const Index first = thread.group * kChannels, outputs = shape.window.outputs();
  const int count = shape.filters - first;
  T values[kChannels] = {};
  if (thread.item < workspace.count) {
    const Column column = LocateColumn(shape.window, workspace.first + thread.item);
    const T* source = output + (column.image * shape.filters + first) * outputs + column.output;
    ForEachChannel(count, [&](int f) { values[f] = source[f * outputs]; });
  }
  T* destination = workspace.output_buffer + thread.item;
  ForEachChannel(count, [&](int f) { destination[(first + f) * workspace.width] = values[f]; });
}

template <typename T>
void PackOutputs(const Convolution& shape, const Im2colWorkspace<T>& workspace, const T* output) {
  Launch(PackOutputsKernel<T>, {1, CeilDiv(shape.filters, kChannels), workspace.width}, shape,
         workspace, output);
}

template <typename T>
__global__ void UnpackOutputsKernel(Grid grid, Convolution shape, Im2colWorkspace<T> workspace,
                                    const T* __restrict__ bias, T* __restrict__ output) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= workspace.count) return;
  const Index first = thread.group * kChannels, outputs = shape.window.outputs();
  const int count = shape.filters - first;
  T values[kChannels] = {};
  ForEachChannel(count, [&](int f) {
    values[f] = workspace.output_buffer[(first + f) * workspace.width + thread.item];
    if (bias) values[f] += bias[first + f];
  });
  const Column column = LocateColumn(shape.window, workspace.first + thread.item);
  T* destination = output + (column.image * shape.filters + first) * outputs + column.output;
  ForEachChannel(count, [&](int f) { destination[f * outputs] = values[f]; });
}

template <typename T>
void UnpackOutputs(const Convolution& shape, const Im2colWorkspace<T>& workspace, const T* bias,
                   T* output) {
  Launch(UnpackOutputsKernel<T>, {1, CeilDiv(shape.filters, kChannels), workspace.count}, shape,
         workspace, bias, output);
}

// The channels that a thread of GatherInputDiffKernel takes.
constexpr int kGatherChannels = 16;

// The inputs of the batch are numbered as the outputs are. Each from `begin` on gathers from the
// chunk's columns that read it. Those before `written` add to what earlier chunks left. Given
// `input`, it also replaces the first of its column gradients with their dot product with the
// input, for SumMaskDiffKernel. `input_diff` may then be null.
template <typename T>
__global__ void GatherInputDiffKernel(Grid grid, Convolution shape, Im2colWorkspace<T> workspace,
                                      Index begin, Index written, const T* __restrict__ input,
                                      const T* __restrict__ mask, T* __restrict__ input_diff) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= grid.items) return;
  const Window& window = shape.window;
  const Index taps = window.taps(), inputs = window.inputs(), outputs = window.outputs();
  const Index image = (begin + thread.item) / inputs;
  const int pixel = begin + thread.item - image * inputs;
  const int first = thread.group * kGatherChannels, count = shape.channels - first;
  const auto for_each_channel = [count](auto body) {
    ForEachUnrolled<kGatherChannels>(count, body);
  };
  const Index offset = (image * shape.channels + first) * inputs + pixel;
  T values[kGatherChannels] = {}, sums[kGatherChannels] = {};
  if (input) for_each_channel([&](int c) { values[c] = input[offset + c * inputs]; });
  if (input_diff && begin + thread.item < written) {
    for_each_channel([&](int c) { sums[c] = input_diff[offset + c * inputs]; });
  }
  ForEachReader(window, GetInputPixel(window, pixel), [&](int k, Pixel reader) {
    const int output = GetOutputIndex(window, reader);
    const Index column = image * outputs + output - workspace.first;
    if (column < 0 || column >= workspace.count) return;
    const T weight = mask ? mask[(image * taps + k) * outputs + output] : 1;
    T* column_diffs =
        workspace.col_buffer + first * workspace.channel_step + k * workspace.tap_step + column;
    T dot = 0;
    for_each_channel([&](int c) {
      const T column_diff = column_diffs[c * workspace.channel_step];
      sums[c] += weight * column_diff;
      dot += values[c] * column_diff;
    });
    if (input) *column_diffs = dot;
  });
  if (input_diff) for_each_channel([&](int c) { input_diff[offset + c * inputs] = sums[c]; });
}

// A thread for each column and tap.
template <typename T>
__global__ void SumMaskDiffKernel(Grid grid, Convolution shape, Im2colWorkspace<T> workspace,
                                  T* __restrict__ mask_diff) {
  const ThreadIndex thread = grid.GetThreadIndex();
  if (thread.item >= workspace.count) return;
  const Window& window = shape.window;
  const Index taps = window.taps(), k = thread.group;
  const Column column = LocateColumn(window, workspace.first + thread.item);
  const Pixel output = GetOutputPixel(window, column.output);
  T sum = 0;
  if (window.input(output.y, output.x, k) >= 0) {
    const T* dots = workspace.col_buffer + k * workspace.tap_step + thread.item;
#pragma unroll 8
    for (int c = 0; c < shape.channels; c += kGatherChannels)
      sum += dots[c * workspace.channel_step];
  }
  mask_diff[(column.image * taps + k) * window.outputs() + column.output] = sum;
}

// The number of the first input in the row that lies `rows` below the top of a column's window.
inline Index GetRowStart(const Window& window, Index column, int rows) {
  const Column location = LocateColumn(window, column);
  const int row = window.y.input(location.output / window.x.outputs(), 0) + rows;
  return location.image * window.inputs() + Min(Max(row, 0), window.y.size) * window.x.size;
}

// Turns the column gradients in workspace.col_buffer into input_diff and mask_diff, either of which
// may be null. Takes the chunks in order, and returns how many inputs have now been written.
// Between them they write every input, whether or not a window reads it.
template <typename T>
Index GatherColumnDiffs(const Convolution& shape, const Im2colWorkspace<T>& workspace,
                        Index written, const T* input, const T* mask, T* input_diff, T* mask_diff) {
  const Window& window = shape.window;
  const Index last = workspace.first + workspace.count - 1;
  const Index begin = Min(written, GetRowStart(window, workspace.first, 0));
  const Index end = last + 1 == Index{shape.images} * window.outputs()
                        ? Index{shape.images} * window.inputs()
                        : GetRowStart(window, last, window.y.extent());
  Launch(GatherInputDiffKernel<T>, {1, CeilDiv(shape.channels, kGatherChannels), end - begin},
         shape, workspace, begin, written, mask_diff ? input : nullptr, mask, input_diff);
  if (mask_diff) {
    Launch(SumMaskDiffKernel<T>, {1, window.taps(), workspace.count}, shape, workspace, mask_diff);
  }
  return end;
}

}  // namespace segaware::gpu
