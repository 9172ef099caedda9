// The BLAS that upstream's layers call, on our threads and our instruction set.
#pragma once

template <typename T>
HWY_INLINE void AxpbyRange(Range range, T alpha, const T* x, T beta, T* y) {
  const Vec<T> a = Splat(alpha), b = Splat(beta);
  ForEachVector<T>(range, [=](Index i, int lanes) SEGAWARE_INLINE {
    const Vec<T> kept = beta == 0 ? Zeros<T>() : b * Load(y + i, lanes);
    Store(hn::MulAdd(a, Load(x + i, lanes), kept), y + i, lanes);
  });
}

template <typename T>
void Axpby(Index count, T alpha, const T* x, T beta, T* y) {
  ParallelRanges(count, [=](Range range) { AxpbyRange(range, alpha, x, beta, y); });
}

template <typename T>
T Dot(Index count, const T* x, const T* y) {
  return SumOver<T>({0, count}, [=](Index i, int lanes) SEGAWARE_INLINE {
    return Load(x + i, lanes) * Load(y + i, lanes);
  });
}

template <typename T>
T AbsoluteSum(Index count, const T* x) {
  return SumOver<T>(
      {0, count}, [=](Index i, int lanes) SEGAWARE_INLINE { return hn::Abs(Load(x + i, lanes)); });
}

template <typename T>
void Gemv(int rows, int depth, T alpha, Matrix<T> a, const T* x, T beta, T* y) {
  const int threads = ChooseThreadCount(1.0 * rows * depth / kLanes<T>);
  ParallelFor(threads, threads, [=](Index part) {
    const Range range = GetPartitionRange(rows, threads, part);
    for (Index i = range.begin; i < range.end; ++i) {
      y[i] = beta == 0 ? 0 : beta * y[i];
      if (!a.transposed) y[i] += alpha * Dot(depth, a.data + i * a.stride, x);
    }
    for (int step = 0; a.transposed && step < depth; ++step) {
      AxpbyRange(range, alpha * x[step], a.data + step * a.stride, T{1}, y);
    }
  });
}

// Calls put(row, column, vector) for the vectors of a part of the matrix, indexed from its origin.
template <typename T, typename Put>
HWY_INLINE void LoadMatrix(Matrix<T> matrix, Range rows, Range columns, const Put& put) {
  if (!matrix.transposed) {
    for (Index i = 0; i < rows.size(); ++i) {
      const T* row = matrix.data + (rows.begin + i) * matrix.stride + columns.begin;
      ForEachVector<T>({0, columns.size()}, [&](Index j, int lanes) SEGAWARE_INLINE {
        put(i, j, Load(row + j, lanes));
      });
    }
    return;
  }
  for (Index j = 0; j < columns.size(); j += kLanes<T>) {
    for (Index i = 0; i < rows.size(); i += kLanes<T>) {
      const T* corner = matrix.data + (columns.begin + j) * matrix.stride + rows.begin + i;
      const int lanes = rows.size() - i;
      TransposeSquare<T>(
          columns.size() - j, lanes,
          [&](int n) SEGAWARE_INLINE { return Load(corner + n * matrix.stride, lanes); },
          [&](int n, Vec<T> value) SEGAWARE_INLINE { put(i + n, j, value); });
    }
  }
}

// Parallel over blocks of the result.
template <typename T>
void Gemm(int rows, int columns, int depth, T alpha, Matrix<T> a, Matrix<T> b, T beta, T* c,
          Index c_stride) {
  if (rows == 0 || columns == 0) return;
  if (rows == 1 && (!a.transposed || a.stride == 1)) {
    return Gemv(columns, depth, alpha, {b.data, b.stride, !b.transposed}, a.data, beta, c);
  }
  constexpr int kWidth = 768 / sizeof(T), kDepth = 384, kHeight = 384;
  const int threads = ChooseThreadCount(1.0 * rows * columns * (depth + 4) / kLanes<T>);
  const TilePartition column_blocks(CeilDiv(columns, kLanes<T>), kWidth / kLanes<T>);
  Index bands = CeilDiv(rows, kHeight);
  bands *= ComputeSplitCount(bands * column_blocks.count, threads, rows / bands / (4 * kTileRows));
  ParallelFor(bands * column_blocks.count, threads, [&](Index task) {
    const Range band = GetPartitionRange(rows, bands, task % bands),
                vectors = column_blocks[task / bands];
    const Range across{vectors.begin * kLanes<T>,
                       std::min<Index>(columns, vectors.end * kLanes<T>)};
    T* const sums = Scratch<T>(Slot::kResult, band.size() * kWidth);
    // A product of depth 0 still runs one iteration, which clears the sums.
    for (int first = 0; first == 0 || first < depth; first += kDepth) {
      const Range steps{first, std::min(depth, first + kDepth)};
      const Panel<T> panel(Slot::kPanel, steps.size(), vectors.size());
      LoadMatrix(b, steps, across, [&](Index step, Index column, Vec<T> value) SEGAWARE_INLINE {
        Store(value, panel.at(step, column / kLanes<T>));
      });
      Matrix<T> left{a.data + band.begin * a.stride + first, a.stride, false};
      if (a.transposed) {
        T* const copy = Scratch<T>(Slot::kRows, band.size() * kDepth);
        LoadMatrix(a, band, steps, [&](Index row, Index step, Vec<T> value) SEGAWARE_INLINE {
          Store(value, copy + row * kDepth + step);
        });
        left = {copy, kDepth, false};
      }
      ForEachRowTile({0, band.size()}, [&](Index row, int count) {
        Multiply<FullPrecisionMath<T>>({left.data + row * left.stride, left.stride, count}, panel,
                                       {sums + row * kWidth, kWidth, first > 0});
      });
    }
    for (Index row = 0; row < band.size(); ++row) {
      AxpbyRange({0, across.size()}, alpha, sums + row * kWidth, beta,
                 c + (band.begin + row) * c_stride + across.begin);
    }
  });
}
