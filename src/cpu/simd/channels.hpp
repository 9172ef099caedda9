// BatchNorm, Scale, Bias and Eltwise's sum, each with an optional ReLU. They are bound by memory.
// Kernels that reduce are parallel over channels, and finish a channel while it is in the cache.
#pragma once

// Calls body(offset, lanes) for each vector of one channel.
template <typename T, typename Body>
HWY_INLINE void ForEachChannelVector(const ChannelLayout& layout, Index channel, const Body& body) {
  for (Index outer = 0; outer < layout.outer_count; ++outer) {
    const Index begin = (outer * layout.channel_count + channel) * layout.inner_count;
    ForEachVector<T>({begin, begin + layout.inner_count}, body);
  }
}

// The two sums over one channel to which add_terms(offset, lanes, first, second) adds. Partial sums
// are moved to double before they lose accuracy.
template <typename T, typename AddTerms>
HWY_INLINE std::array<double, 2> SumOverChannel(const ChannelLayout& layout, Index channel,
                                                const AddTerms& add_terms) {
  constexpr Index kBlockSize = 128 * kLanes<T>;
  std::array<double, 2> totals{};
  Vec<T> first[2] = {Zeros<T>(), Zeros<T>()}, second[2] = {Zeros<T>(), Zeros<T>()};
  Index pending_count = 0;
  const auto flush = [&]() SEGAWARE_INLINE {
    totals[0] += ReduceSum<T>(first[0] + first[1]);
    totals[1] += ReduceSum<T>(second[0] + second[1]);
    first[0] = first[1] = second[0] = second[1] = Zeros<T>();
    pending_count = 0;
  };
  for (Index outer = 0; outer < layout.outer_count; ++outer) {
    Index offset = (outer * layout.channel_count + channel) * layout.inner_count;
    for (const Index end = offset + layout.inner_count; offset < end;) {
      const Index block_end = std::min(end, offset + kBlockSize);
      pending_count += block_end - offset + kLanes<T>;
      for (; offset + 2 * kLanes<T> <= block_end; offset += 2 * kLanes<T>) {
        add_terms(offset, kLanes<T>, first[0], second[0]);
        add_terms(offset + kLanes<T>, kLanes<T>, first[1], second[1]);
      }
      ForEachVector<T>({offset, block_end}, [&](Index i, int lanes) SEGAWARE_INLINE {
        add_terms(i, lanes, first[0], second[0]);
      });
      offset = block_end;
      if (pending_count >= kBlockSize) flush();
    }
  }
  flush();
  return totals;
}

// Calls body(channel) for each channel, in parallel.
template <typename Body>
void ForEachChannel(const ChannelLayout& layout, const Body& body) {
  const int threads =
      ChooseThreadCount(0.25 * layout.outer_count * layout.channel_count * layout.inner_count);
  ParallelFor(threads, threads, [&](Index part) {
    const Range channels = GetPartitionRange(layout.channel_count, threads, part);
    for (Index channel = channels.begin; channel < channels.end; ++channel) body(channel);
  });
}

template <typename T>
void ComputeStatistics(const ChannelLayout& layout, const BatchNormState<T>& state, const T* input,
                       T* mean, T* inverse_deviation) {
  if (state.use_global_stats) {
    const T factor = *state.weight_sum == 0 ? 0 : 1 / *state.weight_sum;
#pragma omp simd
    for (int c = 0; c < layout.channel_count; ++c) {
      mean[c] = factor * state.mean_sum[c];
      inverse_deviation[c] = 1 / std::sqrt(factor * state.variance_sum[c] + state.eps);
    }
    return;
  }
  const double count = layout.outer_count * layout.inner_count;
  const T fraction = state.moving_average_fraction;
  ForEachChannel(layout, [&](Index c) {
    const auto add_values = [=](Index i, int lanes, Vec<T>& sum, Vec<T>&)
                                SEGAWARE_INLINE { sum += Load(input + i, lanes); };
    const T estimate = SumOverChannel<T>(layout, c, add_values)[0] / count;
    // The corrected two-pass algorithm: the deviations' sum is the estimate's rounding error.
    const auto [deviation_sum, square_sum] = SumOverChannel<T>(
        layout, c, [=](Index i, int lanes, Vec<T>& sum, Vec<T>& squares) SEGAWARE_INLINE {
          const Vec<T> deviation =
              ZeroUpperLanes<T>(Load(input + i, lanes) - Splat(estimate), lanes);
          sum += deviation;
          squares = hn::MulAdd(deviation, deviation, squares);
        });
    const double error = deviation_sum / count;
    const double variance = std::max(square_sum / count - error * error, 0.0);
    mean[c] = estimate + error;
    inverse_deviation[c] = 1 / std::sqrt(variance + state.eps);
    state.mean_sum[c] = fraction * state.mean_sum[c] + mean[c];
    state.variance_sum[c] =
        fraction * state.variance_sum[c] + variance * (count > 1 ? count / (count - 1) : 1);
  });
  *state.weight_sum = fraction * *state.weight_sum + 1;
}

// With one element for each channel, the lanes are channels.
template <typename T>
void TransformChannelRows(const ChannelLayout& layout, const ChannelTransform<T>& transform,
                          const T* input, T* input_copy, T* output) {
  ParallelRanges(layout.channel_count, [&](Range channels) {
    for (Index outer = 0; outer < layout.outer_count; ++outer) {
      ForEachVector<T>(channels, [&](Index c, int lanes) SEGAWARE_INLINE {
        const auto load = [&](const T* array, T fallback) SEGAWARE_INLINE {
          return array ? Load(array + c, lanes) : Splat(fallback);
        };
        const VectorTransform<T> apply{
            load(transform.mean, 0),
            load(transform.inverse_deviation, 1) * load(transform.scale, 1),
            load(transform.shift, 0), Splat(transform.negative_slope)};
        const Index i = outer * layout.channel_count + c;
        const Vec<T> value = Load(input + i, lanes);
        if (input_copy) Store(value, input_copy + i, lanes);
        Store(apply(value), output + i, lanes);
      });
    }
  });
}

template <typename T>
void TransformChannels(const ChannelLayout& layout, const ChannelTransform<T>& transform,
                       const T* input, T* input_copy, T* output) {
  const Index plane_size = layout.inner_count;
  if (plane_size == 1) return TransformChannelRows(layout, transform, input, input_copy, output);
  ParallelRanges(layout.outer_count * layout.channel_count * plane_size, [&](Range range) {
    if (range.size() == 0) return;
    Index plane = range.begin / plane_size;
    for (Index c = plane % layout.channel_count; range.begin < range.end;) {
      const Index end = std::min(range.end, ++plane * plane_size);
      const auto apply = ChannelCoefficients<T>(transform, c).Broadcast(transform.negative_slope);
      ForEachVector<T>({range.begin, end}, [=](Index i, int lanes) SEGAWARE_INLINE {
        const Vec<T> value = Load(input + i, lanes);
        if (input_copy) Store(value, input_copy + i, lanes);
        Store(apply(value), output + i, lanes);
      });
      range.begin = end;
      if (++c == layout.channel_count) c = 0;
    }
  });
}

template <typename T>
void TransformChannelsBackward(const ChannelLayout& layout, const ChannelTransform<T>& transform,
                               bool batch_statistics, const T* input, const T* output,
                               const T* output_diff, const ChannelTransformDiffs<T>& diffs) {
  const bool needs_correction = batch_statistics && diffs.input;
  if (!needs_correction && !diffs.scale) input = nullptr;
  if (transform.negative_slope == 1) output = nullptr;
  const double count = layout.outer_count * layout.inner_count;
  ForEachChannel(layout, [=](Index c) {
    const T inverse_deviation = GetOrDefault(transform.inverse_deviation, c, 1);
    const T scale = GetOrDefault(transform.scale, c, 1);
    const Vec<T> mean = Splat(GetOrDefault(transform.mean, c, 0));
    const Vec<T> slope = Splat(transform.negative_slope);
    // With a correction, the first pass leaves the normalized values' gradient for the second.
    T* const normalized_diff =
        diffs.normalized || !needs_correction ? diffs.normalized : diffs.input;
    T* const input_diff = needs_correction ? nullptr : diffs.input;
    const auto [sum, product_sum] = SumOverChannel<T>(
        layout, c, [=](Index i, int lanes, Vec<T>& sum, Vec<T>& products) SEGAWARE_INLINE {
          Vec<T> diff = Load(output_diff + i, lanes);
          if (output) diff = ApplySlope<T>(Load(output + i, lanes), diff, slope);
          sum += diff;
          if (input) products = hn::MulAdd(diff, Load(input + i, lanes) - mean, products);
          diff *= Splat(scale);
          if (normalized_diff) Store(diff, normalized_diff + i, lanes);
          if (input_diff) Store(diff * Splat(inverse_deviation), input_diff + i, lanes);
        });
    if (diffs.shift) diffs.shift[c] += sum;
    if (diffs.scale) diffs.scale[c] += product_sum * inverse_deviation;
    if (!needs_correction) return;
    const Vec<T> mean_diff = Splat<T>(scale * sum / count);
    const Vec<T> projection =
        Splat<T>(scale * product_sum / count * inverse_deviation * inverse_deviation);
    T* const result = diffs.input;
    ForEachChannelVector<T>(layout, c, [=](Index i, int lanes) SEGAWARE_INLINE {
      const Vec<T> correction = hn::MulAdd(Load(input + i, lanes) - mean, projection, mean_diff);
      Store((Load(normalized_diff + i, lanes) - correction) * Splat(inverse_deviation), result + i,
            lanes);
    });
  });
}

template <typename T>
void ComputeWeightedSum(const WeightedSum<T>& sum, const T* first, const T* second, T* output) {
  ParallelRanges(sum.count, [=](Range range) {
    const Vec<T> a = Splat(sum.coefficients[0]), b = Splat(sum.coefficients[1]);
    const Vec<T> slope = Splat(sum.negative_slope);
    ForEachVector<T>(range, [=](Index i, int lanes) SEGAWARE_INLINE {
      const Vec<T> value = hn::MulAdd(b, Load(second + i, lanes), a * Load(first + i, lanes));
      Store(ApplySlope<T>(value, value, slope), output + i, lanes);
    });
  });
}

template <typename T>
void WeightedSumBackward(const WeightedSum<T>& sum, const T* output, T* output_diff, T* first_diff,
                         T* second_diff) {
  ParallelRanges(sum.count, [=](Range range) {
    const Vec<T> a = Splat(sum.coefficients[0]), b = Splat(sum.coefficients[1]);
    const Vec<T> slope = Splat(sum.negative_slope);
    const bool has_relu = sum.negative_slope != 1;
    ForEachVector<T>(range, [=](Index i, int lanes) SEGAWARE_INLINE {
      Vec<T> diff = Load(output_diff + i, lanes);
      if (has_relu) {
        diff = ApplySlope<T>(Load(output + i, lanes), diff, slope);
        Store(diff, output_diff + i, lanes);
      }
      if (first_diff) Store(a * diff, first_diff + i, lanes);
      if (second_diff) Store(b * diff, second_diff + i, lanes);
    });
  });
}
