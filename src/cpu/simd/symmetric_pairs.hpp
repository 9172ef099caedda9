// Distances and the embedding loss for a symmetric window. Tap k of pixel p and tap K-1-k of its
// neighbor q are the same pair, so only the taps after the center are computed. Parallel over
// blocks of pixels, and bound by one unaligned load and three operations for each pair and channel.
#pragma once

struct AbsoluteDifferenceTerm {
  template <typename V>
  static HWY_INLINE V Add(V center, V neighbor, V sum) {
    const V distance = hn::Abs(center - neighbor);
    // As an FMA, the addition leaves the adders to the subtraction.
    return HWY_NATIVE_FMA ? hn::MulAdd(distance, hn::Set(hn::DFromV<V>(), 1), sum) : sum + distance;
  }
};

struct SquaredDifferenceTerm {
  template <typename V>
  static HWY_INLINE V Add(V center, V neighbor, V sum) {
    return hn::MulAdd(center - neighbor, center - neighbor, sum);
  }
};

// The distances of one block at the taps after the center.
template <typename T>
class PairDistances {
 public:
  PairDistances(const Windows& shape, const std::vector<FlatTap>& taps, Norm norm,
                const T* embedding, Index image, const FlatBlock<T>& block)
      : first_tap_(shape.window.center() + 1), needs_root_(norm == Norm::kL2), sums_([&] {
          const T* const planes = embedding + image * shape.channels * block.plane_size;
          const auto sum_channels = [&](auto term) {
            return ChannelSums<T>(term, block, taps.data() + first_tap_, taps.size() - first_tap_,
                                  planes, planes, shape.channels);
          };
          return norm == Norm::kL1 ? sum_channels(AbsoluteDifferenceTerm())
                                   : sum_channels(SquaredDifferenceTerm());
        }()) {}

  HWY_INLINE Vec<T> Get(int k, Index i) const {
    const Vec<T> sum = sums_.Get(k - first_tap_, i);
    return needs_root_ ? hn::Sqrt(sum) : sum;
  }

 private:
  const int first_tap_;
  const bool needs_root_;
  const ChannelSums<T> sums_;
};

template <typename T>
void ComputeSymmetricDistances(const Windows& shape, Norm norm, const T* embedding, T* distances) {
  constexpr int kBlockSize = FlatBlock<T>::kMaxSize;
  const std::vector<FlatTap> taps = ListFlatTaps(shape.window);
  const int tap_count = taps.size(), center = shape.window.center();
  ForEachFlatBlock<T>(shape, kBlockSize, [&](Index image, const FlatBlock<T>& block, Index) {
    const PairDistances<T> pairs(shape, taps, norm, embedding, image, block);
    T* const planes = distances + image * tap_count * block.plane_size;
    const Index begin = block.pixels.begin;
    std::fill_n(planes + center * block.plane_size + begin, block.pixels.size(), T{0});
    for (int k = center + 1; k < tap_count; ++k) {
      const int mirrored_k = tap_count - 1 - k;
      T* const row = planes + k * block.plane_size + begin;
      T* const mirrored_plane = planes + mirrored_k * block.plane_size;
      T* const mirrored_row = mirrored_plane + begin + taps[k].offset;
      block.ForEachVectorOfTap(taps[k], [=](Index i, int lanes, Mask<T> is_inside) SEGAWARE_INLINE {
        Prefetch(row + i + kBlockSize);
        Prefetch(mirrored_row + i + kBlockSize);
        Store(hn::IfThenElseZero(is_inside, pairs.Get(k, i)), row + i, lanes);
      });
      std::copy_n(row, block.GetRange(taps[k]).size(), mirrored_row);
      ZeroOutside(block.pixels, taps[mirrored_k].pixels, mirrored_plane);
    }
  });
}

template <typename T>
void SumEmbeddingHinges(const Windows& shape, Norm norm, const Hinge& hinge, T void_label,
                        const T* embedding, const T* labels, ByParity* sums, ByParity* counts) {
  constexpr int kBlockSize = FlatBlock<T>::kMaxSize;
  const std::vector<FlatTap> taps = ListFlatTaps(shape.window);
  const int center = shape.window.center();
  const Index plane_size = shape.window.inputs();
  std::vector<HingeTotals> block_totals(shape.images * CeilDiv(plane_size, kBlockSize));
  ForEachFlatBlock<T>(shape, kBlockSize, [&](Index image, const FlatBlock<T>& block, Index task) {
    const PairDistances<T> pairs(shape, taps, norm, embedding, image, block);
    const T* const plane = labels + image * plane_size;
    HingeTotals totals;
    for (int k = center; k < shape.window.taps(); ++k) {
      HingeAccumulator<T> accumulator(hinge);
      const Index begin = block.pixels.begin, offset = taps[k].offset;
      block.ForEachVectorOfTap(taps[k], [&](Index i, int, Mask<T> is_inside) SEGAWARE_INLINE {
        const Vec<T> label = LoadOrZero(plane, plane_size, begin + i);
        const Vec<T> neighbor = LoadOrZero(plane, plane_size, begin + i + offset);
        const Mask<T> is_void = hn::Or(label == Splat(void_label), neighbor == Splat(void_label));
        const Mask<T> is_counted = hn::AndNot(is_void, is_inside);
        accumulator.Add(k == center ? Zeros<T>() : pairs.Get(k, i),
                        hn::And(label == neighbor, is_counted),
                        hn::AndNot(label == neighbor, is_counted));
      });
      accumulator.AddTo(k == center ? 1 : 2, totals);
    }
    block_totals[task] = totals;
  });
  SumTotalsByImage(block_totals, shape.images, sums, counts);
}
