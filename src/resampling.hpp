// The geometry of Interp, on the CPU and on the GPU.
#ifndef SEGAWARE_RESAMPLING_HPP_
#define SEGAWARE_RESAMPLING_HPP_

#include "window.hpp"

namespace segaware {

// (1 - weight) * input[low] + weight * input[high]. On a pixel, weight is 0 and high is low.
template <typename T>
struct Sample {
  int low, high;
  T weight;
};

// Output o of an axis of `size` inputs lies at first + (o * numerator + offset) / denominator,
// clamped to [first, last]. It is less than a pixel outside that range before the clamping.
// Positions are fractions, so that those which fall on a pixel do so exactly.
struct ResampledAxis {
  int size, outputs, first;
  Index numerator, denominator, offset = 0;
  int last = size - 1;

  // The clamped position of `output`, from `first` and in units of 1 / denominator.
  SEGAWARE_HD Index GetScaledPosition(int output) const {
    const Index position = output * numerator + offset, limit = (last - first) * denominator;
    return position < 0 ? 0 : position > limit ? limit : position;
  }

  template <typename T>
  SEGAWARE_HD Sample<T> sample(int output) const {
    const Index position = GetScaledPosition(output), remainder = position % denominator;
    const int low = first + static_cast<int>(position / denominator);
    return {low, low + (remainder != 0), T(remainder) / T(denominator)};
  }
};

struct Resampling {
  Index planes;
  ResampledAxis y, x;
};

}  // namespace segaware

#endif  // SEGAWARE_RESAMPLING_HPP_
