// Distances and parities between each window's center and its taps. Parallel over blocks of pixels,
// and bound by unaligned loads from L1: a few channels of the center stay in registers.
#pragma once

constexpr int kChannelsInRegisters = 8;

template <typename T>
HWY_INLINE Vec<T> FromTap(const Tap<T>& tap, const T* plane) {
  Vec<T> value = Zeros<T>();
  WithAccess(tap, [&](const auto& access) SEGAWARE_INLINE { value = access.From(plane); });
  return value;
}

// Returns, for each run and tap of a block, the sum over channels that sum = Term::Add(center,
// neighbor, sum) builds. The center and unused taps give 0.
template <typename Term, typename T>
HWY_INLINE const T* SumOverChannels(const Block<T>& block, int channels, const T* planes,
                                    Index plane, int center) {
  const int taps = block.taps_per_run;
  T* const sums = Scratch<T>(Slot::kResult, Index{block.size} * taps * kLanes<T>);
  std::fill_n(sums, Index{block.size} * taps * kLanes<T>, T{0});
  ForEachUnrolled<kChannelsInRegisters>(0, channels, [&](Index first, auto count) SEGAWARE_INLINE {
    constexpr int kCount = decltype(count)::value;
    const T* const from = planes + first * plane;
    for (int r = 0; r < block.size; ++r) {
      Vec<T> centers[kCount];
      SEGAWARE_UNROLL
      for (int c = 0; c < kCount; ++c) {
        centers[c] = FromTap(block.tap(r, center), from + c * plane);
        Prefetch(from + c * plane + block.next_input(r));
      }
      const Tap<T>* const located = &block.tap(r, 0);
      for (int k = 0; k < taps; ++k) {
        if (k == center) continue;
        WithAccess(located[k], [&](const auto& access) SEGAWARE_INLINE {
          T* const at = sums + (r * taps + k) * kLanes<T>;
          Vec<T> sum = Load(at);
          SEGAWARE_UNROLL
          for (int c = 0; c < kCount; ++c)
            sum = Term::Add(centers[c], access.From(from + c * plane), sum);
          Store(sum, at);
        });
      }
    }
  });
  return sums;
}

// Writes result(run, tap) to the K planes of one image, a plane at a time.
template <typename T, typename Result>
HWY_INLINE void StoreTaps(const Block<T>& block, T* planes, Index plane, const Result& result) {
  for (int k = 0; k < block.taps_per_run; ++k) {
    for (int r = 0; r < block.size; ++r) {
      Prefetch(planes + k * plane + block.next_output(r));
      Store(result(r, k), planes + k * plane + block.runs[r].first, block.runs[r].count);
    }
  }
}

template <typename T>
HWY_INLINE Mask<T> Paired(const Block<T>& block, int run, int k, int center) {
  return hn::And(block.tap(run, k).inside, block.tap(run, center).inside);
}

template <typename T>
void Distances(const Windows& shape, Norm norm, const T* embedding, T* distances) {
  if (shape.window.symmetric()) return ComputeSymmetricDistances(shape, norm, embedding, distances);
  const int taps = shape.window.taps(), center = shape.window.center();
  const Index inputs = shape.window.inputs(), outputs = shape.window.outputs();
  const int channels = shape.channels;
  ForEachBlock<T>(
      shape.window, shape.images, channels, [=](Index image, const Block<T>& block, Index) {
        const T* planes = embedding + image * channels * inputs;
        const T* sums =
            norm == Norm::kL1
                ? SumOverChannels<AbsoluteDifferenceTerm>(block, channels, planes, inputs, center)
                : SumOverChannels<SquaredDifferenceTerm>(block, channels, planes, inputs, center);
        StoreTaps(block, distances + image * taps * outputs, outputs,
                  [&](int r, int k) SEGAWARE_INLINE {
                    const Vec<T> sum = Load(sums + (r * taps + k) * kLanes<T>);
                    return hn::IfThenElseZero(Paired(block, r, k, center),
                                              norm == Norm::kL2 ? hn::Sqrt(sum) : sum);
                  });
      });
}

// A distance's gradient with respect to the center is
// ComputeDistanceGradient(ComputeGradientScale(...), center - neighbor).
template <typename T>
HWY_INLINE Vec<T> ComputeGradientScale(Norm norm, Vec<T> distance_diff, const T* distances,
                                       int lanes) {
  if (norm == Norm::kL1) return distance_diff;
  if (norm == Norm::kSquaredL2) return distance_diff + distance_diff;
  const Vec<T> distance = Load(distances, lanes);
  return hn::IfThenZeroElse(distance == Zeros<T>(), distance_diff / distance);
}

template <bool kL1, typename T>
HWY_INLINE Vec<T> ComputeDistanceGradient(Vec<T> gradient_scale, Vec<T> difference) {
  if (!kL1) return gradient_scale * difference;
  const Vec<T> sign = hn::And(difference, hn::SignBit(Tag<T>()));
  return hn::IfThenZeroElse(difference == Zeros<T>(), hn::Xor(gradient_scale, sign));
}

template <bool kL1, typename T>
struct DistanceGradientTerm {
  static HWY_INLINE Vec<T> Add(Vec<T> gradient_scale, Vec<T> center, Vec<T> neighbor, Vec<T> sum) {
    const Vec<T> difference = center - neighbor;
    if (kL1) return sum + ComputeDistanceGradient<true, T>(gradient_scale, difference);
    return hn::MulAdd(gradient_scale, hn::IfThenZeroElse(gradient_scale == Zeros<T>(), difference),
                      sum);
  }
};

// In a symmetric window the two distances between p and q are equal, so their gradients are added
// first, and each pixel then gathers its own.
template <bool kL1, typename T>
void GatherDistanceGradients(const Windows& shape, Norm norm, const T* embedding,
                             const T* distances, const T* distances_diff, T* embedding_diff) {
  const Index tap_count = shape.window.taps(), plane_size = shape.window.inputs();
  SumWeightedTaps<DistanceGradientTerm<kL1, T>>(
      shape, true, embedding, embedding_diff,
      [=](Index image, int k, const FlatTap& tap, Index pixel) SEGAWARE_INLINE {
        const Index start = (image * tap_count + k) * plane_size;
        const Index mirrored_start = ((image + 1) * tap_count - 1 - k) * plane_size;
        const Vec<T> diff =
            LoadWeights(distances_diff + start, plane_size, pixel) +
            LoadWeights(distances_diff + mirrored_start, plane_size, pixel + tap.offset);
        return ComputeGradientScale<T>(norm, diff, distances + start + pixel,
                                       std::min<Index>(kLanes<T>, plane_size - pixel));
      });
}

// For any other window, each thread scatters into channels of its own.
template <bool kL1, typename T>
void ScatterDistanceGradients(const Windows& shape, Norm norm, const T* embedding,
                              const T* distances, const T* distances_diff, T* embedding_diff) {
  const int taps = shape.window.taps(), center = shape.window.center();
  const Index inputs = shape.window.inputs(), outputs = shape.window.outputs();
  const Index channel_block_count = CeilDiv(shape.channels, kChannelsInRegisters);
  const Runs<T> runs(shape.window);
  const int threads = ChooseThreadCount(1.0 * shape.images * runs.size() * taps * shape.channels);
  ParallelFor(shape.images * channel_block_count, threads, [&](Index task) {
    const Index image = task / channel_block_count;
    const Range channels =
        GetPartitionRange(shape.channels, channel_block_count, task % channel_block_count);
    const Index planes = (image * shape.channels + channels.begin) * inputs;
    const int count = channels.size();
    std::fill_n(embedding_diff + planes, count * inputs, T{0});
    for (int r = 0; r < runs.size(); ++r) {
      const Block<T> block(runs, {r, r + 1}, taps);
      const Run run = block.runs[0];
      Vec<T> centers[kChannelsInRegisters], sums[kChannelsInRegisters];
      for (int c = 0; c < count; ++c) {
        centers[c] = FromTap(block.tap(0, center), embedding + planes + c * inputs);
        sums[c] = Zeros<T>();
      }
      for (int k = 0; k < taps; ++k) {
        if (k == center) continue;
        WithAccess(block.tap(0, k), [&](const auto& access) SEGAWARE_INLINE {
          const Index at = (image * taps + k) * outputs + run.first;
          const Vec<T> gradient_scale =
              hn::IfThenElseZero(Paired(block, 0, k, center),
                                 ComputeGradientScale<T>(norm, Load(distances_diff + at, run.count),
                                                         distances + at, run.count));
          for (int c = 0; c < count; ++c) {
            const Vec<T> distance_gradient = ComputeDistanceGradient<kL1, T>(
                gradient_scale, centers[c] - access.From(embedding + planes + c * inputs));
            sums[c] += distance_gradient;
            access.AddTo(embedding_diff + planes + c * inputs, hn::Neg(distance_gradient));
          }
        });
      }
      WithAccess(block.tap(0, center), [&](const auto& access) SEGAWARE_INLINE {
        for (int c = 0; c < count; ++c) access.AddTo(embedding_diff + planes + c * inputs, sums[c]);
      });
    }
  });
}

template <typename T>
void DistancesBackward(const Windows& shape, Norm norm, const T* embedding, const T* distances,
                       const T* distances_diff, T* embedding_diff) {
  const bool l1 = norm == Norm::kL1;
  const auto kernel =
      shape.window.symmetric()
          ? (l1 ? GatherDistanceGradients<true, T> : GatherDistanceGradients<false, T>)
          : (l1 ? ScatterDistanceGradients<true, T> : ScatterDistanceGradients<false, T>);
  kernel(shape, norm, embedding, distances, distances_diff, embedding_diff);
}

template <typename T>
HWY_INLINE Vec<T> ComputeParity(Vec<T> label, Vec<T> neighbor, T void_label, Mask<T> is_paired) {
  const Mask<T> is_void = hn::Or(label == Splat(void_label), neighbor == Splat(void_label));
  return hn::IfThenElse(hn::AndNot(is_void, is_paired),
                        hn::IfThenElse(label == neighbor, Splat<T>(kSame), Splat<T>(kDifferent)),
                        Splat<T>(kNotCounted));
}

template <typename T>
void ComputeSymmetricParities(const Windows& shape, T void_label, const T* labels, T* parities) {
  constexpr int kBlockSize = FlatBlock<T>::kMaxSize;
  const std::vector<FlatTap> taps = ListFlatTaps(shape.window);
  const Index tap_count = taps.size(), plane_size = shape.window.inputs();
  ForEachFlatBlock<T>(shape, kBlockSize, [&](Index image, const FlatBlock<T>& block, Index) {
    const T* const plane = labels + image * plane_size;
    for (Index k = 0; k < tap_count; ++k) {
      const Index begin = block.pixels.begin, offset = taps[k].offset;
      T* const row = parities + (image * tap_count + k) * plane_size + begin;
      block.ForEachVectorOfTap(taps[k], [=](Index i, int lanes, Mask<T> is_inside) SEGAWARE_INLINE {
        Prefetch(row + i + kBlockSize);
        Store(
            ComputeParity(LoadOrZero(plane, plane_size, begin + i),
                          LoadOrZero(plane, plane_size, begin + i + offset), void_label, is_inside),
            row + i, lanes);
      });
    }
  });
}

template <typename T>
void Parities(const Windows& shape, T void_label, const T* labels, T* parities) {
  const int taps = shape.window.taps(), center = shape.window.center();
  const Index inputs = shape.window.inputs(), outputs = shape.window.outputs();
  if (shape.window.symmetric())
    return ComputeSymmetricParities(shape, void_label, labels, parities);
  ForEachBlock<T>(shape.window, shape.images, 1, [=](Index image, const Block<T>& block, Index) {
    StoreTaps(block, parities + image * taps * outputs, outputs, [&](int r, int k) SEGAWARE_INLINE {
      return ComputeParity(FromTap(block.tap(r, center), labels + image * inputs),
                           FromTap(block.tap(r, k), labels + image * inputs), void_label,
                           Paired(block, r, k, center));
    });
  });
}
