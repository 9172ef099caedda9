// A thread's walk over the taps of a window, with no division by the kernel's width for each.
#pragma once

#include "grid.cuh"

namespace segaware::gpu {

struct Pixel {
  int y, x;
};

__device__ inline Pixel GetOutputPixel(const Window& window, int output) {
  return {output / window.x.outputs(), output % window.x.outputs()};
}

__device__ inline Pixel GetInputPixel(const Window& window, int input) {
  return {input / window.x.size, input % window.x.size};
}

// Calls body(tap, window.input(output, tap)) for each tap.
template <typename Body>
__device__ void ForEachTap(const Window& window, Pixel output, Body body) {
  for (int a = 0; a < window.y.kernel; ++a) {
    const int row = window.y.input(output.y, a);
#pragma unroll 3
    for (int b = 0; b < window.x.kernel; ++b) {
      const int column = window.x.input(output.x, b);
      const bool inside = window.y.inside(row) && window.x.inside(column);
      body(a * window.x.kernel + b, inside ? row * window.x.size + column : -1);
    }
  }
}

// Calls body(tap, output) for each tap that reads `input` for some output.
template <typename Body>
__device__ void ForEachReader(const Window& window, Pixel input, Body body) {
  for (int a = 0; a < window.y.kernel; ++a) {
    const int row = window.y.reader(input.y, a);
    for (int b = 0; row >= 0 && b < window.x.kernel; ++b) {
      const int column = window.x.reader(input.x, b);
      if (column >= 0) body(a * window.x.kernel + b, Pixel{row, column});
    }
  }
}

__device__ inline int GetOutputIndex(const Window& window, Pixel output) {
  return output.y * window.x.outputs() + output.x;
}

// A 3x3 window, or a row of a 9x9 one.
constexpr int kTapsInRegisters = 9;

// For the taps of one group, calls finish(tap, inside, sum), where the sum runs over channels of
// term(center[c], the tap's input in planes[c]). The channels of both are a plane of inputs apart.
template <typename T, typename Term, typename Finish>
__device__ void SumOverChannels(const Windows& shape, Pixel output, int group, const T* center,
                                const T* planes, Term term, Finish finish) {
  const int first = group * kTapsInRegisters, count = shape.window.taps() - first;
  const Index plane = shape.window.inputs();
  int inputs[kTapsInRegisters];
  T sums[kTapsInRegisters] = {};
#pragma unroll
  for (int i = 0; i < kTapsInRegisters; ++i) {
    inputs[i] = i < count ? shape.window.input(output.y, output.x, first + i) : -1;
  }
#pragma unroll 2
  for (int c = 0; c < shape.channels; ++c) {
    const T center_value = center[c * plane];
#pragma unroll
    for (int i = 0; i < kTapsInRegisters; ++i) {
      // Reading pixel 0 for a tap in the padding keeps branches out of this loop.
      sums[i] += term(center_value, planes[c * plane + Max(inputs[i], 0)]);
    }
  }
#pragma unroll
  for (int i = 0; i < kTapsInRegisters; ++i) {
    if (i < count) finish(first + i, inputs[i] >= 0, sums[i]);
  }
}

// A thread for each output and group of taps.
inline Grid MakeTapGrid(const Windows& shape) {
  return {shape.images, CeilDiv(shape.window.taps(), kTapsInRegisters), shape.window.outputs()};
}

// A thread for each input and group of channels.
inline Grid MakeChannelGrid(const Windows& shape) {
  return {shape.images, CeilDiv(shape.channels, kChannels), shape.window.inputs()};
}

}  // namespace segaware::gpu
