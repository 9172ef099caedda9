// The matrix product under convolution and GEMM: rows of a matrix times a packed panel, one
// register tile at a time. It is bound by the FMA units; the panel stays in L2 and the rows in L1.
#pragma once

constexpr int kTileRows = 6;
// Six rows of sums, a row of the panel and one broadcast must fit the register file.
constexpr int kTileVectors = HWY_ARCH_ARM_A64 || HWY_TARGET <= HWY_AVX3 ? 4 : 2;
template <typename T>
constexpr int kTileWidth = kTileVectors * kLanes<T>;
constexpr Index kPanelBytes = 320 << 10;

// The arithmetic of a product. kElementsPerLane steps of its depth share one lane of an operand,
// and Fold(first, end, get) makes that lane from get(first)... without reading get(end) or beyond.
template <typename Number>
struct FullPrecisionMath {
  using T = Number;
  static constexpr int kElementsPerLane = 1;

  template <typename Get>
  static HWY_INLINE Vec<T> Fold(int first, int end, const Get& get) {
    return get(first);
  }
  static HWY_INLINE Vec<T> MulAdd(Vec<T> a, Vec<T> b, Vec<T> sum) { return hn::MulAdd(a, b, sum); }
};

// `depth` x `vectors` vectors, stored as strips one tile wide.
template <typename T>
struct Panel {
  T* data;
  int depth, vectors;

  Panel(Slot slot, int depth, int vectors)
      : data(Scratch<T>(slot, CeilDiv(vectors, kTileVectors) * depth * kTileWidth<T>)),
        depth(depth),
        vectors(vectors) {}

  Panel(T* data, int depth, int vectors) : data(data), depth(depth), vectors(vectors) {}

  T* at(Index step, unsigned vector) const {
    return data + (Index{vector / kTileVectors} * depth + step) * kTileWidth<T> +
           vector % kTileVectors * kLanes<T>;
  }
};

// Step s of row r is data[r * stride + (steps ? steps[s] : s)].
template <typename T>
struct MatrixAView {
  const T* data;
  Index stride;
  int count;
  const int* steps = nullptr;
};

template <typename T>
struct OutputView {
  T* data;
  Index stride;
  bool accumulate;
};

// Adds the product of kRows rows and one strip to `sums`.
template <typename Math, int kRows, int kVectors, typename T = typename Math::T>
HWY_INLINE void AccumulateTile(const MatrixAView<typename Math::T>& rows, const T* strip, int depth,
                               Vec<T> (&sums)[kRows][kVectors]) {
  const T* row[kRows];
  SEGAWARE_UNROLL
  for (int r = 0; r < kRows; ++r) row[r] = rows.data + r * rows.stride;
  const auto advance = [&](Index step) SEGAWARE_INLINE {
    Vec<T> right[kVectors];
    SEGAWARE_UNROLL
    for (int v = 0; v < kVectors; ++v) right[v] = Load(strip + v * kLanes<T>);
    strip += kTileWidth<T>;
    SEGAWARE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Vec<T> left = Splat(row[r][step]);
      SEGAWARE_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v] = Math::MulAdd(left, right[v], sums[r][v]);
    }
  };
  if (const int* steps = rows.steps) {
    for (int s = 0; s < depth; ++s) advance(steps[s]);
  } else {
    for (int s = 0; s < depth; ++s) advance(s);
  }
}

template <typename Math, int kRows, int kVectors, typename T = typename Math::T>
void MultiplyTile(const MatrixAView<T>& rows, const T* strip, int depth,
                  const OutputView<T>& product) {
  T* const out = product.data;
  const Index out_stride = product.stride;
  Vec<T> sums[kRows][kVectors];
  SEGAWARE_UNROLL
  for (int r = 0; r < kRows; ++r) {
    SEGAWARE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = Zeros<T>();
      __builtin_prefetch(out + r * out_stride + v * kLanes<T>, 1);
    }
  }
  AccumulateTile<Math>(rows, strip, depth, sums);
  const bool accumulate = product.accumulate;
  SEGAWARE_UNROLL
  for (int r = 0; r < kRows; ++r) {
    SEGAWARE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      T* at = out + r * out_stride + v * kLanes<T>;
      Store(accumulate ? sums[r][v] + Load(at) : sums[r][v], at);
    }
  }
}

template <typename Math, int... kShapes>
constexpr auto MakeTileTable(std::integer_sequence<int, kShapes...>) {
  return std::array{MultiplyTile<Math, kShapes / kTileVectors + 1, kShapes % kTileVectors + 1>...};
}

// At most kTileRows rows times the panel, as whole vectors.
template <typename Math, typename T = typename Math::T>
void Multiply(const MatrixAView<T>& rows, const Panel<T>& panel, OutputView<T> product) {
  static constexpr auto kTiles =
      MakeTileTable<Math>(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  for (int v = 0; v < panel.vectors; v += kTileVectors, product.data += kTileWidth<T>) {
    const int vectors = std::min(kTileVectors, panel.vectors - v);
    kTiles[(rows.count - 1) * kTileVectors + vectors - 1](rows, panel.at(0, v), panel.depth,
                                                          product);
  }
}

// Calls body(first, count) on tiles of even height: a last tile of one row would idle the units.
template <typename Body>
HWY_INLINE void ForEachRowTile(Range rows, const Body& body) {
  const int count = rows.size(), tiles = CeilDiv(count, kTileRows);
  if (tiles == 0) return;
  const int height = count / tiles, taller_count = count % tiles;
  for (int tile = 0; tile < tiles; ++tile) {
    body(rows.begin, height + (tile < taller_count));
    rows.begin += height + (tile < taller_count);
  }
}

// Partitions [0, vectors) into ranges of whole tiles, each of at most `maximum` vectors or one
// tile.
struct TilePartition {
  Index vectors, tiles, count;

  TilePartition(Index vectors, Index maximum)
      : vectors(vectors),
        tiles(CeilDiv(vectors, kTileVectors)),
        count(CeilDiv(tiles, std::max<Index>(1, maximum / kTileVectors))) {}

  Range operator[](Index index) const {
    const Range part = GetPartitionRange(tiles, count, index);
    return {part.begin * kTileVectors, std::min(vectors, part.end * kTileVectors)};
  }
};

// The number of parts, at most `maximum`, to split each of `tasks` tasks into to balance the
// threads.
inline int ComputeSplitCount(Index tasks, int threads, Index maximum) {
  const Index even = tasks >= 8 * threads ? 1 : threads / std::gcd<Index>(tasks, threads);
  return std::max<Index>(
      1, std::min({even, maximum, CeilDiv(4 * threads, std::max<Index>(tasks, 1))}));
}
