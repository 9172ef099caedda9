// Plain 3x3 convolutions by Winograd's F(4x4, 3x3): 36 products for 16 outputs instead of 144. A
// mask differs from tap to tap and pixel to pixel, so masked convolutions cannot use it.
//
// With U = G w G' and V = B' d B for a 6x6 tile d, the outputs are A' (sum over channels of U * V)
// A. Lanes are channels here, so any size or dilation fills them. Parallel over chunks of tiles.
#pragma once

constexpr int kTileOutputs = 4, kTileInputs = 6, kPoints = kTileInputs * kTileInputs;

// The interpolation points are 0, +-a, +-b and infinity. These give less rounding error than the
// usual 1 and 2.
constexpr double kA = 0.625, kB = 1.5, kA2 = kA * kA, kB2 = kB * kB;
constexpr double kGa = 1 / (2 * kA2 * (kA2 - kB2)), kGb = 1 / (2 * kB2 * (kB2 - kA2));
constexpr double kInputMatrix[6][6] = {
    {kA2 * kB2, 0, -kA2 - kB2, 0, 1, 0}, {0, -kA * kB2, -kB2, kA, 1, 0},
    {0, kA * kB2, -kB2, -kA, 1, 0},      {0, -kB * kA2, -kA2, kB, 1, 0},
    {0, kB * kA2, -kA2, -kB, 1, 0},      {0, kA2 * kB2, 0, -kA2 - kB2, 0, 1}};
constexpr double kWeightMatrix[6][3] = {{1 / (kA2 * kB2), 0, 0},     {kGa, kGa * kA, kGa * kA2},
                                        {kGa, -kGa * kA, kGa * kA2}, {kGb, kGb * kB, kGb * kB2},
                                        {kGb, -kGb * kB, kGb * kB2}, {0, 0, 1}};
constexpr double kOutputMatrix[4][6] = {{1, 1, 1, 1, 1, 0},
                                        {0, kA, -kA, kB, -kB, 0},
                                        {0, kA2, kA2, kB2, kB2, 0},
                                        {0, kA * kA2, -kA * kA2, kB * kB2, -kB * kB2, 1}};

// put(i, j, (M x M')(i, j)) for x(i, j) = get(i, j), where M is kMatrix or its transpose.
template <typename T, const auto& kMatrix, bool kTransposed, typename Get, typename Put>
HWY_INLINE void TransformTile(const Get& get, const Put& put) {
  constexpr int kHeight = std::size(kMatrix), kWidth = std::size(kMatrix[0]);
  constexpr int kOut = kTransposed ? kWidth : kHeight, kIn = kTransposed ? kHeight : kWidth;
  const auto get_factor = [](int i, int n) SEGAWARE_INLINE {
    return kTransposed ? kMatrix[n][i] : kMatrix[i][n];
  };
  // The sum of factor(n) * values[n] for n = first, first + step, ...
  const auto combine = [](const auto& factor, const Vec<T>* values, int first, int step)
                           SEGAWARE_INLINE {
                             int unit = -1;
                             SEGAWARE_UNROLL
                             for (int n = first; n < kIn; n += step)
                               unit = factor(n) == 1 ? n : unit;
                             Vec<T> sum = unit < 0 ? Zeros<T>() : values[unit];
                             bool is_empty = unit < 0;
                             SEGAWARE_UNROLL
                             for (int n = first; n < kIn; n += step) {
                               if (factor(n) == 0 || n == unit) continue;
                               const Vec<T> weight = Splat<T>(factor(n));
                               sum = is_empty         ? weight * values[n]
                                     : factor(n) == 1 ? sum + values[n]
                                                      : hn::MulAdd(weight, values[n], sum);
                               is_empty = false;
                             }
                             return sum;
                           };
  // Points 1 and 2, like 3 and 4, are opposites, so their even and odd terms are computed once.
  const auto multiply = [=](const Vec<T>* values, Vec<T>* results) SEGAWARE_INLINE {
    if constexpr (kOut == kTileInputs) {
      SEGAWARE_UNROLL
      for (int i = 0; i < kOut; ++i) {
        const auto factor = [=](int n) SEGAWARE_INLINE { return get_factor(i, n); };
        if (i == 0 || i == 5) results[i] = combine(factor, values, 0, 1);
        if (i != 1 && i != 3) continue;
        const Vec<T> even = combine(factor, values, 0, 2), odd = combine(factor, values, 1, 2);
        results[i] = even + odd;
        results[i + 1] = even - odd;
      }
    } else {
      const Vec<T> terms[6] = {values[0],
                               values[1] + values[2],
                               values[1] - values[2],
                               values[3] + values[4],
                               values[3] - values[4],
                               values[5]};
      SEGAWARE_UNROLL
      for (int i = 0; i < kOut; ++i) {
        const auto factor = [=](int n) SEGAWARE_INLINE {
          if (n == 0 || n == 5) return get_factor(i, n);
          return n % 2 == i % 2 ? 0 : get_factor(i, n - i % 2);
        };
        results[i] = combine(factor, terms, 0, 1);
      }
    }
  };
  Vec<T> half[kOut][kIn];
  SEGAWARE_UNROLL
  for (int j = 0; j < kIn; ++j) {
    Vec<T> column[kIn], results[kOut];
    SEGAWARE_UNROLL
    for (int i = 0; i < kIn; ++i) column[i] = get(i, j);
    multiply(column, results);
    SEGAWARE_UNROLL
    for (int i = 0; i < kOut; ++i) half[i][j] = results[i];
  }
  SEGAWARE_UNROLL
  for (int i = 0; i < kOut; ++i) {
    Vec<T> results[kOut];
    multiply(half[i], results);
    SEGAWARE_UNROLL
    for (int j = 0; j < kOut; ++j) put(i, j, results[j]);
  }
}

// A tile's outputs are one dilation apart, so that many tiles interleave.
struct TileAxis {
  Axis axis;

  int count() const {
    const int group = kTileOutputs * axis.dilation;
    return axis.outputs() / group * axis.dilation + std::min(axis.dilation, axis.outputs() % group);
  }
  int first_output(int tile) const {
    return tile / axis.dilation * kTileOutputs * axis.dilation + tile % axis.dilation;
  }
};

// Some neighboring tiles of one row of one image.
struct TileSpan {
  Index image;
  int row, first_column, count;
  // The number of preceding tiles in the chunk.
  int offset;
};

struct Tiling {
  explicit Tiling(const Convolution& shape)
      : y{shape.window.y}, x{shape.window.x}, count(Index{shape.images} * y.count() * x.count()) {}

  template <typename Body>
  void ForEachSpan(Range tiles, const Body& body) const {
    // Whole groups of interleaved tiles where possible, and few enough for L1.
    const int columns = x.count(), maximum = std::max(1, 16 / x.axis.dilation) * x.axis.dilation;
    for (Index at = tiles.begin; at < tiles.end;) {
      const int column = at % columns;
      const int size = std::min<Index>({maximum, columns - column, tiles.end - at});
      body(TileSpan{at / columns / y.count(), int(at / columns % y.count()), column, size,
                    int(at - tiles.begin)});
      at += size;
    }
  }

  std::vector<TileSpan> ListSpans(Range tiles) const {
    std::vector<TileSpan> spans;
    ForEachSpan(tiles, [&](const TileSpan& span) { spans.push_back(span); });
    return spans;
  }

  TileAxis y, x;
  Index count;
};

// Transformed tiles, as groups x points x tiles x `group_size` channels. With the default size, the
// groups are a panel's strips.
template <typename T>
struct Transformed {
  Transformed(Slot slot, int tiles, int channels, unsigned group_size = kTileWidth<T>)
      : group_size(group_size),
        // An odd number of cache lines keeps a tile's 36 points out of each other's cache sets.
        point_stride((CeilDiv(Index{tiles} * group_size * sizeof(T), 64) | 1) * 64 / sizeof(T)),
        data(Scratch<T>(slot, CeilDiv(channels, group_size) * kPoints * point_stride)) {}

  T* at(int point, int tile, unsigned channel) const {
    return data + (Index{channel / group_size} * kPoints + point) * point_stride +
           Index{tile} * group_size + channel % group_size;
  }

  unsigned group_size;
  Index point_stride;
  T* data;
};

// Transforms tiles of kSide x kSide pixels, by kMatrix, to their 36 points. They are tiles of the
// input (6) or of the output's gradient (4).
template <typename T, int kSide, const auto& kMatrix, bool kTransposed>
void TransformTiles(const Tiling& tiling, const TileSpan& span, const T* images, int channels,
                    const Transformed<T> to) {
  constexpr bool kInput = kSide == kTileInputs;
  const Axis y = tiling.y.axis, x = tiling.x.axis;
  const int height = kInput ? y.size : y.outputs(), width = kInput ? x.size : x.outputs();
  const int top = tiling.y.first_output(span.row) - (kInput ? y.pad : 0);
  const int origin = tiling.x.first_output(span.first_column), left = origin - (kInput ? x.pad : 0);
  const int pixels = tiling.x.first_output(span.first_column + span.count - 1) - origin +
                     (kSide - 1) * x.dilation + 1;
  const Index plane = Index{height} * width, line = Index{pixels} * kLanes<T>;
  const Range inside{std::max(left, 0), std::min(left + pixels, width)};
  T* const strip = Scratch<T>(Slot::kRows, kSide * line);
  std::fill_n(strip, kSide * line, T{0});

  for (int channel = 0; channel < channels; channel += kLanes<T>) {
    for (int i = 0; i < kSide; ++i) {
      const int row = top + i * y.dilation;
      if (row < 0 || row >= height) continue;
      const T* from = images + (span.image * channels + channel) * plane + Index{row} * width;
      for (Index column = inside.begin; column < inside.end; column += kLanes<T>) {
        const int lanes = inside.end - column;
        T* const at = strip + i * line + (column - left) * kLanes<T>;
        TransposeSquare<T>(
            channels - channel, lanes,
            [=](int c) SEGAWARE_INLINE { return Load(from + c * plane + column, lanes); },
            [=](int j, Vec<T> value) SEGAWARE_INLINE { Store(value, at + j * kLanes<T>); });
      }
    }
    for (int t = 0; t < span.count; ++t) {
      const T* tile = strip + (tiling.x.first_output(span.first_column + t) - origin) * kLanes<T>;
      T* const points = to.at(0, span.offset + t, channel);
      TransformTile<T, kMatrix, kTransposed>(
          [=](int i, int j)
              SEGAWARE_INLINE { return Load(tile + i * line + j * x.dilation * kLanes<T>); },
          [=](int i, int j, Vec<T> value)
              SEGAWARE_INLINE { Store(value, points + (i * kTileInputs + j) * to.point_stride); });
    }
  }
}

// Transforms the summed points of tiles to their outputs. `from` holds the filters of `band`.
template <typename T>
void RestoreTiles(const Tiling& tiling, const TileSpan& span, const Transformed<T> from,
                  int filters, Range band, const Epilogue<T>& epilogue) {
  const Axis y = tiling.y.axis, x = tiling.x.axis;
  const int height = y.outputs(), width = x.outputs(), top = tiling.y.first_output(span.row);
  const int left = tiling.x.first_output(span.first_column);
  const int pixels = tiling.x.first_output(span.first_column + span.count - 1) - left +
                     (kTileOutputs - 1) * x.dilation + 1;
  const Index plane = Index{height} * width, line = Index{pixels} * kLanes<T>;
  T* const strip = Scratch<T>(Slot::kRows, kTileOutputs * line);
  for (int filter = band.begin; filter < band.end; filter += kLanes<T>) {
    for (int t = 0; t < span.count; ++t) {
      T* const tile = strip + (tiling.x.first_output(span.first_column + t) - left) * kLanes<T>;
      const T* points = from.at(0, span.offset + t, filter - band.begin);
      TransformTile<T, kOutputMatrix, false>(
          [=](int i, int j)
              SEGAWARE_INLINE { return Load(points + (i * kTileInputs + j) * from.point_stride); },
          [=](int i, int j, Vec<T> value)
              SEGAWARE_INLINE { Store(value, tile + i * line + j * x.dilation * kLanes<T>); });
    }
    const int end = std::min(pixels, width - left);
    for (int i = 0; i < kTileOutputs && top + i * y.dilation < height; ++i) {
      const Index offset =
          (span.image * filters + filter) * plane + Index{top + i * y.dilation} * width + left;
      for (int column = 0; column < end; column += kLanes<T>) {
        const T* at = strip + i * line + column * kLanes<T>;
        TransposeSquare<T>(
            end - column, filters - filter,
            [=](int j) SEGAWARE_INLINE { return Load(at + j * kLanes<T>); },
            [=](int f, Vec<T> value) SEGAWARE_INLINE {
              epilogue.GetWriter(filter + f)(value, offset + f * plane + column, end - column);
            });
      }
    }
  }
}

// Calls put(k, tap k of `count` windows that lie `stride` apart, one to a lane).
template <typename T, typename Put>
HWY_INLINE void LoadWindows(const T* first, Index stride, int count, const Put& put) {
  SEGAWARE_UNROLL
  for (int k = 0; k < 9; k += kLanes<T>) {
    TransposeSquare<T>(
        count, 9 - k, [=](int n) SEGAWARE_INLINE { return Load(first + n * stride + k, 9 - k); },
        [&](int j, Vec<T> value) SEGAWARE_INLINE { put(k + j, value); });
  }
}

// `backward` takes the weights of the convolution whose input gradient `shape` computes: there the
// filters and channels are swapped, and each window is rotated by 180 degrees.
template <typename T>
struct WinogradWeights {
  WinogradWeights(const Convolution& shape, const T* data, bool backward)
      : data(data),
        filter_stride(backward ? 9 : 9 * Index{shape.channels}),
        channel_stride(backward ? 9 * Index{shape.filters} : 9),
        backward(backward) {}

  // Transforms at most one strip of filters. Channel channels.begin + c goes to row c of `points`.
  void Transform(Range filters, Range channels, T* points, Index point_stride) const {
    for (Index c = channels.begin; c < channels.end; ++c, points += kTileWidth<T>) {
      for (Index f = filters.begin; f < filters.end; f += kLanes<T>) {
        const T* first = data + f * filter_stride + c * channel_stride;
        if (backward) {
          Prefetch(first + 4 * channel_stride, 0, 1, {0, 9 * kLanes<T>});
        } else {
          Prefetch(first + 8 * channel_stride, filter_stride, kLanes<T>, {0, 1});
        }
        Vec<T> window[9];
        LoadWindows(first, filter_stride, filters.end - f,
                    [&](int k, Vec<T> value) SEGAWARE_INLINE { window[k] = value; });
        if (backward) {
          SEGAWARE_UNROLL
          for (int k = 0; k < 4; ++k) std::swap(window[k], window[8 - k]);
        }
        T* const destination = points + f - filters.begin;
        TransformTile<T, kWeightMatrix, false>(
            [&](int i, int j) SEGAWARE_INLINE { return window[3 * i + j]; },
            [=](int i, int j, Vec<T> value) SEGAWARE_INLINE {
              Store(value, destination + (i * kTileInputs + j) * point_stride);
            });
      }
    }
  }

  const T* data;
  Index filter_stride, channel_stride;
  bool backward;
};

template <typename T>
Range GetStripFilters(const Convolution& shape, Index strip) {
  return {strip * kTileWidth<T>, std::min<Index>(shape.filters, (strip + 1) * kTileWidth<T>)};
}

// One point of `tile_count` tiles, whose channels are contiguous, times one strip of filters.
// Meanwhile prefetches `next_count` elements from `next` on, of the operand that is not in L2.
template <typename T>
HWY_INLINE void MultiplyPoint(const T* tiles, Index tile_stride, int tile_count,
                              const Panel<T>& strip, T* sums, bool accumulate, const T* next,
                              Index next_count) {
  const Index prefetch_size = CeilDiv(next_count, std::max(tile_count, 1));
  ForEachRowTile({0, tile_count}, [&](Index tile, int count) {
    Prefetch(next, 0, 1, {tile * prefetch_size, (tile + count) * prefetch_size});
    Multiply<FullPrecisionMath<T>>({tiles + tile * tile_stride, tile_stride, count}, strip,
                                   {sums + tile * kTileWidth<T>, kTileWidth<T>, accumulate});
  });
}

// For many tiles: transforms all the weights, and then the threads take chunks of tiles.
template <typename T>
void ConvolveByTileChunks(const Convolution& shape, const T* input,
                          const WinogradWeights<T>& weights, const Epilogue<T>& epilogue) {
  const int channels = shape.channels, filters = shape.filters, threads = ThreadCount();
  const Transformed<T> u(Slot::kShared, channels, filters);
  const Index bands = CeilDiv(channels, 32), strip_count = CeilDiv(filters, kTileWidth<T>);
  ParallelFor(strip_count * bands, threads, [&](Index task) {
    const Range band = GetPartitionRange(channels, bands, task % bands);
    const Range strip = GetStripFilters<T>(shape, task / bands);
    weights.Transform(strip, band, u.at(0, band.begin, strip.begin), u.point_stride);
  });

  // Small layers work within L2. Large ones need long chunks to pay for streaming the weights.
  const Tiling tiling(shape);
  const Index longest = std::clamp<Index>(Index{channels} * filters / 256, 24, 132);
  const Index chunks = CeilDiv(CeilDiv(tiling.count, longest), threads) * threads;
  // Interleaved tiles write each other's gaps, so a chunk ends only where a group does.
  const auto boundary = [&](Index tile) {
    return tile - tile % tiling.x.count() % shape.window.x.dilation;
  };
  ParallelFor(chunks, threads, [&](Index chunk) {
    const Range even = GetPartitionRange(tiling.count, chunks, chunk),
                tiles{boundary(even.begin), boundary(even.end)};
    const Transformed<T> v(Slot::kPanel, tiles.size(), channels, RoundUp(channels, kLanes<T>)),
        m(Slot::kResult, tiles.size(), filters);
    tiling.ForEachSpan(tiles, [&](const TileSpan& span) {
      TransformTiles<T, kTileInputs, kInputMatrix, false>(tiling, span, input, channels, v);
    });
    for (int point = 0; point < kPoints; ++point) {
      for (Index s = 0; s < strip_count; ++s) {
        const Range strip = GetStripFilters<T>(shape, s);
        const T* next = s + 1 < strip_count ? u.at(point, 0, strip.end) : u.at(point + 1, 0, 0);
        MultiplyPoint(
            v.at(point, 0, 0), v.group_size, tiles.size(),
            Panel<T>(u.at(point, 0, strip.begin), channels, CeilDiv(strip.size(), kLanes<T>)),
            m.at(point, 0, strip.begin), false, next, channels * kTileWidth<T>);
      }
    }
    tiling.ForEachSpan(tiles, [&](const TileSpan& span) {
      RestoreTiles(tiling, span, m, filters, {0, filters}, epilogue);
    });
  });
}

// For few tiles: transforms all the tiles, and then the threads take bands of filters. The
// transformed weights, four times the size of the plain ones, then never leave the cache.
template <typename T>
void ConvolveByFilterBands(const Convolution& shape, const T* input,
                           const WinogradWeights<T>& weights, const Epilogue<T>& epilogue) {
  const int channels = shape.channels, threads = ThreadCount();
  const Tiling tiling(shape);
  const int max_depth = tiling.count <= 32 ? 64 : 128;
  const int depth = RoundUp(CeilDiv(channels, CeilDiv(channels, max_depth)), kLanes<T>);
  const Transformed<T> v(Slot::kShared, tiling.count, channels, depth);
  const std::vector<TileSpan> spans = tiling.ListSpans({0, tiling.count});
  ParallelFor(spans.size(), threads, [&](Index i) {
    TransformTiles<T, kTileInputs, kInputMatrix, false>(tiling, spans[i], input, channels, v);
  });
  // Each band reads all the tiles, so the more of them, the wider it must be.
  const Index strip_count = CeilDiv(shape.filters, kTileWidth<T>);
  const Index max_band_size = tiling.count <= 32 ? 1 : CeilDiv(64, kTileWidth<T>);
  const Index band_count =
      std::min(strip_count, RoundUp(CeilDiv(strip_count, max_band_size), threads));
  ParallelFor(band_count, threads, [&](Index task) {
    const Range strips = GetPartitionRange(strip_count, band_count, task);
    const Range band{strips.begin * kTileWidth<T>, GetStripFilters<T>(shape, strips.end - 1).end};
    const Transformed<T> u(Slot::kPanel, depth, band.size()),
        m(Slot::kResult, tiling.count, band.size());
    const Index prefetch_size = CeilDiv(v.point_stride, strips.size());
    for (int first = 0; first < channels; first += depth) {
      const Range steps{first, std::min(channels, first + depth)};
      for (Index s = strips.begin; s < strips.end; ++s) {
        const Range strip = GetStripFilters<T>(shape, s);
        weights.Transform(strip, steps, u.at(0, 0, strip.begin - band.begin), u.point_stride);
      }
      for (int point = 0; point < kPoints; ++point) {
        for (Index s = strips.begin; s < strips.end; ++s) {
          const Range strip = GetStripFilters<T>(shape, s);
          const Index filter = strip.begin - band.begin;
          MultiplyPoint(
              v.at(point, 0, first), depth, tiling.count,
              Panel<T>(u.at(point, 0, filter), steps.size(), CeilDiv(strip.size(), kLanes<T>)),
              m.at(point, 0, filter), first > 0,
              v.at(point + 1, 0, first) + (s - strips.begin) * prefetch_size, prefetch_size);
        }
      }
    }
    for (const TileSpan& span : spans) RestoreTiles(tiling, span, m, shape.filters, band, epilogue);
  });
}

template <typename T>
bool ShouldUseFilterBands(const Convolution& shape) {
  return Tiling(shape).count <= std::min(shape.filters, 320) &&
         shape.filters >= ThreadCount() * kTileWidth<T>;
}

template <typename T>
void WinogradConvolve(const Convolution& shape, const T* input, const T* weights, bool backward,
                      const Epilogue<T>& epilogue) {
  const auto convolve =
      ShouldUseFilterBands<T>(shape) ? ConvolveByFilterBands<T> : ConvolveByTileChunks<T>;
  convolve(shape, input, {shape, weights, backward}, epilogue);
}

// The weights' gradient is G' (sum over tiles of V * (A g A')) G. For each chunk of tiles, the
// threads share first its transforms and then blocks of the weights.
template <typename T>
void WinogradBackwardWeights(const Convolution& shape, const T* input, const T* output_diff,
                             T* weights_diff) {
  constexpr int kChunk = 256, kBand = std::max(32, kTileWidth<T>);
  const int channels = shape.channels, filters = shape.filters, threads = ThreadCount();
  const Tiling tiling(shape);
  const Index chunks = CeilDiv(tiling.count, kChunk), strips = CeilDiv(filters, kTileWidth<T>);
  const int band = CeilDiv(channels, kBand) * strips >= threads ? kBand : kLanes<T>;
  const Index bands = CeilDiv(channels, band);
  int steps[kChunk];
  for (int t = 0; t < kChunk; ++t) steps[t] = t * kTileWidth<T>;

  for (Index chunk = 0; chunk < chunks; ++chunk) {
    const Range tiles = GetPartitionRange(tiling.count, chunks, chunk);
    const Transformed<T> v(Slot::kShared, tiles.size(), channels),
        g(Slot::kPartial, tiles.size(), filters);
    const std::vector<TileSpan> spans = tiling.ListSpans(tiles);
    ParallelFor(spans.size(), threads, [&](Index i) {
      TransformTiles<T, kTileInputs, kInputMatrix, false>(tiling, spans[i], input, channels, v);
      TransformTiles<T, kTileOutputs, kOutputMatrix, true>(tiling, spans[i], output_diff, filters,
                                                           g);
    });
    ParallelFor(bands * strips, threads, [&](Index task) {
      const int first = task % bands * band, end = std::min(channels, first + band);
      const int filter = task / bands * kTileWidth<T>,
                width = std::min(kTileWidth<T>, filters - filter);
      const Transformed<T> sums(Slot::kResult, band, width);
      for (int point = 0; point < kPoints; ++point) {
        const Panel<T> strip(g.at(point, 0, filter), tiles.size(), CeilDiv(width, kLanes<T>));
        // Only the channels of one strip are next to each other.
        for (int c = first; c < end; c += kTileWidth<T>) {
          ForEachRowTile({c, std::min(end, c + kTileWidth<T>)}, [&](Index channel, int count) {
            Multiply<FullPrecisionMath<T>>(
                {v.at(point, 0, channel), 1, count, steps}, strip,
                {sums.at(point, channel - first, 0), kTileWidth<T>, false});
          });
        }
      }
      // Windows of neighboring channels are neighbors in the weights, so they are added together.
      const int entries = 9 * (end - first);
      T* const windows = Scratch<T>(Slot::kRows, entries * kLanes<T>);
      for (int f = 0; f < width; f += kLanes<T>) {
        for (int c = 0; c < end - first; ++c) {
          const T* points = sums.at(0, c, f);
          TransformTile<T, kWeightMatrix, true>(
              [=](int i, int j) SEGAWARE_INLINE {
                return Load(points + (i * kTileInputs + j) * sums.point_stride);
              },
              [=](int i, int j, Vec<T> value)
                  SEGAWARE_INLINE { Store(value, windows + (9 * c + 3 * i + j) * kLanes<T>); });
        }
        for (int entry = 0; entry < entries; entry += kLanes<T>) {
          const int lanes = entries - entry;
          TransposeSquare<T>(
              lanes, width - f,
              [=](int n) SEGAWARE_INLINE { return Load(windows + (entry + n) * kLanes<T>); },
              [=](int n, Vec<T> value) SEGAWARE_INLINE {
                T* const to = weights_diff + (Index{filter + f + n} * channels + first) * 9 + entry;
                Store(Load(to, lanes) + value, to, lanes);
              });
        }
      }
    });
  }
}

// In multiply-adds, with allowances for transforming tiles and weights.
template <typename T>
double EstimateWinogradCost(const Convolution& shape) {
  const double channels = shape.channels, filters = shape.filters;
  const double tile_cost =
      kPoints * (channels + kLanes<T> / 2) * (filters + kLanes<T> / 2) + 400 * (channels + filters);
  const double weight_cost = ShouldUseFilterBands<T>(shape) ? 12 : 40 * ThreadCount();
  return Tiling(shape).count * tile_cost + kPoints * channels * filters * weight_cost;
}

template <typename T>
void WinogradBackwardData(const Convolution& shape, const T* weights, const T* output_diff,
                          T* input_diff) {
  const auto reverse = [](const Axis& axis) {
    return Axis{axis.outputs(), axis.kernel, 1, axis.extent() - 1 - axis.pad, axis.dilation};
  };
  const Convolution backward{{reverse(shape.window.y), reverse(shape.window.x)},
                             shape.images,
                             shape.filters,
                             shape.channels,
                             1};
  WinogradConvolve(backward, output_diff, weights, true, Epilogue<T>(input_diff));
}
