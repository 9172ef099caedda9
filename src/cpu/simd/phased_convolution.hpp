// Convolutions that gain little from packing, because they have few channels or filters in a group,
// or a large stride: stems, grouped layers and deconvolutions. The products read their operands
// straight from the planes' phases (phases.hpp). Bound by the FMA units.
#pragma once

// Like MultiplyTile, but step s of the strip begins at source + offsets[s].
template <typename T, int kRows>
void MultiplyOffsetTile(const MatrixAView<T>& rows, const T* source, const Index* offsets,
                        int depth, const OutputView<T>& product) {
  T* const result = product.data;
  const Index result_stride = product.stride, row_stride = rows.stride;
  const T* const weights = rows.data;
  Vec<T> sums[kRows][kTileVectors];
  SEGAWARE_UNROLL
  for (int r = 0; r < kRows; ++r) {
    SEGAWARE_UNROLL
    for (int v = 0; v < kTileVectors; ++v) {
      sums[r][v] =
          product.accumulate ? Load(result + r * result_stride + v * kLanes<T>) : Zeros<T>();
    }
  }
  for (int s = 0; s < depth; ++s) {
    Vec<T> right[kTileVectors];
    SEGAWARE_UNROLL
    for (int v = 0; v < kTileVectors; ++v) right[v] = Load(source + offsets[s] + v * kLanes<T>);
    SEGAWARE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Vec<T> left = Splat(weights[r * row_stride + s]);
      SEGAWARE_UNROLL
      for (int v = 0; v < kTileVectors; ++v) sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
    }
  }
  SEGAWARE_UNROLL
  for (int r = 0; r < kRows; ++r) {
    SEGAWARE_UNROLL
    for (int v = 0; v < kTileVectors; ++v)
      Store(sums[r][v], result + r * result_stride + v * kLanes<T>);
  }
}

template <typename T, int... kRowIndices>
constexpr auto MakeOffsetTileTable(std::integer_sequence<int, kRowIndices...>) {
  return std::array{MultiplyOffsetTile<T, kRowIndices + 1>...};
}

// result[r][i] = the sum over s of weights[r][s] * source[i + offsets[s]], for i up to `count`
// rounded up to whole tiles.
template <typename T>
void CorrelateRows(const MatrixAView<T>& weights, const T* source, const Index* offsets,
                   Index depth, Index count, T* result, Index result_stride) {
  static constexpr auto kTiles =
      MakeOffsetTileTable<T>(std::make_integer_sequence<int, kTileRows>());
  constexpr Index kMaxDepth = 160;
  const Index chunk_count = std::max<Index>(1, CeilDiv(depth, kMaxDepth));
  for (Index chunk = 0; chunk < chunk_count; ++chunk) {
    const Range steps = GetPartitionRange(depth, chunk_count, chunk);
    ForEachRowTile({0, weights.count}, [&](Index row, int row_count) {
      const MatrixAView<T> rows{weights.data + row * weights.stride + steps.begin, weights.stride,
                                row_count};
      for (Index i = 0; i < count; i += kTileWidth<T>) {
        kTiles[row_count - 1](rows, source + i, offsets + steps.begin, steps.size(),
                              {result + row * result_stride + i, result_stride, chunk > 0});
      }
    });
  }
}

template <typename T>
class PhasedConvolution {
 public:
  explicit PhasedConvolution(const Convolution& shape)
      : shape_(shape),
        layout_(shape.window),
        tap_offsets_(layout_.ComputeTapOffsets()),
        input_offsets_(layout_.ComputeInputOffsets()),
        channel_count_(shape.channels / shape.groups),
        filter_count_(shape.filters / shape.groups),
        depth_(channel_count_ * shape.window.taps()),
        problem_count_(Index{shape.images} * shape.groups),
        margin_(RoundUp(layout_.max_shift(), kLanes<T>)),
        diff_size_(margin_ + layout_.phase_size()),
        threads_(ChooseThreadCount(1.0 * shape.images * shape.filters * depth_ *
                                   layout_.output_size() / kLanes<T>)) {}

  // Parallel over blocks of output rows.
  void Forward(const T* input, const T* weights, const Epilogue<T>& epilogue) const {
    constexpr Index kBlockSize = 2048 / sizeof(T), kMaxBandSize = 12 * kTileRows;
    const T* const phases = SplitInput(input);
    const std::vector<Index> offsets = ComputeStepOffsets();
    const Index height = shape_.window.y.outputs(), pitch = layout_.pitch();
    const int width = shape_.window.x.outputs();
    const Index block_count = std::min(height, CeilDiv(height * pitch, kBlockSize));
    const Index band_count = std::max<Index>(
        CeilDiv(filter_count_, kMaxBandSize),
        ComputeSplitCount(problem_count_ * block_count, threads_, filter_count_ / kTileRows));
    ParallelFor(problem_count_ * block_count * band_count, threads_, [&](Index task) {
      const Range band = GetPartitionRange(filter_count_, band_count, task % band_count);
      const Range rows = GetPartitionRange(height, block_count, task / band_count % block_count);
      const Index image_group = task / band_count / block_count;
      const Index first_filter = image_group % shape_.groups * filter_count_ + band.begin;
      const Index count = (rows.size() - 1) * pitch + width;
      const Index stride = RoundUp(count, kTileWidth<T>) + kLanes<T>;
      T* const sums = Scratch<T>(Slot::kResult, band.size() * stride);
      CorrelateRows<T>({weights + first_filter * depth_, depth_, int(band.size())},
                       phases + image_group * channel_count_ * layout_.size() + rows.begin * pitch,
                       offsets.data(), depth_, count, sums, stride);
      for (Index f = 0; f < band.size(); ++f) {
        const Index offset =
            ((image_group * filter_count_ + band.begin + f) * height + rows.begin) * width;
        epilogue.PrefetchPlanes(offset + height * width, 0, 1, {0, rows.size() * width});
        WriteRows(epilogue.GetWriter(first_filter + f), sums + f * stride, pitch, rows.size(),
                  width, offset, offset + rows.size() * width);
      }
    });
  }

  // Either result may be null.
  void Backward(const T* input, const T* weights, const T* output_diff, T* input_diff,
                T* weights_diff) const {
    const T* const diffs = PadOutputDiff(output_diff);
    if (weights_diff) AddWeightGradient(SplitInput(input), diffs, weights_diff);
    if (input_diff) ComputeInputGradient(weights, diffs, input_diff);
  }

 private:
  // The offset in a group's phases of each channel's taps.
  std::vector<Index> ComputeStepOffsets() const {
    std::vector<Index> offsets;
    for (Index c = 0; c < channel_count_; ++c) {
      for (const Index offset : tap_offsets_) offsets.push_back(c * layout_.size() + offset);
    }
    return offsets;
  }

  const T* SplitInput(const T* input) const {
    const Index plane_count = problem_count_ * channel_count_, size = layout_.size();
    // The last tile of a block may read past the end of its phase.
    T* const phases = Scratch<T>(Slot::kRearrangedInput, plane_count * size + kTileWidth<T>);
    std::fill_n(phases + plane_count * size, kTileWidth<T>, T{0});
    ParallelFor(plane_count, threads_, [&](Index plane) {
      std::fill_n(phases + plane * size, size, T{0});
      SplitPhases(shape_.window.x, input_offsets_, input + plane * shape_.window.inputs(),
                  phases + plane * size);
    });
    return phases;
  }

  // Returns planes at the phases' pitch, diff_size_ apart, each after margin_ zeros.
  const T* PadOutputDiff(const T* output_diff) const {
    const Index plane_count = problem_count_ * filter_count_, height = shape_.window.y.outputs();
    const int width = shape_.window.x.outputs();
    T* const diffs = Scratch<T>(Slot::kPartial, plane_count * diff_size_);
    ParallelFor(plane_count, threads_, [&](Index plane) {
      T* const destination = diffs + plane * diff_size_;
      std::fill_n(destination, diff_size_, T{0});
      for (Index i = 0; i < height; ++i) {
        CopyRowWithZeros(output_diff + (plane * height + i) * width, width,
                         destination + margin_ + i * layout_.pitch());
      }
    });
    return diffs + margin_;
  }

  // Parallel over tiles of channels.
  void ComputeInputGradient(const T* weights, const T* diffs, T* input_diff) const {
    const PhaseTaps taps = layout_.GroupTapsByPhase();
    const Index tap_count = tap_offsets_.size(), row_size = filter_count_ * tap_count;
    // The steps are ordered by phase, then by filter, then by tap.
    std::vector<Index> diff_offsets, weight_offsets;
    for (Index phase = 0; phase < layout_.phase_count(); ++phase) {
      for (Index f = 0; f < filter_count_; ++f) {
        for (int k = taps.starts[phase]; k < taps.starts[phase + 1]; ++k) {
          diff_offsets.push_back(f * diff_size_ + taps.diff_offsets[k]);
          weight_offsets.push_back(f * depth_ + taps.indices[k]);
        }
      }
    }
    T* const transposed = Scratch<T>(Slot::kRearrangedWeights, shape_.channels * row_size);
    ParallelFor(shape_.channels, threads_, [&](Index c) {
      const T* source =
          weights + c / channel_count_ * filter_count_ * depth_ + c % channel_count_ * tap_count;
      for (Index s = 0; s < row_size; ++s) transposed[c * row_size + s] = source[weight_offsets[s]];
    });
    const Index tile_count = CeilDiv(channel_count_, kTileRows), size = layout_.size();
    ParallelFor(problem_count_ * tile_count, threads_, [&](Index task) {
      const Index image_group = task / tile_count;
      const Range channels = GetPartitionRange(channel_count_, tile_count, task % tile_count);
      const T* rows =
          transposed + (image_group % shape_.groups * channel_count_ + channels.begin) * row_size;
      T* const phases = Scratch<T>(Slot::kResult, channels.size() * size + kLanes<T>);
      for (Index phase = 0; phase < layout_.phase_count(); ++phase) {
        const Index first = taps.starts[phase] * filter_count_;
        CorrelateRows<T>({rows + first, row_size, int(channels.size())},
                         diffs + image_group * filter_count_ * diff_size_,
                         diff_offsets.data() + first,
                         taps.starts[phase + 1] * filter_count_ - first, layout_.input_size(),
                         phases + phase * layout_.phase_size(), size);
      }
      for (Index c = 0; c < channels.size(); ++c) {
        const Index plane = image_group * channel_count_ + channels.begin + c;
        MergePhases(shape_.window.x, input_offsets_, phases + c * size,
                    input_diff + plane * shape_.window.inputs());
      }
    });
  }

  static constexpr int kDotFilters = kTileVectors == 4 ? 6 : 4,
                       kDotSteps = kTileVectors == 4 ? 4 : 3;

  // sums[f][s] = the dot product of diffs[f] and taps[s], over `count` elements.
  static HWY_NOINLINE void ComputeDotProducts(const T* const (&diffs)[kDotFilters],
                                              const T* const (&taps)[kDotSteps], Index count,
                                              T (&sums)[kDotFilters][kDotSteps]) {
    Vec<T> products[kDotFilters][kDotSteps];
    SEGAWARE_UNROLL
    for (int f = 0; f < kDotFilters; ++f) {
      SEGAWARE_UNROLL
      for (int s = 0; s < kDotSteps; ++s) products[f][s] = Zeros<T>();
    }
    for (Index i = 0; i < count; i += kLanes<T>) {
      Vec<T> values[kDotSteps];
      SEGAWARE_UNROLL
      for (int s = 0; s < kDotSteps; ++s) values[s] = Load(taps[s] + i);
      SEGAWARE_UNROLL
      for (int f = 0; f < kDotFilters; ++f) {
        const Vec<T> diff = KeepInRegister<T>(Load(diffs[f] + i));
        SEGAWARE_UNROLL
        for (int s = 0; s < kDotSteps; ++s)
          products[f][s] = hn::MulAdd(diff, values[s], products[f][s]);
      }
    }
    SEGAWARE_UNROLL
    for (int f = 0; f < kDotFilters; ++f) {
      SEGAWARE_UNROLL
      for (int s = 0; s < kDotSteps; ++s) sums[f][s] = ReduceSum<T>(products[f][s]);
    }
  }

  // Parallel over groups and over bands of each filter's weights.
  void AddWeightGradient(const T* phases, const T* diffs, T* weights_diff) const {
    constexpr Index kMaxBlockVectors = 4096 / sizeof(Vec<T>);
    const std::vector<Index> offsets = ComputeStepOffsets();
    const Index vector_count = CeilDiv(shape_.window.y.outputs() * layout_.pitch(), kLanes<T>);
    const Index block_count = CeilDiv(vector_count, kMaxBlockVectors);
    const Index tile_count = CeilDiv(depth_, kDotSteps);
    const Index band_count = ComputeSplitCount(shape_.groups, threads_, tile_count);
    ParallelFor(shape_.groups * band_count, threads_, [&](Index task) {
      const Index group = task / band_count;
      const Range tiles = GetPartitionRange(tile_count, band_count, task % band_count);
      T* const result = weights_diff + group * filter_count_ * depth_;
      for (Index block = 0; block < shape_.images * block_count; ++block) {
        const Index image_group = block / block_count * shape_.groups + group;
        const Range vectors = GetPartitionRange(vector_count, block_count, block % block_count);
        const T* block_diffs =
            diffs + image_group * filter_count_ * diff_size_ + vectors.begin * kLanes<T>;
        const T* block_phases =
            phases + image_group * channel_count_ * layout_.size() + vectors.begin * kLanes<T>;
        for (Index filter = 0; filter < filter_count_; filter += kDotFilters) {
          // A ragged tile repeats its last row or step, and discards those sums.
          const int row_count = std::min<Index>(kDotFilters, filter_count_ - filter);
          const T *rows[kDotFilters], *taps[kDotSteps];
          for (int f = 0; f < kDotFilters; ++f) {
            rows[f] = block_diffs + (filter + std::min(f, row_count - 1)) * diff_size_;
          }
          for (Index step = tiles.begin * kDotSteps; step < tiles.end * kDotSteps;
               step += kDotSteps) {
            const int step_count = std::min<Index>(kDotSteps, depth_ - step);
            for (int s = 0; s < kDotSteps; ++s)
              taps[s] = block_phases + offsets[step + std::min(s, step_count - 1)];
            T sums[kDotFilters][kDotSteps];
            ComputeDotProducts(rows, taps, vectors.size() * kLanes<T>, sums);
            for (int f = 0; f < row_count; ++f) {
              for (int s = 0; s < step_count; ++s)
                result[(filter + f) * depth_ + step + s] += sums[f][s];
            }
          }
        }
      }
    });
  }

  const Convolution shape_;
  const PhaseLayout<T> layout_;
  const std::vector<Index> tap_offsets_;
  const InputOffsets input_offsets_;
  // The first three are those of one group.
  const Index channel_count_, filter_count_, depth_, problem_count_;
  const Index margin_, diff_size_;
  const int threads_;
};
