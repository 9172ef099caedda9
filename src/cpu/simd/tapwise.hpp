// A convolution as one pointwise product for each tap, over only the outputs whose tap is inside
// the image. This serves strided 1x1 convolutions, and atrous pyramids on small planes, where most
// taps are in the padding.
#pragma once

// The outputs along one axis whose `tap` is inside the image.
inline Range FindValidOutputs(const Axis& axis, int tap) {
  const int first = axis.input(0, tap);
  const Index begin = CeilDiv(std::max(-first, 0), axis.stride);
  const Index end =
      std::min<Index>(axis.outputs(), CeilDiv(std::max(axis.size - first, 0), axis.stride));
  return {std::min(begin, end), end};
}

// Some pixels of each of `image_count` x `channel_count` planes.
struct PixelSelection {
  int image_count, channel_count;
  Index plane_size;
  std::vector<int> pixels;

  Index size() const { return pixels.size(); }
  Index plane_count() const { return Index{image_count} * channel_count; }

  // Calls body(plane, pixels, count) for each plane, in parallel.
  template <typename Body>
  void ForEachPlane(const Body& body) const {
    const int threads = ChooseThreadCount(1.0 * plane_count() * size());
    ParallelFor(threads, threads, [&](Index part) {
      const Range planes = GetPartitionRange(plane_count(), threads, part);
      for (Index plane = planes.begin; plane < planes.end; ++plane) {
        body(plane, pixels.data(), size());
      }
    });
  }

  // Returns the selected pixels, in `slot` unless they are all the pixels.
  template <typename T>
  PixelMatrix<T> Gather(const T* planes, Slot slot) const {
    if (size() == plane_size) return {planes, channel_count, plane_size};
    T* const selected = Scratch<T>(slot, plane_count() * size());
    ForEachPlane([=](Index plane, const int* indices, Index count) {
      const T* source = planes + plane * plane_size;
      T* const destination = selected + plane * count;
#pragma GCC unroll 4
      for (Index i = 0; i < count; ++i) destination[i] = source[indices[i]];
    });
    return {selected, channel_count, size()};
  }

  // Adds to the selected pixels, after zeroing the planes if `clears`.
  template <typename T>
  void ScatterAdd(const T* selected, bool clears, T* planes) const {
    ForEachPlane([=](Index plane, const int* indices, Index count) {
      const T* source = selected + plane * count;
      T* const destination = planes + plane * plane_size;
      if (clears) std::fill_n(destination, plane_size, T{0});
#pragma GCC unroll 4
      for (Index i = 0; i < count; ++i) destination[indices[i]] += source[i];
    });
  }
};

// The pairs of input and output pixels that one tap connects.
struct TapPixels {
  TapPixels(const Convolution& shape, int tap)
      : inputs{shape.images, shape.channels, shape.window.inputs(), {}},
        outputs{shape.images, shape.filters, shape.window.outputs(), {}} {
    const Axis y = shape.window.y, x = shape.window.x;
    const int a = tap / x.kernel, b = tap % x.kernel, width = x.outputs();
    const Range rows = FindValidOutputs(y, a), columns = FindValidOutputs(x, b);
    for (int i = rows.begin; i < rows.end; ++i) {
      for (int j = columns.begin; j < columns.end; ++j) {
        inputs.pixels.push_back(y.input(i, a) * x.size + x.input(j, b));
        outputs.pixels.push_back(i * width + j);
      }
    }
  }

  PixelSelection inputs, outputs;
};

// Calls body(filter) for each filter, in parallel.
template <typename Body>
void ForEachFilter(const Convolution& shape, const Body& body) {
  const int threads = ChooseThreadCount(1.0 * shape.filters * shape.channels * shape.window.taps());
  ParallelFor(shape.filters, threads, body);
}

template <typename T>
void TapwiseConvolve(const Convolution& shape, const T* input, const T* weights,
                     const Epilogue<T>& epilogue) {
  const Index tap_count = shape.window.taps(), channel_count = shape.channels;
  const Index plane_size = shape.window.outputs(), row_size = tap_count * channel_count;
  if (const TapPixels tap(shape, 0); tap_count == 1 && tap.outputs.size() == plane_size) {
    return MultiplyPixels<T>({weights, row_size, shape.filters},
                             tap.inputs.Gather(input, Slot::kRearrangedInput), shape.images,
                             epilogue);
  }
  T* const tap_weights = Scratch<T>(Slot::kRearrangedWeights, shape.filters * row_size);
  ForEachFilter(shape, [=](Index f) {
    for (Index k = 0; k < tap_count; ++k) {
      const T* source = weights + f * row_size + k;
      T* const destination = tap_weights + f * row_size + k * channel_count;
      for (Index c = 0; c < channel_count; ++c) destination[c] = source[c * tap_count];
    }
  });
  const Index plane_count = Index{shape.images} * shape.filters;
  T* const sums = Scratch<T>(Slot::kPartial, plane_count * plane_size);
  T* const product = Scratch<T>(Slot::kByTap, plane_count * plane_size);
  for (int k = 0; k < tap_count; ++k) {
    const TapPixels tap(shape, k);
    if (tap.inputs.size() > 0) {
      MultiplyPixels<T>({tap_weights + k * channel_count, row_size, shape.filters},
                        tap.inputs.Gather(input, Slot::kRearrangedInput), shape.images,
                        Epilogue<T>(product));
    }
    tap.outputs.ScatterAdd(product, k == 0, sums);
  }
  ParallelFor(plane_count, ChooseThreadCount(0.25 * plane_count * plane_size), [&](Index plane) {
    const FilterWriter<T> write = epilogue.GetWriter(plane % shape.filters);
    ForEachVector<T>({plane * plane_size, (plane + 1) * plane_size},
                     [&](Index i, int lanes)
                         SEGAWARE_INLINE { write(Load(sums + i, lanes), i, lanes); });
  });
}

template <typename T>
void TapwiseBackwardWeights(const Convolution& shape, const T* input, const T* output_diff,
                            T* weights_diff) {
  const Index tap_count = shape.window.taps(), channel_count = shape.channels;
  const Index tap_size = shape.filters * channel_count;
  T* sums = weights_diff;
  if (tap_count > 1) {
    sums = Scratch<T>(Slot::kRearrangedWeights, tap_count * tap_size);
    ParallelRanges(tap_count * tap_size,
                   [=](Range range) { std::fill_n(sums + range.begin, range.size(), T{0}); });
  }
  for (int k = 0; k < tap_count; ++k) {
    const TapPixels tap(shape, k);
    if (tap.inputs.size() == 0) continue;
    AddPointwiseWeightGradient(tap.inputs.Gather(input, Slot::kRearrangedInput),
                               tap.outputs.Gather(output_diff, Slot::kByTap), shape.images,
                               sums + k * tap_size);
  }
  if (tap_count == 1) return;
  ForEachFilter(shape, [=](Index f) {
    for (Index k = 0; k < tap_count; ++k) {
      const T* source = sums + k * tap_size + f * channel_count;
      T* const destination = weights_diff + f * channel_count * tap_count + k;
      for (Index c = 0; c < channel_count; ++c) destination[c * tap_count] += source[c];
    }
  });
}

template <typename T>
void TapwiseBackwardData(const Convolution& shape, const T* weights, const T* output_diff,
                         T* input_diff) {
  const int tap_count = shape.window.taps();
  const Index stride = ComputeTransposedStride<T>(shape.filters);
  weights = TransposeWeights(Layout<FullPrecisionMath<T>>(shape), weights, stride);
  for (int k = 0; k < tap_count; ++k) {
    const TapPixels tap(shape, k);
    T* const product =
        Scratch<T>(Slot::kRearrangedInput, tap.inputs.plane_count() * tap.inputs.size());
    if (tap.inputs.size() > 0) {
      MultiplyPixels<T>({weights + k * stride, tap_count * stride, shape.channels},
                        tap.outputs.Gather(output_diff, Slot::kByTap), shape.images,
                        Epilogue<T>(product));
    }
    tap.inputs.ScatterAdd(product, k == 0, input_diff);
  }
}

// In multiply-adds, with allowances for moving pixels and weights one element at a time.
template <typename T>
double EstimateTapwiseCost(const Convolution& shape) {
  const auto count_valid_taps = [](const Axis& axis) {
    double count = 0;
    for (int tap = 0; tap < axis.kernel; ++tap) count += FindValidOutputs(axis, tap).size();
    return count;
  };
  const double channels = shape.channels, filters = shape.filters, move_cost = 3 * kLanes<T>;
  const double pair_count =
      shape.images * count_valid_taps(shape.window.y) * count_valid_taps(shape.window.x);
  return pair_count * (channels * filters + move_cost * (channels + filters)) +
         move_cost * shape.window.taps() * channels * filters;
}
