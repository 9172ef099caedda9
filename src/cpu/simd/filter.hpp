// The bilateral filter's pass (thesis Eq. 3.4) and its gradients. Parallel over blocks of pixels;
// bound by reading the mask from memory, once for all channels, and then by unaligned loads.
#pragma once

struct WeightedNeighborTerm {
  template <typename V>
  static HWY_INLINE V Add(V weight, V center, V neighbor, V sum) {
    return hn::MulAdd(weight, hn::IfThenZeroElse(weight == hn::Zero(hn::DFromV<V>()), neighbor),
                      sum);
  }
};

struct ProductTerm {
  template <typename V>
  static HWY_INLINE V Add(V center, V neighbor, V sum) {
    return hn::MulAdd(center, neighbor, sum);
  }
};

template <typename T>
void Filter(const Windows& shape, const T* input, const T* mask, T* output) {
  const Index tap_count = shape.window.taps(), plane_size = shape.window.inputs();
  SumWeightedTaps<WeightedNeighborTerm>(
      shape, false, input, output,
      [=](Index image, int k, const FlatTap&, Index pixel) SEGAWARE_INLINE {
        return LoadWeights(mask + (image * tap_count + k) * plane_size, plane_size, pixel);
      });
}

// The neighbor at tap k reads this pixel at the mirrored tap, so the gradient is a filter too.
template <typename T>
void FilterBackwardData(const Windows& shape, const T* mask, const T* output_diff, T* input_diff) {
  const Index tap_count = shape.window.taps(), plane_size = shape.window.inputs();
  SumWeightedTaps<WeightedNeighborTerm>(
      shape, false, output_diff, input_diff,
      [=](Index image, int k, const FlatTap& tap, Index pixel) SEGAWARE_INLINE {
        const T* const mirrored_plane = mask + ((image + 1) * tap_count - 1 - k) * plane_size;
        return LoadWeights(mirrored_plane, plane_size, pixel + tap.offset);
      });
}

template <typename T>
void FilterBackwardMask(const Windows& shape, const T* input, const T* output_diff, bool accumulate,
                        T* mask_diff) {
  constexpr int kBlockSize = 256;
  const std::vector<FlatTap> taps = ListFlatTaps(shape.window);
  const Index tap_count = taps.size();
  ForEachFlatBlock<T>(shape, kBlockSize, [&](Index image, const FlatBlock<T>& block, Index) {
    const Index start = image * shape.channels * block.plane_size;
    const ChannelSums<T> sums(ProductTerm(), block, taps.data(), tap_count, output_diff + start,
                              input + start, shape.channels);
    for (Index k = 0; k < tap_count; ++k) {
      T* const row = mask_diff + (image * tap_count + k) * block.plane_size + block.pixels.begin;
      block.ForEachVectorOfTap(taps[k], [=](Index i, int lanes, Mask<T> is_inside) SEGAWARE_INLINE {
        Prefetch(row + i + kBlockSize);
        const Vec<T> sum = hn::IfThenElseZero(is_inside, sums.Get(k, i));
        Store(accumulate ? sum + Load(row + i, lanes) : sum, row + i, lanes);
      });
    }
  });
}
