// 1x1 convolutions, as matrix products whose columns are the pixels of all images together, so that
// small planes fill the vectors too. Bound by the FMA units, or by memory for few channels.
#pragma once

// An images x row_count x plane_size array, as a matrix of row_count x (images * plane_size).
template <typename T>
struct PixelMatrix {
  const T* data;
  int row_count;
  Index plane_size;
};

// A column of a PixelMatrix.
struct PixelPosition {
  Index image, pixel;

  PixelPosition(Index column, Index plane_size)
      : image(column / plane_size), pixel(column % plane_size) {}

  HWY_INLINE void Advance(Index count, Index plane_size) {
    for (pixel += count; pixel >= plane_size; pixel -= plane_size) ++image;
  }
  // The offset of row 0.
  Index GetOffset(int row_count, Index plane_size) const {
    return image * row_count * plane_size + pixel;
  }
};

// Calls body(index, offset, count) for each image's part of `count` columns. `index` counts from
// `position`, and `offset` is that of row 0.
template <typename Body>
HWY_INLINE void ForEachImageSpan(PixelPosition position, Index count, int row_count,
                                 Index plane_size, const Body& body) {
  for (Index index = 0; index < count; ++position.image, position.pixel = 0) {
    const Index span_size = std::min(count - index, plane_size - position.pixel);
    body(index, position.GetOffset(row_count, plane_size), span_size);
    index += span_size;
  }
}

// Returns `row_count` rows of `count` columns as a dense view. If the columns lie in several
// images, or `pads` and they end within a vector, the rows are copied to `buffer`, which must have
// room for rows of count + 2 vectors, and are followed by zeros up to a whole vector.
template <typename T>
HWY_INLINE MatrixAView<T> GetDenseRows(const PixelMatrix<T>& matrix, Index first_row, int row_count,
                                       PixelPosition position, Index count, bool pads, T* buffer) {
  const Index plane_size = matrix.plane_size;
  const T* const rows = matrix.data + first_row * plane_size;
  if (position.pixel + count <= plane_size && (!pads || count % kLanes<T> == 0)) {
    return {rows + position.GetOffset(matrix.row_count, plane_size), plane_size, row_count};
  }
  const Index stride = RoundUp(count, kLanes<T>) + kLanes<T>;
  ForEachImageSpan(position, count, matrix.row_count, plane_size,
                   [&](Index index, Index offset, Index span_size) SEGAWARE_INLINE {
                     for (int r = 0; r < row_count; ++r) {
                       T* const destination = buffer + r * stride + index;
                       Store(Zeros<T>(), destination + span_size);
                       CopyRowWithZeros(rows + offset + r * plane_size, span_size, destination);
                     }
                   });
  return {buffer, stride, row_count};
}

// Multiplies kRows filters by one whole strip, adds `partial_sums` unless it is null, and stores
// the tile at `offset` straight from the registers.
template <typename T, int kRows>
void FinishTile(const MatrixAView<T>& rows, const T* strip, int depth, const T* partial_sums,
                Index partial_stride, const Epilogue<T>& epilogue, Index filter, Index offset,
                Index plane_size, bool streams) {
  Vec<T> sums[kRows][kTileVectors];
  SEGAWARE_UNROLL
  for (int r = 0; r < kRows; ++r) {
    SEGAWARE_UNROLL
    for (int v = 0; v < kTileVectors; ++v) {
      sums[r][v] =
          partial_sums ? Load(partial_sums + r * partial_stride + v * kLanes<T>) : Zeros<T>();
    }
  }
  epilogue.PrefetchPlanes(offset, plane_size, kRows, {2 * kTileWidth<T>, 3 * kTileWidth<T>},
                          streams);
  AccumulateTile<FullPrecisionMath<T>>({rows.data, rows.stride, kRows}, strip, depth, sums);
  SEGAWARE_UNROLL
  for (int r = 0; r < kRows; ++r) {
    const FilterWriter<T> write = epilogue.GetWriter(filter + r);
    SEGAWARE_UNROLL
    for (int v = 0; v < kTileVectors; ++v) {
      const Index position = offset + r * plane_size + v * kLanes<T>;
      streams ? write.Stream(sums[r][v], position) : write(sums[r][v], position);
    }
  }
}

template <typename T, int... kRowIndices>
constexpr auto MakeFinishTable(std::integer_sequence<int, kRowIndices...>) {
  return std::array{FinishTile<T, kRowIndices + 1>...};
}

// Packs rows `steps` of `count` columns.
template <typename T>
void PackColumns(const PixelMatrix<T>& matrix, Range steps, PixelPosition position, Index count,
                 const Panel<T> panel) {
  constexpr int kRowCount = 4;
  T* const buffer = Scratch<T>(Slot::kRows, kRowCount * (count + 2 * kLanes<T>));
  for (Index step = 0; step < steps.size(); step += kRowCount) {
    const MatrixAView<T> rows =
        GetDenseRows(matrix, steps.begin + step, std::min<Index>(kRowCount, steps.size() - step),
                     position, count, true, buffer);
    for (int v = 0; v < panel.vectors; ++v) {
      T* const destination = panel.at(step, v);
      for (int r = 0; r < rows.count; ++r) {
        const T* source = rows.data + r * rows.stride + v * kLanes<T>;
        Prefetch(source + 2 * kRowCount * rows.stride);
        Store(Load(source), destination + r * kTileWidth<T>);
      }
    }
  }
}

// The product of `weights`, whose rows are the filters, with `input`. Parallel over blocks of
// columns, or over bands of filters if those outnumber the columns.
template <typename T>
void MultiplyPixels(const MatrixAView<T>& weights, const PixelMatrix<T>& input, int image_count,
                    const Epilogue<T>& epilogue) {
  static constexpr auto kFinishTile =
      MakeFinishTable<T>(std::make_integer_sequence<int, kTileRows>());
  constexpr Index kMaxDepth = 256, kMaxPanelBytes = 256 << 10, kMaxRowBytes = 4 << 10;
  const int filter_count = weights.count, depth = input.row_count;
  const Index plane_size = input.plane_size, column_count = image_count * plane_size;
  const Index vector_count = CeilDiv(column_count, kLanes<T>);
  const Index strip_count = CeilDiv(vector_count, kTileVectors);
  const int threads = ChooseThreadCount(1.0 * vector_count * filter_count * (depth + 8));
  const Index chunk_count = CeilDiv(depth, kMaxDepth);
  const Index row_bytes = std::min(kMaxRowBytes, kMaxPanelBytes / CeilDiv(depth, chunk_count));
  Index block_count = CeilDiv(strip_count, row_bytes / (kTileWidth<T> * sizeof(T)));
  if (filter_count < column_count && strip_count >= 4 * threads) {
    block_count = std::min(strip_count, RoundUp(block_count, threads));
  }
  const Index band_count = ComputeSplitCount(block_count, threads, filter_count / (2 * kTileRows));

  const bool prefetches_weights = Index{filter_count} * depth * sizeof(T) > (128 << 10);
  // A tile must fill whole cache lines to stream.
  const bool streams = kTileWidth<T> * sizeof(T) >= 64 &&
                       epilogue.CanStream(Index{image_count} * filter_count, plane_size);

  ParallelFor(block_count * band_count, threads, [&](Index task) {
    const Range band = GetPartitionRange(filter_count, band_count, task / block_count);
    const Range strips = GetPartitionRange(strip_count, block_count, task % block_count);
    const Index first_column = strips.begin * kTileWidth<T>, stride = strips.size() * kTileWidth<T>;
    const Index count = std::min(stride, column_count - first_column);
    const PixelPosition start(first_column, plane_size);
    T* const sums =
        Scratch<T>(Slot::kResult, (chunk_count > 1 ? band.size() : kTileRows) * stride + kLanes<T>);
    for (Index chunk = 0; chunk < chunk_count; ++chunk) {
      const Range steps = GetPartitionRange(depth, chunk_count, chunk);
      const Panel<T> panel(Slot::kPanel, steps.size(), CeilDiv(count, kLanes<T>));
      PackColumns(input, steps, start, count, panel);
      const Index prefetch_size = RoundUp(CeilDiv(steps.size(), strips.size()), 64 / sizeof(T));
      ForEachRowTile(band, [&](Index filter, int row_count) {
        const MatrixAView<T> rows{weights.data + filter * weights.stride + steps.begin,
                                  weights.stride, row_count};
        T* const row_sums = sums + (chunk_count > 1 ? filter - band.begin : 0) * stride;
        PixelPosition position = start;
        for (Index s = 0; s < strips.size(); ++s, position.Advance(kTileWidth<T>, plane_size)) {
          // Each strip prefetches its part of the next tile's weights.
          if (prefetches_weights && s * prefetch_size < steps.size()) {
            Prefetch(rows.data + row_count * rows.stride, rows.stride, kTileRows,
                     {s * prefetch_size, (s + 1) * prefetch_size});
          }
          const T* strip = panel.at(0, s * kTileVectors);
          T* const tile = row_sums + s * kTileWidth<T>;
          const bool is_last_chunk = chunk + 1 == chunk_count;
          if (is_last_chunk && position.pixel + kTileWidth<T> <= plane_size) {
            kFinishTile[row_count - 1](
                rows, strip, panel.depth, chunk > 0 ? tile : nullptr, stride, epilogue, filter,
                position.GetOffset(filter_count, plane_size) + filter * plane_size, plane_size,
                streams);
            continue;
          }
          const Index width = std::min<Index>(kTileWidth<T>, count - s * kTileWidth<T>);
          Multiply<FullPrecisionMath<T>>(
              rows, Panel<T>(panel.at(0, s * kTileVectors), panel.depth, CeilDiv(width, kLanes<T>)),
              {tile, stride, chunk > 0});
          for (int r = 0; is_last_chunk && r < row_count; ++r) {
            const FilterWriter<T> write = epilogue.GetWriter(filter + r);
            ForEachImageSpan(position, width, filter_count, plane_size,
                             [&](Index index, Index offset, Index span_size) SEGAWARE_INLINE {
                               for (int j = 0; j < span_size; j += kLanes<T>) {
                                 write(Load(tile + r * stride + index + j),
                                       offset + (filter + r) * plane_size + j, span_size - j);
                               }
                             });
          }
        }
      });
    }
    if (streams) hwy::FlushStream();
  });
}

// Packs the transpose of rows `rows` of `count` columns: the steps are the columns.
template <typename T>
void PackTransposedColumns(const PixelMatrix<T>& matrix, Range rows, PixelPosition position,
                           Index count, const Panel<T> panel) {
  T* const buffer = Scratch<T>(Slot::kRows, kLanes<T> * (count + 2 * kLanes<T>));
  for (int v = 0; v < panel.vectors; ++v) {
    const Index first_row = rows.begin + v * kLanes<T>;
    const MatrixAView<T> source =
        GetDenseRows(matrix, first_row, std::min<Index>(kLanes<T>, rows.end - first_row), position,
                     count, true, buffer);
    for (Index j = 0; j < count; j += kLanes<T>) {
      T* const destination = panel.at(j, v);
      TransposeSquare<T>(
          source.count, count - j,
          [=](int r) SEGAWARE_INLINE {
            Prefetch(source.data + (r + kLanes<T>)*source.stride + j);
            return Load(source.data + r * source.stride + j);
          },
          [=](int i, Vec<T> value)
              SEGAWARE_INLINE { Store(value, destination + i * kTileWidth<T>); });
    }
  }
}

// Adds output_diff times the transpose of `input` to weights_diff. Parallel over blocks of the
// weights or, if those are small enough to copy, over columns.
template <typename T>
void AddPointwiseWeightGradient(const PixelMatrix<T>& input, const PixelMatrix<T>& output_diff,
                                int image_count, T* weights_diff) {
  constexpr Index kMaxDepth = 256, kMaxPanelRows = 1024 / sizeof(T), kMaxCopySize = 64 << 10;
  const Index channel_count = input.row_count, filter_count = output_diff.row_count;
  const Index plane_size = input.plane_size, column_count = image_count * plane_size;
  const bool is_small = channel_count * filter_count <= kMaxCopySize;
  // The panel's operand is transposed while it is packed, so it should be the smaller one.
  const bool is_transposed = is_small && filter_count < channel_count;
  const PixelMatrix<T>& left = is_transposed ? input : output_diff;
  const PixelMatrix<T>& right = is_transposed ? output_diff : input;

  const Index vector_count = CeilDiv(right.row_count, kLanes<T>), stride = vector_count * kLanes<T>;
  const int threads = ChooseThreadCount(1.0 * column_count * left.row_count * vector_count);
  // Chunks of columns stay within an image unless the planes are small.
  const Index line_size = plane_size >= kMaxDepth / 2 ? plane_size : column_count;
  const Index line_vectors = CeilDiv(line_size, kLanes<T>);
  const Index chunks_per_line = CeilDiv(line_vectors, kMaxDepth / kLanes<T>);
  const Index chunk_count = column_count / line_size * chunks_per_line;
  const TilePartition blocks(vector_count, kMaxPanelRows / kLanes<T>);
  const Index copy_count = is_small ? std::min<Index>(threads, chunk_count) : 1;
  const Index band_count =
      ComputeSplitCount(copy_count * blocks.count, threads, left.row_count / (2 * kTileRows));
  const bool adds_directly = copy_count == 1 && !is_transposed && stride == channel_count;
  const Index copy_size = left.row_count * stride;
  T* const sums = adds_directly ? weights_diff : Scratch<T>(Slot::kShared, copy_count * copy_size);

  ParallelFor(copy_count * blocks.count * band_count, threads, [&](Index task) {
    const Index copy = task / band_count / blocks.count;
    const Range band = GetPartitionRange(left.row_count, band_count, task % band_count);
    const Range vectors = blocks[task / band_count % blocks.count];
    const Range right_rows{vectors.begin * kLanes<T>,
                           std::min<Index>(right.row_count, vectors.end * kLanes<T>)};
    const Range chunks = GetPartitionRange(chunk_count, copy_count, copy);
    T* const result = sums + copy * copy_size + right_rows.begin;
    T* const buffer = Scratch<T>(Slot::kResult, kTileRows * (kMaxDepth + 2 * kLanes<T>));
    for (Index chunk = chunks.begin; chunk < chunks.end; ++chunk) {
      const Range part = GetPartitionRange(line_vectors, chunks_per_line, chunk % chunks_per_line);
      const Index first = part.begin * kLanes<T>;
      const Index count = std::min(line_size, part.end * kLanes<T>) - first;
      const PixelPosition position(chunk / chunks_per_line * line_size + first, plane_size);
      const Panel<T> panel(Slot::kPanel, count, vectors.size());
      PackTransposedColumns(right, right_rows, position, count, panel);
      ForEachRowTile(band, [&](Index row, int row_count) {
        ForEachImageSpan(position, count, left.row_count, plane_size,
                         [&](Index, Index offset, Index span_size) SEGAWARE_INLINE {
                           Prefetch(left.data + offset + (row + row_count) * plane_size, plane_size,
                                    kTileRows, {0, span_size});
                         });
        Multiply<FullPrecisionMath<T>>(
            GetDenseRows(left, row, row_count, position, count, false, buffer), panel,
            {result + row * stride, stride, adds_directly || chunk > chunks.begin});
      });
    }
  });
  if (adds_directly) return;

  const Index filter_stride = is_transposed ? 1 : stride,
              channel_stride = is_transposed ? stride : 1;
  const int sum_threads = ChooseThreadCount(1.0 * copy_count * copy_size);
  ParallelFor(sum_threads, sum_threads, [=](Index part) {
    const Range filters = GetPartitionRange(filter_count, sum_threads, part);
    for (Index f = filters.begin; f < filters.end; ++f) {
      for (Index copy = 0; copy < copy_count; ++copy) {
        const T* source = sums + copy * copy_size + f * filter_stride;
#pragma omp simd
        for (Index c = 0; c < channel_count; ++c) {
          weights_diff[f * channel_count + c] += source[c * channel_stride];
        }
      }
    }
  });
}

// The extra cache line keeps the rows of the transposed weights out of each other's cache sets.
template <typename T>
Index ComputeTransposedStride(int filter_count) {
  return RoundUp(filter_count, kLanes<T>) + 64 / sizeof(T);
}

// Either result may be null.
template <typename T>
void PointwiseConvolveBackward(const Convolution& shape, const T* input, const T* weights,
                               const T* output_diff, T* input_diff, T* weights_diff) {
  const PixelMatrix<T> diffs{output_diff, shape.filters, shape.window.outputs()};
  if (weights_diff) {
    AddPointwiseWeightGradient<T>({input, shape.channels, diffs.plane_size}, diffs, shape.images,
                                  weights_diff);
  }
  if (!input_diff) return;
  const Index stride = ComputeTransposedStride<T>(shape.filters);
  weights = TransposeWeights(Layout<FullPrecisionMath<T>>(shape), weights, stride);
  MultiplyPixels<T>({weights, stride, shape.channels}, diffs, shape.images,
                    Epilogue<T>(input_diff));
}
