// Windows that keep the plane's size. With the plane as one flat array, each tap is a constant
// offset, so inner loops need no geometry. A neighbor that wraps around a row's end is read, and
// then discarded.
#pragma once

// Pixel p has its neighbor at p + offset, if p is in `pixels` and its column plus column_offset is
// in the image.
struct FlatTap {
  Index offset;
  int column_offset;
  Range pixels;
};

inline std::vector<FlatTap> ListFlatTaps(const Window& window) {
  const Index plane_size = window.inputs();
  std::vector<FlatTap> taps(window.taps(), FlatTap{});
  for (int k = 0; k < window.taps(); ++k) {
    const int row_offset = window.y.input(0, k / window.x.kernel);
    const int column_offset = window.x.input(0, k % window.x.kernel);
    if (std::abs(row_offset) >= window.y.size || std::abs(column_offset) >= window.x.size) continue;
    const Index offset = Index{row_offset} * window.x.size + column_offset;
    taps[k] = {offset,
               column_offset,
               {std::max<Index>(0, -offset), plane_size - std::max<Index>(0, offset)}};
  }
  return taps;
}

// The part of `range` within `bounds`. It lies within `bounds` even if it is empty.
inline Range ClampRange(Range range, Range bounds) {
  return {std::clamp(range.begin, bounds.begin, bounds.end),
          std::clamp(range.end, bounds.begin, bounds.end)};
}

template <typename T>
HWY_NOINLINE Vec<T> LoadPartiallyOutside(const T* array, Index size, Index start) {
  T lanes[kLanes<T>] = {};
  const Range inside = ClampRange({0, size}, {start, start + kLanes<T>});
  for (Index i = inside.begin; i < inside.end; ++i) lanes[i - start] = array[i];
  return Load(lanes);
}

// The vector at array[start], with zeros for the indices outside [0, size).
template <typename T>
HWY_INLINE Vec<T> LoadOrZero(const T* array, Index size, Index start) {
  if (HWY_LIKELY(start >= 0 && start + kLanes<T> <= size)) return Load(array + start);
  return start <= -kLanes<T> || start >= size ? Zeros<T>()
                                              : LoadPartiallyOutside(array, size, start);
}

// Zeroes the entries of `range` that are outside `kept`.
template <typename T>
void ZeroOutside(Range range, Range kept, T* array) {
  kept = ClampRange(kept, range);
  std::fill(array + range.begin, array + kept.begin, T{0});
  std::fill(array + kept.end, array + range.end, T{0});
}

// Consecutive pixels of a plane. An index i counts from the first of them.
template <typename T>
class FlatBlock {
 public:
  static constexpr int kMaxSize = 512;

  FlatBlock(const Window& window, Range pixels)
      : pixels(pixels),
        plane_size(window.inputs()),
        padded_size(RoundUp(pixels.size(), kLanes<T>)),
        width_(window.x.size) {
    for (int i = 0, column = pixels.begin % width_; i < padded_size; column = 0) {
      const int count = std::min<Index>(width_ - column, padded_size - i);
      std::iota(columns_ + i, columns_ + i + count, column);
      i += count;
    }
  }

  // The pixels of this block whose neighbor at `tap` is within the plane's memory.
  Range GetRange(const FlatTap& tap) const { return ClampRange(tap.pixels, pixels); }

  // Calls body(i, lanes, is_inside) on each vector of the block.
  template <typename Body>
  HWY_INLINE void ForEachVectorOfTap(const FlatTap& tap, const Body& body) const {
    const Range range = GetRange(tap);
    const auto column_bound = Splat<Int<T>>(-1 - tap.column_offset);
    const auto column_end = Splat<Int<T>>(width_ - tap.column_offset);
    const auto index_bound = Splat<Int<T>>(range.begin - pixels.begin - 1);
    const auto index_end = Splat<Int<T>>(range.end - pixels.begin);
    auto index = hn::Iota(Tag<Int<T>>(), 0);
    ForEachVector<T>({0, pixels.size()}, [&](Index i, int lanes) SEGAWARE_INLINE {
      const auto column = Load(columns_ + i);
      const auto is_inside = hn::And(hn::And(column > column_bound, column < column_end),
                                     hn::And(index > index_bound, index < index_end));
      body(i, lanes, hn::RebindMask(Tag<T>(), is_inside));
      index += Splat<Int<T>>(kLanes<T>);
    });
  }

  // The channels whose whole vectors, at offsets from `min_offset` to `max_offset`, stay within an
  // image's planes. The others are the first or last ones, and need LoadOrZero.
  Range GetUncheckedChannels(int channel_count, Index min_offset, Index max_offset) const {
    const Index begin = pixels.begin + min_offset < 0;
    const Index read_end = pixels.begin + padded_size + max_offset;
    return {begin, std::max(begin, channel_count + 1 - CeilDiv(read_end, plane_size))};
  }

  const Range pixels;
  const Index plane_size, padded_size;

 private:
  const int width_;
  Int<T> columns_[kMaxSize];
};

// Calls body(image, block, task) on blocks of `block_size` pixels, in parallel. Tasks do not depend
// on the threads.
template <typename T, typename Body>
void ForEachFlatBlock(const Windows& shape, int block_size, const Body& body) {
  const Index plane_size = shape.window.inputs(), block_count = CeilDiv(plane_size, block_size);
  const int threads = ChooseThreadCount(1.0 * shape.images * plane_size / kLanes<T> *
                                        shape.window.taps() * (shape.channels + 8));
  ParallelFor(shape.images * block_count, threads, [&](Index task) {
    const Index begin = task % block_count * block_size;
    body(task / block_count,
         FlatBlock<T>(shape.window, {begin, std::min(plane_size, begin + block_size)}), task);
  });
}

// Calls body(first, std::integral_constant<int, n>) on the tiles of ForEachRowTile.
template <typename Body>
HWY_INLINE void ForEachUnrolledRowTile(Range rows, const Body& body) {
  static_assert(kTileRows == 6);
  ForEachRowTile(rows, [&](Index first, int count) SEGAWARE_INLINE {
    switch (count) {
      case 1:
        return body(first, std::integral_constant<int, 1>());
      case 2:
        return body(first, std::integral_constant<int, 2>());
      case 3:
        return body(first, std::integral_constant<int, 3>());
      case 4:
        return body(first, std::integral_constant<int, 4>());
      case 5:
        return body(first, std::integral_constant<int, 5>());
      default:
        return body(first, std::integral_constant<int, 6>());
    }
  });
}

// For each tap and pixel of a block, the sum over channels that sum = Term::Add(center, neighbor,
// sum) builds. It is arbitrary where the tap is not inside. Holds this thread's Slot::kResult.
template <typename T>
class ChannelSums {
 public:
  template <typename Term>
  ChannelSums(Term, const FlatBlock<T>& block, const FlatTap* taps, Index tap_count,
              const T* centers, const T* neighbors, int channel_count)
      : sums_(Scratch<T>(Slot::kResult, tap_count * kStride)) {
    Index min_offset = 0, max_offset = 0;
    for (Index k = 0; k < tap_count; ++k) {
      std::fill_n(sums_ + k * kStride, block.padded_size, T{0});
      min_offset = std::min(min_offset, taps[k].offset);
      max_offset = std::max(max_offset, taps[k].offset);
    }
    const Index plane_size = block.plane_size;
    const Range unchecked = block.GetUncheckedChannels(channel_count, min_offset, max_offset);
    const auto add_checked_channel = [&](Index c) {
      const T *center = centers + c * plane_size, *neighbor = neighbors + c * plane_size;
      for (Index k = 0; k < tap_count; ++k) {
        const Index begin = block.pixels.begin, offset = taps[k].offset;
        T* const sums = sums_ + k * kStride;
        for (Index i = 0; i < block.padded_size; i += kLanes<T>) {
          Store(Term::Add(LoadOrZero(center, plane_size, begin + i),
                          LoadOrZero(neighbor, plane_size, begin + i + offset), Load(sums + i)),
                sums + i);
        }
      }
    };
    for (Index c = 0; c < unchecked.begin; ++c) add_checked_channel(c);
    // Where the planes' size is a multiple of 1 KB, they compete for few sets of the L1 cache.
    const Index group_count = CeilDiv(unchecked.size(), plane_size * sizeof(T) % 1024 ? 8 : 4);
    for (Index group = 0; group < group_count; ++group) {
      const Range channels = GetPartitionRange(unchecked.size(), group_count, group);
      const Index start = (unchecked.begin + channels.begin) * plane_size + block.pixels.begin;
      ForEachUnrolled<8>(0, tap_count, [&](Index first, auto count) SEGAWARE_INLINE {
        // Each group of taps prefetches its share of what the next block is the first to read.
        const Range prefetched{channels.size() * first / tap_count,
                               channels.size() * (first + count) / tap_count};
        AddChannels<Term, decltype(count)::value>(block, taps + first, centers + start,
                                                  neighbors + start, channels.size(), prefetched,
                                                  max_offset, sums_ + first * kStride);
      });
    }
    for (Index c = unchecked.end; c < channel_count; ++c) add_checked_channel(c);
  }

  HWY_INLINE Vec<T> Get(Index tap, Index i) const { return Load(sums_ + tap * kStride + i); }

 private:
  // Not a power of two, so that the sums of different taps fall in different cache sets.
  static constexpr int kStride = FlatBlock<T>::kMaxSize + 16;

  template <typename Term, int kTapCount>
  static HWY_NOINLINE void AddChannels(const FlatBlock<T>& block, const FlatTap* taps,
                                       const T* centers, const T* neighbors, Index channel_count,
                                       Range prefetched, Index max_offset, T* block_sums) {
    Index offsets[kTapCount];
    SEGAWARE_UNROLL
    for (int k = 0; k < kTapCount; ++k) offsets[k] = taps[k].offset;
    const Index plane_size = block.plane_size, size = block.padded_size;
    for (Index i = 0; i < size; i += kLanes<T>) {
      Vec<T> sums[kTapCount];
      SEGAWARE_UNROLL
      for (int k = 0; k < kTapCount; ++k) sums[k] = Load(block_sums + k * kStride + i);
      for (Index c = prefetched.begin; c < prefetched.end; ++c) {
        Prefetch(neighbors + c * plane_size + max_offset + size + i);
        if (centers != neighbors) Prefetch(centers + c * plane_size + size + i);
      }
      const T *center = centers + i, *neighbor = neighbors + i;
      for (Index c = 0; c < channel_count; ++c, center += plane_size, neighbor += plane_size) {
        const Vec<T> value = Load(center);
        SEGAWARE_UNROLL
        for (int k = 0; k < kTapCount; ++k) {
          sums[k] = Term::Add(value, Load(neighbor + offsets[k]), sums[k]);
        }
      }
      SEGAWARE_UNROLL
      for (int k = 0; k < kTapCount; ++k) Store(sums[k], block_sums + k * kStride + i);
    }
  }

  T* const sums_;
};

constexpr int kWeightedBlockSize = 256;

// LoadOrZero for the weights of SumWeightedTaps. It prefetches those of the next block.
template <typename T>
HWY_INLINE Vec<T> LoadWeights(const T* plane, Index plane_size, Index start) {
  Prefetch(plane + start + kWeightedBlockSize);
  return LoadOrZero(plane, plane_size, start);
}

// The taps that a block uses, and their weights as vectors x taps x lanes.
template <typename T>
struct WeightedTaps {
  const int* offsets;
  const T* weights;
  Index count;
};

template <typename Term, int kChannelCount, bool kChecked, typename T>
HWY_NOINLINE void SumTapsOfChannels(const FlatBlock<T>& block, WeightedTaps<T> taps,
                                    Index max_offset, const T* input, T* output) {
  const Index plane_size = block.plane_size, next_block = block.padded_size;
  const auto load = [=](int c, Index start) SEGAWARE_INLINE {
    return kChecked ? LoadOrZero(input, plane_size, start) : Load(input + c * plane_size + start);
  };
  const Range pixels = block.pixels;
  for (Index pixel = pixels.begin; pixel < pixels.end; pixel += kLanes<T>) {
    Vec<T> centers[kChannelCount], sums[kChannelCount];
    SEGAWARE_UNROLL
    for (int c = 0; c < kChannelCount; ++c) {
      centers[c] = load(c, pixel);
      sums[c] = Zeros<T>();
      Prefetch(input + c * plane_size + pixel + max_offset + next_block);
      Prefetch(output + c * plane_size + pixel + next_block);
    }
    for (Index k = 0; k < taps.count; ++k, taps.weights += kLanes<T>) {
      const Vec<T> weight = Load(taps.weights);
      const Index start = pixel + taps.offsets[k];
      SEGAWARE_UNROLL
      for (int c = 0; c < kChannelCount; ++c) {
        sums[c] = Term::Add(weight, centers[c], load(c, start), sums[c]);
      }
    }
    const int lanes = std::min<Index>(kLanes<T>, pixels.end - pixel);
    SEGAWARE_UNROLL
    for (int c = 0; c < kChannelCount; ++c) Store(sums[c], output + c * plane_size + pixel, lanes);
  }
}

// For each channel and pixel, the sum over taps that sum = Term::Add(weight, center, neighbor, sum)
// builds. get_weight(image, k, tap, pixel) gives a vector of weights, which are then zeroed where
// the tap is not inside. A weight of 0 must add nothing, even if the neighbor is not finite.
template <typename Term, typename T, typename GetWeight>
void SumWeightedTaps(const Windows& shape, bool skip_center, const T* input, T* output,
                     const GetWeight& get_weight) {
  const std::vector<FlatTap> taps = ListFlatTaps(shape.window);
  const int tap_count = taps.size();
  ForEachFlatBlock<T>(
      shape, kWeightedBlockSize, [&](Index image, const FlatBlock<T>& block, Index) {
        const auto is_used = [&](int k) {
          return block.GetRange(taps[k]).size() > 0 && !(skip_center && k == shape.window.center());
        };
        int* const offsets = Scratch<int>(Slot::kOffsets, tap_count);
        Index used_count = 0, min_offset = 0, max_offset = 0;
        for (int k = 0; k < tap_count; ++k) {
          if (!is_used(k)) continue;
          offsets[used_count++] = taps[k].offset;
          min_offset = std::min(min_offset, taps[k].offset);
          max_offset = std::max(max_offset, taps[k].offset);
        }
        T* const weights = Scratch<T>(Slot::kResult, block.padded_size * tap_count);
        for (int k = 0, position = 0; k < tap_count; ++k) {
          if (!is_used(k)) continue;
          T* const destination = weights + position++ * kLanes<T>;
          const FlatTap tap = taps[k];
          const Index begin = block.pixels.begin;
          block.ForEachVectorOfTap(tap, [=](Index i, int, Mask<T> is_inside) SEGAWARE_INLINE {
            Store(hn::IfThenElseZero(is_inside, get_weight(image, k, tap, begin + i)),
                  destination + i * used_count);
          });
        }

        const WeightedTaps<T> weighted_taps{offsets, weights, used_count};
        const Range unchecked = block.GetUncheckedChannels(shape.channels, min_offset, max_offset);
        const auto sum_channels = [&](Index first, auto count, auto is_checked) SEGAWARE_INLINE {
          const Index start = (image * shape.channels + first) * block.plane_size;
          SumTapsOfChannels<Term, decltype(count)::value, decltype(is_checked)::value>(
              block, weighted_taps, max_offset, input + start, output + start);
        };
        ForEachUnrolledRowTile(unchecked, [&](Index first, auto count) SEGAWARE_INLINE {
          sum_channels(first, count, std::false_type());
        });
        for (Index c = 0; c < shape.channels; ++c) {
          if (c >= unchecked.begin && c < unchecked.end) continue;
          sum_channels(c, std::integral_constant<int, 1>(), std::true_type());
        }
      });
}
