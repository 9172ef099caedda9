// Convolutions with one channel and one filter in each group, on the phases of one plane at a time
// (phases.hpp). Parallel over planes, and bound by memory and by unaligned loads.
#pragma once

// result[i] = the sum over k of weights[k] * source[i + offsets[k]]. Calls prefetch(range) with
// each range of i, which spreads the requests for later planes over the arithmetic.
template <typename T, typename Prefetcher>
HWY_INLINE void Correlate(const T* source, const Index* offsets, const T* weights, int tap_count,
                          Index count, T* result, const Prefetcher& prefetch) {
  constexpr int kCount = PhaseLayout<T>::kUnrollCount;
  for (Index i = 0; i < count; i += kCount * kLanes<T>) {
    prefetch(Range{i, i + kCount * kLanes<T>});
    Vec<T> sums[kCount];
    SEGAWARE_UNROLL
    for (int v = 0; v < kCount; ++v) sums[v] = Zeros<T>();
    const auto add_tap = [&](int k) SEGAWARE_INLINE {
      const Vec<T> weight = Splat(weights[k]);
      const T* tap = source + i + offsets[k];
      SEGAWARE_UNROLL
      for (int v = 0; v < kCount; ++v) {
        sums[v] = hn::MulAdd(weight, Load(tap + v * kLanes<T>), sums[v]);
      }
    };
    if (tap_count == 9) {
      SEGAWARE_UNROLL
      for (int k = 0; k < 9; ++k) add_tap(k);
    } else {
      for (int k = 0; k < tap_count; ++k) add_tap(k);
    }
    SEGAWARE_UNROLL
    for (int v = 0; v < kCount; ++v) Store(sums[v], result + i + v * kLanes<T>);
  }
}

template <typename T>
int ChooseDepthwiseThreadCount(const Convolution& shape, const PhaseLayout<T>& layout) {
  return ChooseThreadCount(1.0 * shape.images * shape.channels * layout.output_size() *
                           (shape.window.taps() + 8) / kLanes<T>);
}

template <typename T>
T* GetZeroedScratch(Slot slot, Index count) {
  T* const data = Scratch<T>(slot, count);
  std::fill_n(data, count, T{0});
  return data;
}

template <typename T>
void DepthwiseConvolve(const Convolution& shape, const T* input, const T* weights,
                       const Epilogue<T>& epilogue) {
  const Window& window = shape.window;
  const PhaseLayout<T> layout(window);
  const std::vector<Index> tap_offsets = layout.ComputeTapOffsets();
  const auto input_offsets = layout.ComputeInputOffsets();
  const int threads = ChooseDepthwiseThreadCount(shape, layout);
  const bool streams = epilogue.CanStream(Index{shape.images} * shape.channels, window.outputs());
  ParallelFor(threads, threads, [&](Index part) {
    const int tap_count = window.taps(), height = window.y.outputs(), width = window.x.outputs();
    const Index input_size = window.inputs(), output_size = window.outputs();
    const Index pitch = layout.pitch(), phase_count = layout.phase_count();
    T* const phases = GetZeroedScratch<T>(Slot::kPanel, layout.size());
    T* const sums = GetZeroedScratch<T>(Slot::kResult, layout.output_size() + kLanes<T>);
    T* const dense = Scratch<T>(Slot::kRows, streams ? output_size + kLanes<T> : 0);
    const Range planes = GetPartitionRange(Index{shape.images} * shape.channels, threads, part);
    for (Index plane = planes.begin; plane < planes.end; ++plane) {
      const Index channel = plane % shape.channels;
      const T* const source = input + plane * input_size;
      SplitPhases(window.x, input_offsets, source, phases);
      Correlate(phases, tap_offsets.data(), weights + channel * tap_count, tap_count,
                layout.output_size(), sums, [&](Range range) SEGAWARE_INLINE {
                  Prefetch(source + input_size, 0, 1,
                           {range.begin * phase_count, range.end * phase_count});
                  epilogue.PrefetchPlanes(plane * output_size, 0, 1, range, streams);
                });
      const FilterWriter<T> write = epilogue.GetWriter(channel);
      const Index offset = plane * output_size;
      if (!streams) {
        WriteRows(write, sums, pitch, height, width, offset, planes.end * output_size);
        continue;
      }
      for (Index i = 0; i < height; ++i) {
        for (int j = 0; j < width; j += kLanes<T>)
          Store(Load(sums + i * pitch + j), dense + i * width + j);
      }
      for (Index i = 0; i < output_size; i += kLanes<T>) write.Stream(Load(dense + i), offset + i);
    }
    if (streams) hwy::FlushStream();
  });
}

// Adds the products of `diff` with each tap's inputs to that tap's vector in `sums`.
template <typename T>
void AddTapProducts(const T* phases, const std::vector<Index>& tap_offsets, const T* diff,
                    Index count, T* sums) {
  ForEachUnrolled<9>(0, tap_offsets.size(), [&](Index first, auto tap_count) SEGAWARE_INLINE {
    constexpr int kCount = decltype(tap_count)::value;
    Vec<T> products[kCount];
    const T* taps[kCount];
    SEGAWARE_UNROLL
    for (int k = 0; k < kCount; ++k) {
      products[k] = Zeros<T>();
      taps[k] = phases + tap_offsets[first + k];
    }
    for (Index i = 0; i < count; i += kLanes<T>) {
      const Vec<T> value = Load(diff + i);
      SEGAWARE_UNROLL
      for (int k = 0; k < kCount; ++k) {
        products[k] = hn::MulAdd(value, Load(taps[k] + i), products[k]);
      }
    }
    SEGAWARE_UNROLL
    for (int k = 0; k < kCount; ++k) {
      T* const sum = sums + (first + k) * kLanes<T>;
      Store(Load(sum) + products[k], sum);
    }
  });
}

// Either result may be null.
template <typename T>
void DepthwiseConvolveBackward(const Convolution& shape, const T* input, const T* weights,
                               const T* output_diff, T* input_diff, T* weights_diff) {
  const Window& window = shape.window;
  const PhaseLayout<T> layout(window);
  const std::vector<Index> tap_offsets = layout.ComputeTapOffsets();
  const auto input_offsets = layout.ComputeInputOffsets();
  const int tap_count = window.taps();
  const Index phase_size = layout.phase_size(), phase_count = layout.phase_count();
  const PhaseTaps taps = layout.GroupTapsByPhase();
  const int threads = ChooseDepthwiseThreadCount(shape, layout);
  ParallelFor(threads, threads, [&](Index part) {
    const int height = window.y.outputs(), width = window.x.outputs();
    const Index input_size = window.inputs(), output_size = window.outputs();
    const Index margin = RoundUp(layout.max_shift(), kLanes<T>), pitch = layout.pitch();
    T* const diff = GetZeroedScratch<T>(Slot::kRows, margin + phase_size + kLanes<T>) + margin;
    T* const phases = GetZeroedScratch<T>(Slot::kPanel, weights_diff ? layout.size() : 0);
    T* const phase_diffs = Scratch<T>(Slot::kResult, input_diff ? layout.size() + kLanes<T> : 0);
    T* const tap_sums = Scratch<T>(Slot::kTaps, Index{tap_count} * (kLanes<T> + 1));
    T* const sorted_weights = tap_sums + Index{tap_count} * kLanes<T>;
    const Range channels = GetPartitionRange(shape.channels, threads, part);
    for (Index channel = channels.begin; channel < channels.end; ++channel) {
      for (int k = 0; k < tap_count; ++k) {
        Store(Zeros<T>(), tap_sums + Index{k} * kLanes<T>);
        if (input_diff) sorted_weights[k] = weights[channel * tap_count + taps.indices[k]];
      }
      for (Index image = 0; image < shape.images; ++image) {
        const Index plane = image * shape.channels + channel;
        const Index next_plane = image + 1 < shape.images ? plane + shape.channels : channel + 1;
        for (Index i = 0; i < height; ++i) {
          CopyRowWithZeros(output_diff + plane * output_size + i * width, width, diff + i * pitch);
        }
        for (Index phase = 0; input_diff && phase < phase_count; ++phase) {
          const int first = taps.starts[phase];
          Correlate(diff, taps.diff_offsets.data() + first, sorted_weights + first,
                    taps.starts[phase + 1] - first, layout.input_size(),
                    phase_diffs + phase * phase_size, [&](Range range) SEGAWARE_INLINE {
                      const Index offset = phase * phase_size + range.begin;
                      if (offset >= input_size) return;
                      const Range inputs{offset, offset + range.size()};
                      Prefetch(input_diff + plane * input_size, 0, 1, inputs);
                      if (weights_diff) Prefetch(input + plane * input_size, 0, 1, inputs);
                      if (phase == 0) Prefetch(output_diff + next_plane * output_size, 0, 1, range);
                    });
        }
        if (input_diff) {
          MergePhases(window.x, input_offsets, phase_diffs, input_diff + plane * input_size);
        }
        if (weights_diff) {
          SplitPhases(window.x, input_offsets, input + plane * input_size, phases);
          AddTapProducts(phases, tap_offsets, diff, height * pitch, tap_sums);
        }
      }
      for (int k = 0; weights_diff && k < tap_count; ++k) {
        weights_diff[channel * tap_count + k] +=
            ReduceSum<T>(Load(tap_sums + Index{k} * kLanes<T>));
      }
    }
  });
}
