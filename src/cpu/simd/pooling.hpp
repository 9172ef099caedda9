// Caffe's pooling. Parallel over planes, each copied with its padding so that no window needs a
// test of bounds.
#pragma once

// One plane, padded to hold every window of whole vectors of outputs.
template <typename T>
struct PaddedPlane {
  PaddedPlane(const Pooling& pooling, T padding)
      : y(pooling.window.y),
        x(pooling.window.x),
        width(std::max<Index>(x.pad + x.size,
                              Index{pooling.width + kLanes<T>} * x.stride + x.kernel)),
        size(width * std::max(y.pad + y.size, (pooling.height - 1) * y.stride + y.kernel)),
        data(Scratch<T>(Slot::kPanel, size)) {
    std::fill_n(data, size, padding);
  }

  T* row(int input_row) const { return data + (input_row + y.pad) * width + x.pad; }

  void Fill(const T* plane) const {
    for (int i = 0; i < y.size; ++i) std::copy_n(plane + Index{i} * x.size, x.size, row(i));
  }

  // Tap (a, b) of the outputs from (output_row, output_column) on.
  HWY_INLINE Vec<T> Taps(int output_row, int output_column, int a, int b) const {
    const T* at = row(y.input(output_row, a)) + x.input(output_column, b);
    if (x.stride == 1) return Load(at);
    if (x.stride == 2) return hn::ConcatEven(Tag<T>(), Load(at + kLanes<T>), Load(at));
    T lanes[kLanes<T>];
    for (int i = 0; i < kLanes<T>; ++i) lanes[i] = at[i * x.stride];
    return Load(lanes);
  }

  const Axis y, x;
  const Index width, size;
  T* const data;
};

// Calls body(range of planes) on one partition for each thread.
template <typename Body>
void ForEachPlaneRange(const Pooling& pooling, const Body& body) {
  const int threads = ChooseThreadCount(0.5 * pooling.planes * pooling.window.inputs());
  ParallelFor(threads, threads,
              [&](Index part) { body(GetPartitionRange(pooling.planes, threads, part)); });
}

// Calls body(padded plane, output row, output column, offset in the output, lanes).
template <typename T, typename Body>
HWY_INLINE void ForEachPooledVector(const Pooling& pooling, const T* input, T padding,
                                    const Body& body) {
  ForEachPlaneRange(pooling, [&](Range planes) {
    const PaddedPlane<T> padded(pooling, padding);
    for (Index p = planes.begin; p < planes.end; ++p) {
      padded.Fill(input + p * pooling.window.inputs());
      for (int i = 0; i < pooling.height; ++i) {
        for (int j = 0; j < pooling.width; j += kLanes<T>) {
          body(padded, i, j, (p * pooling.height + i) * pooling.width + j,
               std::min(kLanes<T>, pooling.width - j));
        }
      }
    }
  });
}

template <typename T>
void MaxPool(const Pooling& pooling, const T* input, T* output, int* positions) {
  using Position = Int<T>;
  const Axis y = pooling.window.y, x = pooling.window.x;
  Position columns[kLanes<T>];
  for (int lane = 0; lane < kLanes<T>; ++lane) columns[lane] = lane * x.stride;
  const auto pool = [=](const PaddedPlane<T>& padded, int i, int j, Index at,
                        int lanes) SEGAWARE_INLINE {
    Vec<T> maximum = Splat<T>(-FLT_MAX);
    Vec<Position> max_position = Splat<Position>(-1);
    for (int a = 0; a < y.kernel; ++a) {
      for (int b = 0; b < x.kernel; ++b) {
        const Vec<T> value = padded.Taps(i, j, a, b);
        const Mask<T> greater = value > maximum;
        maximum = hn::IfThenElse(greater, value, maximum);
        const auto position =
            Load(columns) + Splat<Position>(y.input(i, a) * x.size + x.input(j, b));
        max_position =
            hn::IfThenElse(hn::RebindMask(Tag<Position>(), greater), position, max_position);
      }
    }
    Store(maximum, output + at, lanes);
    if (!positions) return;
    if constexpr (std::is_same_v<Position, int>) {
      Store(max_position, positions + at, lanes);
    } else {
      Position wide[kLanes<T>];
      Store(max_position, wide);
      std::copy_n(wide, lanes, positions + at);
    }
  };
  ForEachPooledVector<T>(pooling, input, -FLT_MAX, pool);
}

// With positions of type T, this is also unpooling by a mask.
template <typename T, typename Position>
void MaxPoolBackward(const Pooling& pooling, const Position* positions, const T* output_diff,
                     T* input_diff) {
  const Index inputs = pooling.window.inputs(), outputs = pooling.outputs();
  ForEachPlaneRange(pooling, [=](Range planes) {
    const Position end = inputs;
    for (Index p = planes.begin; p < planes.end; ++p) {
      T* const to = input_diff + p * inputs;
      std::fill_n(to, inputs, T{0});
      for (Index i = p * outputs; i < (p + 1) * outputs; ++i) {
        // A window with nothing above -FLT_MAX has no maximum.
        if (positions[i] >= 0 && positions[i] < end) to[Index(positions[i])] += output_diff[i];
      }
    }
  });
}

// Caffe counts the padding in an average, but not the part of a window beyond the padding.
template <typename T>
std::vector<T> CountAveragedTaps(const Axis& axis, int outputs) {
  std::vector<T> counts(outputs + kLanes<T>, 1);
  for (int i = 0; i < outputs; ++i) {
    counts[i] = std::clamp(axis.size + axis.pad - axis.input(i, 0), 1, axis.kernel);
  }
  return counts;
}

template <typename T>
void AveragePool(const Pooling& pooling, const T* input, T* output) {
  const Axis y = pooling.window.y, x = pooling.window.x;
  if (pooling.outputs() == 1 && y.kernel == y.size && x.kernel == x.size && y.pad + x.pad == 0) {
    const Index size = pooling.window.inputs();
    return ForEachPlaneRange(pooling, [=](Range planes) {
      const auto load = [=](Index i, int lanes) SEGAWARE_INLINE { return Load(input + i, lanes); };
      for (Index p = planes.begin; p < planes.end; ++p) {
        output[p] = SumOver<T>({p * size, (p + 1) * size}, load) / size;
      }
    });
  }
  const auto rows = CountAveragedTaps<T>(pooling.window.y, pooling.height);
  const auto columns = CountAveragedTaps<T>(pooling.window.x, pooling.width);
  const auto pool = [&](const PaddedPlane<T>& padded, int i, int j, Index at, int lanes)
                        SEGAWARE_INLINE {
                          Vec<T> sum = Zeros<T>();
                          for (int a = 0; a < padded.y.kernel; ++a) {
                            for (int b = 0; b < padded.x.kernel; ++b)
                              sum += padded.Taps(i, j, a, b);
                          }
                          Store(sum / (Splat(rows[i]) * Load(&columns[j])), output + at, lanes);
                        };
  ForEachPooledVector<T>(pooling, input, 0, pool);
}

// Each row of outputs is expanded horizontally once, and then added to the rows that it covers.
template <typename T>
void AveragePoolBackward(const Pooling& pooling, const T* output_diff, T* input_diff) {
  const Axis y = pooling.window.y, x = pooling.window.x;
  const auto rows = CountAveragedTaps<T>(y, pooling.height),
             columns = CountAveragedTaps<T>(x, pooling.width);
  const int width = std::max(x.pad + x.size, pooling.width * x.stride + x.kernel);
  ForEachPlaneRange(pooling, [&](Range planes) {
    T* const spaced = Scratch<T>(Slot::kRows, width + x.kernel) + x.kernel;
    std::fill_n(spaced - x.kernel, width + x.kernel, T{0});
    for (Index p = planes.begin; p < planes.end; ++p) {
      T* const to = input_diff + p * pooling.window.inputs();
      std::fill_n(to, pooling.window.inputs(), T{0});
      for (int i = 0; i < pooling.height; ++i) {
        const T* from = output_diff + (p * pooling.height + i) * pooling.width;
        for (int j = 0; j < pooling.width; ++j) {
          spaced[j * x.stride] = from[j] / (rows[i] * columns[j]);
        }
        ForEachVector<T>({0, x.size}, [&](Index j, int lanes) SEGAWARE_INLINE {
          Vec<T> sum = Zeros<T>();
          for (int b = 0; b < x.kernel; ++b) sum += Load(spaced + j + x.pad - b, lanes);
          for (int a = 0; a < y.kernel; ++a) {
            T* const at = to + Index{y.input(i, a)} * x.size + j;
            if (y.inside(y.input(i, a))) Store(Load(at, lanes) + sum, at, lanes);
          }
        });
      }
    }
  });
}
