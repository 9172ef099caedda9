// A ChannelTransform on vectors, and its use as the last step of every convolution kernel.
#pragma once

// value * (sign > 0 ? 1 : slope): both directions of ReLU.
template <typename T>
HWY_INLINE Vec<T> ApplySlope(Vec<T> sign, Vec<T> value, Vec<T> slope) {
  // Adding 0 turns the -0 of a negative value times a slope of 0 into 0.
  return hn::IfThenElse(sign > Zeros<T>(), value, hn::MulAdd(value, slope, Zeros<T>()));
}

template <typename T>
HWY_INLINE T GetOrDefault(const T* array, Index index, int fallback) {
  return array ? array[index] : fallback;
}

template <typename T>
struct VectorTransform {
  Vec<T> mean, factor, shift, slope;

  HWY_INLINE Vec<T> operator()(Vec<T> value) const {
    const Vec<T> affine = hn::MulAdd(value - mean, factor, shift);
    return ApplySlope<T>(affine, affine, slope);
  }
};

// One channel of a ChannelTransform, and the bias of the convolution before it.
template <typename T>
struct ChannelCoefficients {
  HWY_INLINE ChannelCoefficients(const ChannelTransform<T>& transform, Index channel,
                                 const T* biases = nullptr)
      : bias(GetOrDefault(biases, channel, 0)),
        mean(GetOrDefault(transform.mean, channel, 0)),
        factor(GetOrDefault(transform.inverse_deviation, channel, 1) *
               GetOrDefault(transform.scale, channel, 1)),
        shift(GetOrDefault(transform.shift, channel, 0)) {}

  HWY_INLINE VectorTransform<T> Broadcast(T negative_slope) const {
    return {Splat(mean), Splat(factor), Splat(shift), Splat(negative_slope)};
  }

  T bias, mean, factor, shift;
};

// Stores the sums of one filter.
template <typename T>
struct FilterWriter {
  Vec<T> bias;
  VectorTransform<T> transform;
  bool has_transform;
  T *convolution_output, *output;

  HWY_INLINE void operator()(Vec<T> sum, Index offset, int lanes = kLanes<T>) const {
    sum += bias;
    if (convolution_output) Store(sum, convolution_output + offset, lanes);
    Store(has_transform ? transform(sum) : sum, output + offset, lanes);
  }

  // The same for a whole vector, where Epilogue::CanStream allows it.
  HWY_INLINE void Stream(Vec<T> sum, Index offset) const {
    sum += bias;
    hn::Stream(sum, Tag<T>(), convolution_output + offset);
    Store(transform(sum), output + offset);
  }
};

// Takes a convolution's sums to the results of Kernels::convolve_and_transform. It holds the
// calling thread's Slot::kCoefficients.
template <typename T>
class Epilogue {
 public:
  Epilogue(int filter_count, const T* bias, const ChannelTransform<T>& transform,
           T* convolution_output, T* output)
      : coefficients_(Scratch<ChannelCoefficients<T>>(Slot::kCoefficients, filter_count)),
        negative_slope_(transform.negative_slope),
        has_transform_(transform.mean || transform.inverse_deviation || transform.scale ||
                       transform.shift || negative_slope_ != 1),
        convolution_output_(convolution_output),
        output_(output) {
    for (int f = 0; f < filter_count; ++f) coefficients_[f] = {transform, f, bias};
  }

  // Stores the sums unchanged, and holds no slot.
  explicit Epilogue(T* output) : output_(output) {}

  HWY_INLINE FilterWriter<T> GetWriter(Index filter) const {
    const auto coefficients = coefficients_ ? coefficients_[filter] : ChannelCoefficients<T>({}, 0);
    return {Splat(coefficients.bias), coefficients.Broadcast(negative_slope_), has_transform_,
            convolution_output_, output_};
  }

  // Whether convolution_output, which is not read soon, can bypass the cache: it must be large, and
  // its planes whole cache lines. A task that streams ends with hwy::FlushStream.
  bool CanStream(Index plane_count, Index plane_size) const {
    constexpr Index kMinBytes = 256 << 10;
    const Index plane_bytes = plane_size * sizeof(T);
    return convolution_output_ && plane_count * plane_bytes >= kMinBytes && plane_bytes % 64 == 0 &&
           reinterpret_cast<std::uintptr_t>(convolution_output_) % 64 == 0;
  }

  // Prefetches a range of `plane_count` planes, the first of which begins at `offset`.
  HWY_INLINE void PrefetchPlanes(Index offset, Index plane_size, int plane_count, Range range,
                                 bool streams = false) const {
    Prefetch(output_ + offset, plane_size, plane_count, range);
    if (convolution_output_ && !streams)
      Prefetch(convolution_output_ + offset, plane_size, plane_count, range);
  }

 private:
  ChannelCoefficients<T>* coefficients_ = nullptr;
  T negative_slope_ = 1;
  bool has_transform_ = false;
  T *convolution_output_ = nullptr, *output_;
};
