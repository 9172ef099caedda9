// A masked convolution with few channels and filters, in a window that keeps the size. Packing each
// tap would cost as much as the product, so a block copies each row of its window once, and the
// mask is applied in registers. Parallel over blocks of pixels, and bound by the FMA units.
//
// A neighbor that wraps around a row's end is multiplied by its mask, which is 0.
#pragma once

template <typename T>
class NarrowMaskedConvolution {
 public:
  static bool Supports(const Convolution& shape) {
    const Window& window = shape.window;
    // More filters pay for the direct algorithm's packing, and it also skips taps in the padding.
    const bool is_narrow = shape.filters <= 32 && shape.channels <= 64 &&
                           Index{shape.channels} * shape.filters * window.taps() <= 32 * 32 * 9;
    const bool has_little_padding =
        window.x.pad <= 32 && window.x.pad < window.x.size && 4 * window.y.pad < window.y.size;
    return shape.groups == 1 && window.symmetric() && window.inputs() >= 512 && is_narrow &&
           has_little_padding;
  }

  explicit NarrowMaskedConvolution(const Convolution& shape)
      : window_(shape.window),
        taps_(ListFlatTaps(window_)),
        tap_count_(window_.taps()),
        channel_count_(shape.channels),
        filter_count_(shape.filters),
        plane_size_(window_.inputs()),
        blocks_per_image_(CeilDiv(plane_size_, kBlockSize)),
        block_count_(shape.images * blocks_per_image_),
        row_stride_(kBlockSize + RoundUp(2 * window_.x.pad + 1, kLanes<T>)),
        thread_count_(ChooseThreadCount(1.0 * shape.images * plane_size_ / kLanes<T> * tap_count_ *
                                        channel_count_ * filter_count_)) {}

  void Forward(const T* input, const T* mask, const T* weights, const Epilogue<T>& epilogue) const {
    std::vector<T> reordered(tap_count_ * channel_count_ * filter_count_);
    ForEachWeight([&](Index index, Index f, Index c, Index k) {
      reordered[(k * channel_count_ + c) * filter_count_ + f] = weights[index];
    });
    ParallelFor(block_count_, thread_count_, [&](Index block_index) {
      const auto [image, pixels] = LocateBlock(block_index);
      const T* const planes = input + image * channel_count_ * plane_size_;
      const T* const mask_planes = mask + image * tap_count_ * plane_size_;
      const T* const rows = PackWindowRows(planes, channel_count_, pixels.begin);
      T* const masks = Scratch<T>(Slot::kMasks, tap_count_ * kStride);
      for (Index k = 0; k < tap_count_; ++k) {
        CopyRow(mask_planes + k * plane_size_, pixels.begin, kBlockSize, masks + k * kStride);
      }
      ForEachUnrolledRowTile({0, filter_count_}, [&, image = image, pixels = pixels](
                                                     Index first, auto count) SEGAWARE_INLINE {
        ForwardFilters<decltype(count)::value>(rows, masks, reordered.data(), epilogue, image,
                                               pixels, first);
      });
    });
  }

  // Blocks are of input pixels q. Tap k of q is the output p, whose mirrored tap reads q.
  void Backward(const T* input, const T* mask, const T* weights, const T* output_diff,
                const ConvolutionDiffs<T>& diffs) const {
    std::vector<T> reordered(tap_count_ * channel_count_ * filter_count_);
    ForEachWeight([&](Index index, Index f, Index c, Index k) {
      reordered[(MirrorTap(k) * filter_count_ + f) * channel_count_ + c] = weights[index];
    });
    // Each partition of the blocks sums a vector of its own for each weight.
    const Index partition_count = std::min<Index>(block_count_, 4 * thread_count_);
    const Index padded_channels = RoundUp(channel_count_, kGradientChannels);
    const Index padded_filters = RoundUp(filter_count_, kGradientFilters);
    const Index sum_count = tap_count_ * padded_filters * padded_channels;
    std::vector<T> partial_sums(diffs.weights ? partition_count * sum_count : 0);
    ParallelFor(partition_count, thread_count_, [&](Index partition) {
      T* const sums = Scratch<T>(Slot::kResult, sum_count * kLanes<T>);
      T* const inputs = Scratch<T>(Slot::kRows, (2 * padded_channels + padded_filters) * kStride);
      T* const input_diffs = inputs + padded_channels * kStride;
      T* const masked_diffs = input_diffs + padded_channels * kStride;
      T* const masks = Scratch<T>(Slot::kMasks, 2 * tap_count_ * kStride);
      T* const mask_diffs = masks + tap_count_ * kStride;
      std::fill_n(sums, sum_count * kLanes<T>, T{0});
      std::fill(inputs, masked_diffs + padded_filters * kStride, T{0});
      const Range blocks = GetPartitionRange(block_count_, partition_count, partition);
      for (Index block_index = blocks.begin; block_index < blocks.end; ++block_index) {
        const auto [image, pixels] = LocateBlock(block_index);
        const Index input_start = image * channel_count_ * plane_size_;
        const Index mask_start = image * tap_count_ * plane_size_;
        const T* const rows = PackWindowRows(output_diff + image * filter_count_ * plane_size_,
                                             filter_count_, pixels.begin);
        for (Index c = 0; c < channel_count_; ++c) {
          CopyRow(input + input_start + c * plane_size_, pixels.begin, kBlockSize,
                  inputs + c * kStride);
        }
        for (Index k = 0; k < tap_count_; ++k) {
          CopyRow(mask + mask_start + MirrorTap(k) * plane_size_, pixels.begin + taps_[k].offset,
                  kBlockSize, masks + k * kStride);
        }
        if (diffs.weights) AddWeightGradients(rows, masks, inputs, masked_diffs, sums);
        if (!diffs.input && !diffs.mask) continue;
        std::fill_n(input_diffs, channel_count_ * kStride, T{0});
        std::fill_n(mask_diffs, tap_count_ * kStride, T{0});
        ForEachUnrolledRowTile({0, channel_count_}, [&](Index first, auto count) SEGAWARE_INLINE {
          BackwardChannels<decltype(count)::value>(rows, masks, reordered.data() + first,
                                                   inputs + first * kStride,
                                                   input_diffs + first * kStride, mask_diffs);
        });
        for (Index c = 0; diffs.input && c < channel_count_; ++c) {
          T* const row = diffs.input + input_start + c * plane_size_ + pixels.begin;
          std::copy_n(input_diffs + c * kStride, pixels.size(), row);
          Prefetch(row, 0, 1, {kBlockSize, 2 * kBlockSize});
        }
        if (diffs.mask) StoreMaskGradients(pixels, mask_diffs, diffs.mask + mask_start);
      }
      for (Index i = 0; diffs.weights && i < sum_count; ++i) {
        partial_sums[partition * sum_count + i] = ReduceSum<T>(Load(sums + i * kLanes<T>));
      }
    });
    if (!diffs.weights) return;
    ForEachWeight([&](Index index, Index f, Index c, Index k) {
      const Index position = (MirrorTap(k) * padded_filters + f) * padded_channels + c;
      T sum = 0;
      for (Index i = 0; i < partition_count; ++i) sum += partial_sums[i * sum_count + position];
      diffs.weights[index] += sum;
    });
  }

 private:
  static constexpr int kBlockSize = 16 * kLanes<T>;
  // Of packed rows. Not a power of two, so that the rows fall in different cache sets.
  static constexpr int kStride = kBlockSize + 64 / sizeof(T);
  // The register tile of the weights' gradient.
  static constexpr int kGradientFilters = 3, kGradientChannels = 4;

  Index MirrorTap(Index k) const { return tap_count_ - 1 - k; }

  // Returns the image and the pixels of a block.
  std::pair<Index, Range> LocateBlock(Index block_index) const {
    const Index begin = block_index % blocks_per_image_ * kBlockSize;
    return {block_index / blocks_per_image_, {begin, std::min(plane_size_, begin + kBlockSize)}};
  }

  // Calls body(index, filter, channel, tap) on each weight.
  template <typename Body>
  void ForEachWeight(const Body& body) const {
    for (Index f = 0, index = 0; f < filter_count_; ++f) {
      for (Index c = 0; c < channel_count_; ++c) {
        for (Index k = 0; k < tap_count_; ++k) body(index++, f, c, k);
      }
    }
  }

  // Copies whole vectors of a plane, with zeros beyond it, and prefetches those of the next block.
  void CopyRow(const T* plane, Index start, Index count, T* destination) const {
    const Index plane_size = plane_size_;
    for (Index i = 0; i < count; i += kLanes<T>) {
      Prefetch(plane + start + i + kBlockSize);
      Store(LoadOrZero(plane, plane_size, start + i), destination + i);
    }
  }

  // Copies what a block's windows read, as window rows x planes x row_stride_.
  const T* PackWindowRows(const T* planes, Index plane_count, Index first_pixel) const {
    T* const rows = Scratch<T>(Slot::kPanel, window_.y.kernel * plane_count * row_stride_);
    for (Index y = 0; y < window_.y.kernel; ++y) {
      for (Index p = 0; p < plane_count; ++p) {
        CopyRow(planes + p * plane_size_, first_pixel + taps_[y * window_.x.kernel].offset,
                row_stride_, rows + (y * plane_count + p) * row_stride_);
      }
    }
    return rows;
  }

  // Calls body(k, tap k's row of the first plane) on each tap of packed window rows.
  template <typename Body>
  HWY_INLINE void ForEachTapRow(const T* rows, Index plane_count, const Body& body) const {
    const Axis x = window_.x;
    for (Index k = 0; k < tap_count_; rows += plane_count * row_stride_) {
      for (int column = 0; column < x.kernel; ++column) body(k++, rows + column * x.dilation);
    }
  }

  // Adds weights' x rows to `sums`, over `depth` planes. transform(vector, v) applies to the rows.
  template <int kRows, typename Transform>
  HWY_INLINE void AddProducts(const T* row, Index depth, const T* weights, Index weight_stride,
                              const Transform& transform,
                              Vec<T> (&sums)[kRows][kTileVectors]) const {
    const Index row_stride = row_stride_;
    for (Index step = 0; step < depth; ++step, row += row_stride, weights += weight_stride) {
      Vec<T> values[kTileVectors];
      SEGAWARE_UNROLL
      for (int v = 0; v < kTileVectors; ++v) values[v] = transform(Load(row + v * kLanes<T>), v);
      SEGAWARE_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Vec<T> weight = Splat(weights[r]);
        SEGAWARE_UNROLL
        for (int v = 0; v < kTileVectors; ++v)
          sums[r][v] = hn::MulAdd(weight, values[v], sums[r][v]);
      }
    }
  }

  // Calls body(row, vector) on a register tile.
  template <int kRows, int kColumns = kTileVectors, typename Body>
  static HWY_INLINE void ForEachRegister(const Body& body) {
    SEGAWARE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      SEGAWARE_UNROLL
      for (int v = 0; v < kColumns; ++v) body(r, v);
    }
  }

  template <int kRows>
  HWY_NOINLINE void ForwardFilters(const T* rows, const T* masks, const T* weights,
                                   const Epilogue<T>& epilogue, Index image, Range pixels,
                                   Index first_filter) const {
    T results[kRows][kBlockSize];
    const Index start = (image * filter_count_ + first_filter) * plane_size_ + pixels.begin;
    for (Index i = 0; i < pixels.size(); i += kTileWidth<T>) {
      epilogue.PrefetchPlanes(start, plane_size_, kRows, {i, i + kTileWidth<T>});
      Vec<T> sums[kRows][kTileVectors];
      ForEachRegister<kRows>([&](int r, int v) SEGAWARE_INLINE { sums[r][v] = Zeros<T>(); });
      ForEachTapRow(rows + i, channel_count_, [&](Index k, const T* row) SEGAWARE_INLINE {
        const T* const mask = masks + k * kStride + i;
        AddProducts(
            row, channel_count_, weights + k * channel_count_ * filter_count_ + first_filter,
            filter_count_,
            [=](Vec<T> value, int v) SEGAWARE_INLINE { return value * Load(mask + v * kLanes<T>); },
            sums);
      });
      ForEachRegister<kRows>(
          [&](int r, int v) SEGAWARE_INLINE { Store(sums[r][v], results[r] + i + v * kLanes<T>); });
    }
    for (int r = 0; r < kRows; ++r) {
      const FilterWriter<T> write = epilogue.GetWriter(first_filter + r);
      ForEachVector<T>({0, pixels.size()}, [&](Index i, int lanes) SEGAWARE_INLINE {
        write(Load(results[r] + i), start + r * plane_size_ + i, lanes);
      });
    }
  }

  // With t = weights' x output_diff for one tap, the input's gradient gains mask * t, and the
  // mask's gains input * t.
  template <int kRows>
  HWY_NOINLINE void BackwardChannels(const T* rows, const T* masks, const T* weights,
                                     const T* inputs, T* input_diffs, T* mask_diffs) const {
    for (Index i = 0; i < kBlockSize; i += kTileWidth<T>) {
      ForEachTapRow(rows + i, filter_count_, [&](Index k, const T* row) SEGAWARE_INLINE {
        Vec<T> sums[kRows][kTileVectors];
        ForEachRegister<kRows>([&](int r, int v) SEGAWARE_INLINE { sums[r][v] = Zeros<T>(); });
        AddProducts(
            row, filter_count_, weights + k * filter_count_ * channel_count_, channel_count_,
            [](Vec<T> value, int) SEGAWARE_INLINE { return value; }, sums);
        SEGAWARE_UNROLL
        for (int v = 0; v < kTileVectors; ++v) {
          const Index pixel = i + v * kLanes<T>;
          const Vec<T> mask = Load(masks + k * kStride + pixel);
          Vec<T> mask_diff = Load(mask_diffs + k * kStride + pixel);
          SEGAWARE_UNROLL
          for (int r = 0; r < kRows; ++r) {
            T* const input_diff = input_diffs + r * kStride + pixel;
            mask_diff = hn::MulAdd(Load(inputs + r * kStride + pixel), sums[r][v], mask_diff);
            Store(hn::MulAdd(mask, sums[r][v], Load(input_diff)), input_diff);
          }
          Store(mask_diff, mask_diffs + k * kStride + pixel);
        }
      });
    }
  }

  // `sums` is taps x padded filters x padded channels x lanes. `masked_diffs` is working memory.
  HWY_NOINLINE void AddWeightGradients(const T* rows, const T* masks, const T* inputs,
                                       T* masked_diffs, T* sums) const {
    const Index padded_channels = RoundUp(channel_count_, kGradientChannels);
    const Index padded_filters = RoundUp(filter_count_, kGradientFilters);
    ForEachTapRow(rows, filter_count_, [&](Index k, const T* row) SEGAWARE_INLINE {
      for (Index f = 0; f < filter_count_; ++f) {
        const T* const source = row + f * row_stride_;
        for (Index i = 0; i < kBlockSize; i += kLanes<T>) {
          Store(Load(source + i) * Load(masks + k * kStride + i), masked_diffs + f * kStride + i);
        }
      }
      for (Index c = 0; c < padded_channels; c += kGradientChannels) {
        for (Index f = 0; f < padded_filters; f += kGradientFilters) {
          AddDotProducts(masked_diffs + f * kStride, inputs + c * kStride,
                         sums + ((k * padded_filters + f) * padded_channels + c) * kLanes<T>,
                         padded_channels);
        }
      }
    });
  }

  static HWY_INLINE void AddDotProducts(const T* masked_diffs, const T* inputs, T* sums,
                                        Index padded_channels) {
    Vec<T> tile[kGradientFilters][kGradientChannels];
    ForEachRegister<kGradientFilters, kGradientChannels>(
        [&](int f, int c) SEGAWARE_INLINE { tile[f][c] = Zeros<T>(); });
    for (Index i = 0; i < kBlockSize; i += kLanes<T>) {
      Vec<T> diffs[kGradientFilters];
      SEGAWARE_UNROLL
      for (int f = 0; f < kGradientFilters; ++f) {
        diffs[f] = KeepInRegister<T>(Load(masked_diffs + f * kStride + i));
      }
      SEGAWARE_UNROLL
      for (int c = 0; c < kGradientChannels; ++c) {
        const Vec<T> value = KeepInRegister<T>(Load(inputs + c * kStride + i));
        SEGAWARE_UNROLL
        for (int f = 0; f < kGradientFilters; ++f)
          tile[f][c] = hn::MulAdd(diffs[f], value, tile[f][c]);
      }
    }
    ForEachRegister<kGradientFilters, kGradientChannels>([&](int f, int c) SEGAWARE_INLINE {
      T* const sum = sums + (f * padded_channels + c) * kLanes<T>;
      Store(Load(sum) + tile[f][c], sum);
    });
  }

  // Moves the gradients from the input pixels q to the outputs p, whose masks they belong to.
  void StoreMaskGradients(Range pixels, T* mask_diffs, T* planes) const {
    const FlatBlock<T> block(window_, pixels);
    for (Index k = 0; k < tap_count_; ++k) {
      T* const row = mask_diffs + k * kStride;
      T* const plane = planes + MirrorTap(k) * plane_size_;
      const Index offset = taps_[k].offset;
      block.ForEachVectorOfTap(taps_[k], [=](Index i, int, Mask<T> is_inside) SEGAWARE_INLINE {
        Prefetch(plane + pixels.begin + offset + i + kBlockSize);
        Store(hn::IfThenElseZero(is_inside, Load(row + i)), row + i);
      });
      const Range range = block.GetRange(taps_[k]);
      std::copy_n(row + (range.begin - pixels.begin), range.size(), plane + range.begin + offset);
      ZeroOutside(pixels, taps_[MirrorTap(k)].pixels, plane);
    }
  }

  const Window window_;
  const std::vector<FlatTap> taps_;
  const Index tap_count_, channel_count_, filter_count_, plane_size_;
  const Index blocks_per_image_, block_count_, row_stride_;
  const int thread_count_;
};
