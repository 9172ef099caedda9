// 2-norm pooling and unpooling. Parallel over planes, and bound by memory.
#pragma once

// Accumulates the contributions of one plane's windows to their taps. Columns that are a stride
// apart are stored contiguously, so that one tap of a vector of windows is one vector of sums.
template <typename T>
class TapSums {
 public:
  explicit TapSums(const Pooling& pooling)
      : y_(pooling.window.y),
        x_(pooling.window.x),
        outputs_(pooling.width),
        margin_(CeilDiv(x_.pad, x_.stride)),
        run_(CeilDiv(margin_ + outputs_ + CeilDiv(x_.kernel, x_.stride) + 1, kLanes<T>) *
                 kLanes<T> +
             kLanes<T>),
        offsets_(x_.kernel),
        sums_(Scratch<T>(Slot::kResult, y_.size * run_ * x_.stride)) {
    for (int b = 0; b < x_.kernel; ++b) {
      const Index column = margin_ * x_.stride + x_.input(0, b);
      offsets_[b] = column % x_.stride * run_ + column / x_.stride;
    }
  }

  void Clear() const { std::fill(row(0), row(y_.size), T{0}); }

  // Adds term(a, b, output column, lanes), which is 0 beyond those lanes, to each tap (a, b) of a
  // row of windows. One tap is finished before the next, whose loads would wait for its stores.
  template <typename Term>
  HWY_INLINE void Add(int output_row, const Term& term) const {
    for (int a = 0; a < y_.kernel; ++a) {
      if (!y_.inside(y_.input(output_row, a))) continue;
      for (int b = 0; b < x_.kernel; ++b) {
        T* const to = row(y_.input(output_row, a)) + offsets_[b];
        ForEachVector<T>({0, outputs_}, [&](Index j, int lanes) SEGAWARE_INLINE {
          Store(Load(to + j) + term(a, b, j, lanes), to + j);
        });
      }
    }
  }

  void CopyTo(T* plane) const {
    for (int i = 0; i < y_.size; ++i) {
      const T* const from = row(i) + margin_;
      T* const to = plane + Index{i} * x_.size;
      if (x_.stride == 2) {
        Interleave(from, from + run_, to, x_.size);
        continue;
      }
      for (int phase = 0; phase < x_.stride; ++phase) {
        const T* next = from + phase * run_;
        for (Index j = phase; j < x_.size; j += x_.stride) to[j] = *next++;
      }
    }
  }

 private:
  T* row(int input_row) const { return sums_ + input_row * run_ * x_.stride; }

  static HWY_INLINE void Interleave(const T* even, const T* odd, T* to, int count) {
    int j = 0;
    for (; 2 * (j + kLanes<T>) <= count; j += kLanes<T>) {
      hn::StoreInterleaved2(Load(even + j), Load(odd + j), Tag<T>(), to + 2 * j);
    }
    if (2 * j == count) return;
    T rest[2 * kLanes<T>];
    hn::StoreInterleaved2(Load(even + j), Load(odd + j), Tag<T>(), rest);
    std::copy_n(rest, count - 2 * j, to + 2 * j);
  }

  const Axis y_, x_;
  // A row is `stride` runs, each with a margin for the padding on the left.
  const Index outputs_, margin_, run_;
  std::vector<Index> offsets_;
  T* const sums_;
};

// The layout of the coefficients of one row of windows.
struct CoefficientRow {
  CoefficientRow(const Pooling& pooling, Index plane, int output_row)
      : columns(pooling.window.x.kernel),
        outputs(pooling.outputs()),
        first(plane * pooling.window.taps() * outputs + Index{output_row} * pooling.width) {}

  Index at(int a, int b, Index output_column) const {
    return first + (a * columns + b) * outputs + output_column;
  }

  const Index columns, outputs, first;
};

// Calls body(a, b) for each tap.
template <typename Body>
HWY_INLINE void ForEachPooledTap(const Window& window, const Body& body) {
  for (int a = 0; a < window.y.kernel; ++a) {
    for (int b = 0; b < window.x.kernel; ++b) body(a, b);
  }
}

// Calls body(padded plane, output row, that row's offset in the output, its coefficients).
template <typename T, typename Body>
HWY_INLINE void ForEachPooledRow(const Pooling& pooling, const T* input, const Body& body) {
  ForEachPlaneRange(pooling, [&](Range planes) {
    const PaddedPlane<T> padded(pooling, 0);
    for (Index p = planes.begin; p < planes.end; ++p) {
      padded.Fill(input + p * pooling.window.inputs());
      for (int i = 0; i < pooling.height; ++i) {
        body(padded, i, (p * pooling.height + i) * pooling.width, CoefficientRow(pooling, p, i));
      }
    }
  });
}

// 1 / norm, or 0 for a window that counts as zeros.
template <typename T>
HWY_INLINE Vec<T> InverseNorm(Vec<T> squares, Vec<T> norm) {
  return hn::IfThenZeroElse(squares < Splat(std::numeric_limits<T>::min()), Splat<T>(1) / norm);
}

template <typename T>
void NormPool(const Pooling& pooling, const T* input, T* norms, T* coefficients) {
  const auto pool = [=](const PaddedPlane<T> padded, int i, Index at,
                        CoefficientRow row) SEGAWARE_INLINE {
    ForEachVector<T>({0, pooling.width}, [&](Index j, int lanes) SEGAWARE_INLINE {
      Vec<T> squares = Zeros<T>();
      ForEachPooledTap(pooling.window, [&](int a, int b) SEGAWARE_INLINE {
        const Vec<T> tap = padded.Taps(i, j, a, b);
        squares = hn::MulAdd(tap, tap, squares);
      });
      const Vec<T> norm = hn::Sqrt(squares);
      Store(norm, norms + at + j, lanes);
      if (!coefficients) return;
      const Vec<T> inverse = InverseNorm<T>(squares, norm);
      ForEachPooledTap(pooling.window, [&](int a, int b) SEGAWARE_INLINE {
        Store(padded.Taps(i, j, a, b) * inverse, coefficients + row.at(a, b, j), lanes);
      });
    });
  };
  ForEachPooledRow(pooling, input, pool);
}

// With coefficients c = x / norm and their gradient g, tap k gets
// c_k norm_diff + (g_k - c_k (c . g)) / norm, which is x_k input_factors + g_k diff_factors.
template <typename T>
void NormPoolBackward(const Pooling& pooling, const T* input, const T* norms_diff,
                      const T* coefficients_diff, T* input_diff) {
  ForEachPlaneRange(pooling, [=](Range planes) {
    const PaddedPlane<T> padded(pooling, 0);
    const TapSums<T> sums(pooling);
    const Index capacity = pooling.width + kLanes<T>;
    T* const input_factors = Scratch<T>(Slot::kRows, 2 * capacity);
    T* const diff_factors = input_factors + capacity;
    for (Index p = planes.begin; p < planes.end; ++p) {
      padded.Fill(input + p * pooling.window.inputs());
      sums.Clear();
      for (int i = 0; i < pooling.height; ++i) {
        const CoefficientRow row(pooling, p, i);
        const auto diff = [=](int a, int b, Index j, int lanes) SEGAWARE_INLINE {
          return coefficients_diff ? Load(coefficients_diff + row.at(a, b, j), lanes) : Zeros<T>();
        };
        const T* const norm_diff = norms_diff + (p * pooling.height + i) * pooling.width;
        ForEachVector<T>({0, pooling.width}, [&](Index j, int lanes) SEGAWARE_INLINE {
          Vec<T> squares = Zeros<T>(), along = Zeros<T>();
          ForEachPooledTap(pooling.window, [&](int a, int b) SEGAWARE_INLINE {
            const Vec<T> tap = padded.Taps(i, j, a, b);
            squares = hn::MulAdd(tap, tap, squares);
            along = hn::MulAdd(tap, diff(a, b, j, lanes), along);
          });
          const Vec<T> inverse = InverseNorm<T>(squares, hn::Sqrt(squares));
          const Vec<T> bounded = hn::Min(inverse, Splat<T>(1 / kNormFloor));
          Store(inverse * (Load(norm_diff + j, lanes) - along * inverse * bounded),
                input_factors + j);
          Store(bounded, diff_factors + j);
        });
        sums.Add(i, [=](int a, int b, Index j, int lanes) SEGAWARE_INLINE {
          return hn::MulAdd(padded.Taps(i, j, a, b), Load(input_factors + j),
                            diff(a, b, j, lanes) * Load(diff_factors + j));
        });
      }
      sums.CopyTo(input_diff + p * pooling.window.inputs());
    }
  });
}

template <typename T>
void Unpool(const Pooling& pooling, const T* values, const T* coefficients, T* output) {
  ForEachPlaneRange(pooling, [=](Range planes) {
    const TapSums<T> sums(pooling);
    for (Index p = planes.begin; p < planes.end; ++p) {
      sums.Clear();
      for (int i = 0; i < pooling.height; ++i) {
        const CoefficientRow row(pooling, p, i);
        const T* const from = values + (p * pooling.height + i) * pooling.width;
        sums.Add(i, [=](int a, int b, Index j, int lanes) SEGAWARE_INLINE {
          return Load(from + j, lanes) * Load(coefficients + row.at(a, b, j), lanes);
        });
      }
      sums.CopyTo(output + p * pooling.window.inputs());
    }
  });
}

template <typename T>
void UnpoolBackward(const Pooling& pooling, const T* values, const T* coefficients,
                    const T* output_diff, T* values_diff, T* coefficients_diff) {
  const auto gather = [=](const PaddedPlane<T> padded, int i, Index at,
                          CoefficientRow row) SEGAWARE_INLINE {
    ForEachVector<T>({0, pooling.width}, [&](Index j, int lanes) SEGAWARE_INLINE {
      const Vec<T> value = Load(values + at + j, lanes);
      Vec<T> sum = Zeros<T>();
      ForEachPooledTap(pooling.window, [&](int a, int b) SEGAWARE_INLINE {
        const Vec<T> diff = padded.Taps(i, j, a, b);
        sum = hn::MulAdd(diff, Load(coefficients + row.at(a, b, j), lanes), sum);
        if (coefficients_diff) Store(diff * value, coefficients_diff + row.at(a, b, j), lanes);
      });
      if (values_diff) Store(sum, values_diff + at + j, lanes);
    });
  };
  ForEachPooledRow(pooling, output_diff, gather);
}

// Positions are compared as numbers of type T, which avoids a division by the plane's width.
template <typename T>
Index LastStrayIndex(const Pooling& pooling, const T* indices) {
  const Axis y = pooling.window.y, x = pooling.window.x;
  std::vector<T> begins(pooling.width + kLanes<T>), ends(begins.size());
  for (int j = 0; j < pooling.width; ++j) {
    begins[j] = std::max(x.input(j, 0), 0);
    ends[j] = std::min(x.input(j, x.kernel), x.size);
  }
  std::vector<Index> last(pooling.planes, -1);
  ForEachPlaneRange(pooling, [&](Range planes) {
    for (Index p = planes.begin; p < planes.end; ++p) {
      for (int i = 0; i < pooling.height; ++i) {
        const Range rows{std::max(y.input(i, 0), 0), std::min(y.input(i, y.kernel), y.size)};
        const Index at = (p * pooling.height + i) * pooling.width;
        ForEachVector<T>({0, pooling.width}, [&](Index j, int lanes) SEGAWARE_INLINE {
          const Vec<T> index = Load(indices + at + j, lanes);
          Mask<T> fits = index == Splat<T>(-1);
          for (Index row = rows.begin; row < rows.end; ++row) {
            const Vec<T> column = index - Splat<T>(row * x.size);
            fits = hn::Or(fits, hn::And(column >= Load(&begins[j]), column < Load(&ends[j])));
          }
          const Mask<T> stray =
              hn::AndNot(hn::And(fits, hn::Floor(index) == index), hn::FirstN(Tag<T>(), lanes));
          if (HWY_LIKELY(hn::AllFalse(Tag<T>(), stray))) return;
          const Vec<T> lane = hn::IfThenElseZero(stray, hn::Iota(Tag<T>(), 0));
          last[p] = at + j + Index(hn::GetLane(hn::MaxOfLanes(Tag<T>(), lane)));
        });
      }
    }
  });
  return last.empty() ? -1 : *std::max_element(last.begin(), last.end());
}

template <typename T>
void UnpoolIndexedBackward(const Pooling& pooling, const T* indices, const T* output_diff,
                           T* values_diff) {
  const Index inputs = pooling.window.inputs(), outputs = pooling.outputs();
  ForEachPlaneRange(pooling, [=](Range planes) {
    const T end = inputs;
    const Index ahead = Index{2} * pooling.window.y.stride * pooling.window.x.size;
    for (Index p = planes.begin; p < planes.end; ++p) {
      const T* const from = output_diff + p * inputs;
      for (Index i = p * outputs; i < (p + 1) * outputs; ++i) {
        const bool named = indices[i] >= 0 && indices[i] < end;
        const T* const pixel = from + (named ? Index(indices[i]) : 0);
        // The reads alternate between rows, which the hardware prefetcher does not follow.
        Prefetch(pixel + ahead);
        values_diff[i] = named ? *pixel : 0;
      }
    }
  });
}
