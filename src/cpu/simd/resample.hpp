// Interp, one axis at a time. Parallel over planes. Only the input rows that are used are resampled
// horizontally, which is scalar work; blending rows is vectorized and bound by memory.
#pragma once

template <typename T>
std::vector<Sample<T>> ComputeSamples(const ResampledAxis& axis) {
  std::vector<Sample<T>> samples(axis.outputs);
  for (int i = 0; i < axis.outputs; ++i) samples[i] = axis.sample<T>(i);
  return samples;
}

template <typename Body>
void ForEachPlane(const Resampling& shape, const Body& body) {
  ParallelFor(shape.planes,
              ChooseThreadCount(1.0 * shape.planes * shape.y.outputs * shape.x.outputs), body);
}

template <typename T>
void Resample(const Resampling& shape, const T* input, T* output) {
  const auto rows = ComputeSamples<T>(shape.y), columns = ComputeSamples<T>(shape.x);
  const Index width = shape.x.outputs;
  ForEachPlane(shape, [&](Index p) {
    // Rows low and low + 1 differ in parity, so two buffers hold both.
    T* const buffers = Scratch<T>(Slot::kRows, 2 * width);
    int held[2] = {-1, -1};
    const auto resampled = [&](int row) {
      T* const to = buffers + row % 2 * width;
      if (std::exchange(held[row % 2], row) == row) return to;
      const T* from = input + (p * shape.y.size + row) * shape.x.size;
      for (Index j = 0; j < width; ++j) {
        const auto [low, high, weight] = columns[j];
        to[j] = low == high ? from[low] : from[low] + weight * (from[high] - from[low]);
      }
      return to;
    };
    for (int i = 0; i < shape.y.outputs; ++i) {
      const T *low = resampled(rows[i].low), *high = resampled(rows[i].high);
      const Vec<T> weight = Splat(rows[i].weight);
      T* const to = output + (p * shape.y.outputs + i) * width;
      ForEachVector<T>({0, width}, [=](Index j, int lanes) SEGAWARE_INLINE {
        const Vec<T> a = Load(low + j, lanes);
        Store(low == high ? a : hn::MulAdd(weight, Load(high + j, lanes) - a, a), to + j, lanes);
      });
    }
  });
}

template <typename T>
void ResampleBackward(const Resampling& shape, const T* output_diff, T* input_diff) {
  const auto rows = ComputeSamples<T>(shape.y), columns = ComputeSamples<T>(shape.x);
  const Index width = shape.x.outputs;
  ForEachPlane(shape, [&](Index p) {
    T* const sum = Scratch<T>(Slot::kRows, width);
    for (int row = 0, first = 0; row < shape.y.size; ++row) {
      T* const to = input_diff + (p * shape.y.size + row) * shape.x.size;
      std::fill_n(to, shape.x.size, T{0});
      while (first < shape.y.outputs && rows[first].high < row) ++first;
      int i = first;
      for (; i < shape.y.outputs && rows[i].low <= row; ++i) {
        AxpbyRange({0, width}, rows[i].low == row ? 1 - rows[i].weight : rows[i].weight,
                   output_diff + (p * shape.y.outputs + i) * width, T(i > first), sum);
      }
      for (Index j = 0; i > first && j < width; ++j) {
        const auto [low, high, weight] = columns[j];
        to[low] += (1 - weight) * sum[j];
        if (low != high) to[high] += weight * sum[j];
      }
    }
  });
}
