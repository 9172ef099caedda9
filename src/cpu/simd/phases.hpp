// A plane with its padding, split into stride x stride phases that all have one row pitch. With the
// outputs at that pitch too, each tap is a constant offset, so vectors run across rows and need no
// tests of bounds, whatever the size, stride or dilation.
#pragma once

// Input (i, j) is at offset rows[i] + columns[j % stride] + j / stride in the phases.
struct InputOffsets {
  std::vector<Index> rows, columns;
};

// The taps in order of the phases that they read. A phase of the input's gradient is a correlation
// of the output's gradient with the taps of that phase.
struct PhaseTaps {
  // Phase p has the taps indices[starts[p]] to indices[starts[p + 1] - 1].
  std::vector<int> indices, starts;
  // The offset of each in the output's gradient, from -max_shift() to 0.
  std::vector<Index> diff_offsets;
};

template <typename T>
class PhaseLayout {
 public:
  // Sizes are multiples of this many vectors, which no kernel's step exceeds.
  static constexpr int kUnrollCount = 4;
  static constexpr Index kStepSize = kUnrollCount * kLanes<T>;

  explicit PhaseLayout(const Window& window) : y_(window.y), x_(window.x) {
    const Index max_row_shift = (y_.extent() - 1) / y_.stride;
    const Index max_column_shift = (x_.extent() - 1) / x_.stride;
    // The left padding of a row also serves as the right padding of the row above.
    pitch_ = std::max<Index>({x_.outputs(), CeilDiv(x_.pad + x_.size, x_.stride),
                              x_.outputs() + max_column_shift - x_.pad / x_.stride});
    max_shift_ = max_row_shift * pitch_ + max_column_shift;
    output_size_ = RoundUp(y_.outputs() * pitch_, kStepSize);
    input_size_ = CeilDiv(y_.pad + y_.size, y_.stride) * pitch_;
    phase_size_ = RoundUp(std::max(output_size_ + max_shift_, input_size_) + kLanes<T>, kStepSize);
  }

  Index pitch() const { return pitch_; }
  Index max_shift() const { return max_shift_; }
  // The part of a phase that holds inputs.
  Index input_size() const { return input_size_; }
  Index output_size() const { return output_size_; }
  Index phase_size() const { return phase_size_; }
  Index phase_count() const { return Index{y_.stride} * x_.stride; }
  Index size() const { return phase_count() * phase_size_; }

  // The offset in the phases of a position in the padded plane.
  Index GetOffset(int row, int column) const {
    return (Index{row % y_.stride} * x_.stride + column % x_.stride) * phase_size_ +
           row / y_.stride * pitch_ + column / x_.stride;
  }

  std::vector<Index> ComputeTapOffsets() const {
    std::vector<Index> offsets;
    for (int a = 0; a < y_.kernel; ++a) {
      for (int b = 0; b < x_.kernel; ++b) {
        offsets.push_back(GetOffset(a * y_.dilation, b * x_.dilation));
      }
    }
    return offsets;
  }

  PhaseTaps GroupTapsByPhase() const {
    const std::vector<Index> offsets = ComputeTapOffsets();
    PhaseTaps taps{std::vector<int>(offsets.size()), std::vector<int>(phase_count() + 1), {}};
    std::iota(taps.indices.begin(), taps.indices.end(), 0);
    std::sort(taps.indices.begin(), taps.indices.end(),
              [&](int a, int b) { return offsets[a] < offsets[b]; });
    for (const int k : taps.indices) {
      taps.diff_offsets.push_back(-(offsets[k] % phase_size_));
      ++taps.starts[offsets[k] / phase_size_ + 1];
    }
    std::partial_sum(taps.starts.begin(), taps.starts.end(), taps.starts.begin());
    return taps;
  }

  InputOffsets ComputeInputOffsets() const {
    InputOffsets offsets;
    for (int i = 0; i < y_.size; ++i) offsets.rows.push_back(GetOffset(i + y_.pad, 0));
    for (int j = 0; j < x_.stride; ++j) offsets.columns.push_back(GetOffset(0, j + x_.pad));
    return offsets;
  }

 private:
  Axis y_, x_;
  Index pitch_, max_shift_, input_size_, output_size_, phase_size_;
};

// `phases` must already hold zeros in the padding.
template <typename T>
void SplitPhases(const Axis& x, const InputOffsets& offsets, const T* plane, T* phases) {
  const int width = x.size, stride = x.stride;
  const Index* columns = offsets.columns.data();
  for (const Index row_offset : offsets.rows) {
    T* const row = phases + row_offset;
    if (stride == 1) {
      CopyRowWithZeros(plane, width, row + columns[0]);
    } else if (stride == 2) {
      T *const even = row + columns[0], *const odd = row + columns[1];
      for (int j = 0; j < width; j += 2 * kLanes<T>) {
        const int remaining = width - j - kLanes<T>;
        const Vec<T> low = Load(plane + j, width - j);
        const Vec<T> high = remaining > 0 ? Load(plane + j + kLanes<T>, remaining) : Zeros<T>();
        Store(hn::ConcatEven(Tag<T>(), high, low), even + j / 2);
        Store(hn::ConcatOdd(Tag<T>(), high, low), odd + j / 2);
      }
    } else {
      for (int phase = 0; phase < stride; ++phase) {
        T* destination = row + columns[phase];
        for (int j = phase; j < width; j += stride) *destination++ = plane[j];
      }
    }
    plane += width;
  }
}

// The inverse of SplitPhases.
template <typename T>
void MergePhases(const Axis& x, const InputOffsets& offsets, const T* phases, T* plane) {
  const int width = x.size, stride = x.stride;
  const Index* columns = offsets.columns.data();
  // Until the end of the plane, a whole vector may overwrite the start of the rows that follow.
  Index remaining = offsets.rows.size() * width;
  for (const Index row_offset : offsets.rows) {
    const T* const row = phases + row_offset;
    const int capacity = std::min<Index>(remaining, width + 2 * kLanes<T>);
    if (stride == 1) {
      const T* const source = row + columns[0];
      for (int j = 0; j < width; j += kLanes<T>) Store(Load(source + j), plane + j, capacity - j);
    } else if (stride == 2) {
      const T *const even = row + columns[0], *const odd = row + columns[1];
      for (int j = 0; j < width; j += 2 * kLanes<T>) {
        T tail[2 * kLanes<T>];
        const bool fits = j + 2 * kLanes<T> <= capacity;
        hn::StoreInterleaved2(Load(even + j / 2), Load(odd + j / 2), Tag<T>(),
                              fits ? plane + j : tail);
        if (!fits) std::copy_n(tail, capacity - j, plane + j);
      }
    } else {
      for (int phase = 0; phase < stride; ++phase) {
        const T* source = row + columns[phase];
        for (int j = phase; j < width; j += stride) plane[j] = *source++;
      }
    }
    plane += width;
    remaining -= width;
  }
}

// Writes `height` rows of sums, `pitch` apart, as dense rows from `offset` on. Up to offset `end`,
// a whole vector may overwrite the start of the rows that follow.
template <typename T>
HWY_INLINE void WriteRows(const FilterWriter<T> write, const T* sums, Index pitch, Index height,
                          int width, Index offset, Index end) {
  for (Index i = 0; i < height; ++i, sums += pitch, offset += width) {
    const int capacity = std::min<Index>(end - offset, width + kLanes<T>);
    for (int j = 0; j < width; j += kLanes<T>) write(Load(sums + j), offset + j, capacity - j);
  }
}
