// Distances to masks (thesis Eq. 3.3) and back. Parallel over blocks of pixels. Each pass takes a
// plane at a time, as K planes at once would be more streams than the prefetcher follows.
#pragma once

// Smaller weights are 0: added to a weight of 1 they round away even in double, and their products
// with activations would be denormal, which is slow.
constexpr double kMinExponent = -50;

template <typename T>
HWY_INLINE Mask<T> HasWeight(const Masking& shape, const Block<T>& block, int run, int k) {
  const bool excluded = shape.exclude_center && k == shape.window.center();
  return excluded ? hn::FirstN(Tag<T>(), 0) : block.tap(run, k).inside;
}

// Calls body(run, offset in a K x P array, lanes, mask of the valid lanes) on all taps of a block.
template <typename T, typename Body>
HWY_INLINE void ForEachMaskEntry(const Masking shape, Index image, const Block<T>& block,
                                 const Body& body) {
  const int taps = block.taps_per_run;
  const Index plane = shape.window.outputs();
  for (int k = 0; k < taps; ++k) {
    for (int r = 0; r < block.size; ++r) {
      body(r, (image * taps + k) * plane + block.runs[r].first, block.runs[r].count,
           HasWeight(shape, block, r, k));
    }
  }
}

// The sum of each mask of a block after normalization.
template <typename T>
HWY_INLINE void MaskTotals(const Masking& shape, const Block<T>& block, Vec<T>* totals) {
  const bool mean = shape.normalization == Normalization::kMean;
  for (int r = 0; r < block.size; ++r) {
    Vec<T> count = Zeros<T>();
    for (int k = 0; mean && k < block.taps_per_run; ++k) {
      count += hn::IfThenElseZero(HasWeight(shape, block, r, k), Splat<T>(1));
    }
    totals[r] = hn::Max(count, Splat<T>(1));
  }
}

template <typename T>
void MakeMask(const Masking& shape, const T* hardness, const T* distances, T* mask) {
  const bool normalized = shape.normalization != Normalization::kNone;
  ForEachBlock<T>(shape.window, shape.images, 20, [=](Index image, const Block<T>& block, Index) {
    const T lambda = *hardness;
    // Subtracting the distance of the tap with the maximum weight keeps every exponent at or below
    // 0, whatever the hardness.
    Vec<T> max_weight_distance[Block<T>::kMaxRuns], sums[Block<T>::kMaxRuns],
        scales[Block<T>::kMaxRuns];
    for (int r = 0; r < block.size; ++r) {
      max_weight_distance[r] =
          Splat(normalized && lambda >= 0 ? std::numeric_limits<T>::max() : T{0});
      sums[r] = Zeros<T>();
    }
    if (normalized) {
      ForEachMaskEntry(shape, image, block, [&](int r, Index at, int lanes, Mask<T> is_valid) {
        const Vec<T> d =
            hn::IfThenElse(is_valid, Load(distances + at, lanes), max_weight_distance[r]);
        max_weight_distance[r] =
            lambda >= 0 ? hn::Min(d, max_weight_distance[r]) : hn::Max(d, max_weight_distance[r]);
      });
    }
    ForEachMaskEntry(shape, image, block, [&](int r, Index at, int lanes, Mask<T> is_valid) {
      Prefetch(distances + at + block.next_outputs.size());
      Prefetch(mask + at + block.next_outputs.size());
      const Vec<T> exponent =
          Splat(lambda) * (max_weight_distance[r] - Load(distances + at, lanes));
      const Vec<T> weight = hn::IfThenElseZero(is_valid, Exponential<T>(exponent, kMinExponent));
      sums[r] += weight;
      Store(weight, mask + at, lanes);
    });
    if (!normalized) return;
    MaskTotals(shape, block, scales);
    for (int r = 0; r < block.size; ++r) {
      scales[r] = hn::IfThenZeroElse(sums[r] == Zeros<T>(), scales[r] / sums[r]);
    }
    ForEachMaskEntry(shape, image, block, [&](int r, Index at, int lanes, Mask<T>) {
      Store(Load(mask + at, lanes) * scales[r], mask + at, lanes);
    });
  });
}

// With u the mask's gradient, the exponents' is z_k = m_k (u_k - sum(m u) / sum(m)), or m_k u_k for
// a mask that is not normalized.
template <typename T>
void MaskBackward(const Masking& shape, const T* hardness, const T* distances, const T* mask,
                  T* diff, T* hardness_diff) {
  std::vector<double> by_block(BlockCount<T>(shape.window, shape.images));
  ForEachBlock<T>(
      shape.window, shape.images, 8, [&](Index image, const Block<T>& block, Index task) {
        Vec<T> means[Block<T>::kMaxRuns], totals[Block<T>::kMaxRuns], sums[Block<T>::kMaxRuns];
        for (int r = 0; r < block.size; ++r) means[r] = sums[r] = Zeros<T>();
        if (shape.normalization != Normalization::kNone) {
          ForEachMaskEntry(shape, image, block, [&](int r, Index at, int lanes, Mask<T>) {
            means[r] = hn::MulAdd(Load(mask + at, lanes), Load(diff + at, lanes), means[r]);
          });
          MaskTotals(shape, block, totals);
          for (int r = 0; r < block.size; ++r) means[r] /= totals[r];
        }
        const Vec<T> slope = Splat(-*hardness);
        ForEachMaskEntry(shape, image, block, [&](int r, Index at, int lanes, Mask<T>) {
          for (const T* array : {distances, mask, static_cast<const T*>(diff)}) {
            Prefetch(array + at + block.next_outputs.size());
          }
          const Vec<T> z = Load(mask + at, lanes) * (Load(diff + at, lanes) - means[r]);
          sums[r] = hn::MulAdd(z, Load(distances + at, lanes), sums[r]);
          Store(slope * z, diff + at, lanes);
        });
        for (int r = 0; r < block.size; ++r) by_block[task] -= ReduceSum<T>(sums[r]);
      });
  if (hardness_diff) *hardness_diff += std::accumulate(by_block.begin(), by_block.end(), 0.0);
}
