// A solver's update of one blob, in one pass. Parallel over ranges of the blob; bound by memory.
#pragma once

template <typename T>
void UpdateParameters(const ParameterUpdate<T>& update, T* values, T* diffs, T* first_moments,
                      T* second_moments) {
  // Every element gets the same vector arithmetic, so the partition does not affect the results.
  ParallelRanges(update.count, [=](Range range) {
    const Vec<T> gradient_scale = Splat(update.gradient_scale), rate = Splat(update.rate);
    const Vec<T> weight_decay = Splat(update.weight_decay), delta = Splat(update.delta);
    const Vec<T> momentum = Splat(update.momentum), momentum2 = Splat(update.momentum2);
    const Vec<T> one = Splat<T>(1);
    const bool has_decay = update.weight_decay != 0;
    ForEachVector<T>(range, [=](Index i, int lanes) SEGAWARE_INLINE {
      const Vec<T> value = Load(values + i, lanes);
      Vec<T> gradient = gradient_scale * Load(diffs + i, lanes);
      if (has_decay) gradient = hn::MulAdd(weight_decay, value, gradient);
      const Vec<T> first_moment = hn::MulAdd(second_moments ? one - momentum : rate, gradient,
                                             momentum * Load(first_moments + i, lanes));
      Vec<T> step = first_moment;
      if (second_moments) {
        const Vec<T> second_moment = hn::MulAdd(one - momentum2, gradient * gradient,
                                                momentum2 * Load(second_moments + i, lanes));
        Store(second_moment, second_moments + i, lanes);
        step = rate * (first_moment / (hn::Sqrt(second_moment) + delta));
      }
      Store(first_moment, first_moments + i, lanes);
      Store(step, diffs + i, lanes);
      Store(value - step, values + i, lanes);
    });
  });
}
