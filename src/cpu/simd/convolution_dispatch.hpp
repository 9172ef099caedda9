// Chooses the algorithm of a convolution. The direct one serves every shape, and every mask.
#pragma once

enum class Algorithm {
  kDirect,
  kNarrowMasked,
  kDepthwise,
  kPointwise,
  kTapwise,
  kWinograd,
  kPhased
};

template <typename Math, typename T = typename Math::T>
Algorithm ChooseAlgorithm(const Convolution& shape, const T* mask) {
  if (mask) {
    return NarrowMaskedConvolution<T>::Supports(shape) ? Algorithm::kNarrowMasked
                                                       : Algorithm::kDirect;
  }
  const Window& window = shape.window;
  const PhaseLayout<T> layout(window);
  // Extreme padding, strides or dilation would make the phases far larger than the planes.
  const double padded_size = 1.0 * layout.phase_count() * layout.phase_size();
  const double plane_sizes = 1.0 * window.inputs() + window.outputs();
  if (shape.groups == shape.channels && shape.groups == shape.filters &&
      padded_size <= 16 * plane_sizes + (1 << 18)) {
    return Algorithm::kDepthwise;
  }

  // Only the direct algorithm has reduced precision. Costs are in multiply-adds.
  constexpr bool kIsFullPrecision = Math::kElementsPerLane == 1;
  const double direct_cost = 1.0 * shape.images * window.outputs() * window.taps() *
                             shape.channels * shape.filters / Math::kElementsPerLane;
  const int max_stride = std::max(window.y.stride, window.x.stride);
  if (shape.groups == 1) {
    if (kIsFullPrecision && window.taps() == 1 && window.y.pad + window.x.pad == 0) {
      return max_stride == 1 ? Algorithm::kPointwise : Algorithm::kTapwise;
    }
    const bool fits_winograd = window.y.kernel == 3 && window.x.kernel == 3 && max_stride == 1;
    const double winograd_cost = fits_winograd ? EstimateWinogradCost<T>(shape) : direct_cost;
    if (EstimateTapwiseCost<T>(shape) < std::min(direct_cost, winograd_cost))
      return Algorithm::kTapwise;
    if (winograd_cost < direct_cost) return Algorithm::kWinograd;
  }
  // The phases copy the whole input, which a large image may not have the memory for.
  const bool is_small = padded_size * shape.images * shape.channels * sizeof(T) <= (64 << 20);
  const bool is_narrow = std::min(shape.channels, shape.filters) <= 16 * shape.groups;
  const bool has_little_padding =
      layout.pitch() <= 1.25 * window.x.outputs() + 2 && padded_size <= 2 * plane_sizes + 1024;
  if (kIsFullPrecision && has_little_padding && (max_stride > 2 || (is_narrow && is_small))) {
    return Algorithm::kPhased;
  }
  return Algorithm::kDirect;
}

template <typename Math, typename T = typename Math::T>
void DispatchConvolveAndTransform(const Convolution& shape, const T* input, const T* mask,
                                  const T* weights, const T* bias,
                                  const ChannelTransform<T>& transform, T* convolution_output,
                                  T* output) {
  if (shape.images == 0) return;
  const Epilogue<T> epilogue(shape.filters, bias, transform, convolution_output, output);
  switch (ChooseAlgorithm<Math>(shape, mask)) {
    case Algorithm::kDirect:
      return Convolve<Math>(shape, input, mask, weights, epilogue);
    case Algorithm::kNarrowMasked:
      return NarrowMaskedConvolution<T>(shape).Forward(input, mask, weights, epilogue);
    case Algorithm::kDepthwise:
      return DepthwiseConvolve(shape, input, weights, epilogue);
    case Algorithm::kPointwise:
      return MultiplyPixels<T>({weights, shape.channels, shape.filters},
                               {input, shape.channels, shape.window.inputs()}, shape.images,
                               epilogue);
    case Algorithm::kTapwise:
      return TapwiseConvolve(shape, input, weights, epilogue);
    case Algorithm::kWinograd:
      return WinogradConvolve(shape, input, weights, false, epilogue);
    case Algorithm::kPhased:
      return PhasedConvolution<T>(shape).Forward(input, weights, epilogue);
  }
}

template <typename Math, typename T = typename Math::T>
void DispatchConvolve(const Convolution& shape, const T* input, const T* mask, const T* weights,
                      const T* bias, T* output) {
  DispatchConvolveAndTransform<Math, T>(shape, input, mask, weights, bias, {}, nullptr, output);
}

template <typename Math, typename T = typename Math::T>
void DispatchConvolveBackward(const Convolution& shape, const T* input, const T* mask,
                              const T* weights, const T* output_diff,
                              const ConvolutionDiffs<T>& diffs) {
  if (shape.images == 0) return;
  if (diffs.bias) AddBiasGradient(shape, output_diff, diffs.bias);
  if (!diffs.weights && !diffs.input && !diffs.mask) return;
  switch (ChooseAlgorithm<Math>(shape, mask)) {
    case Algorithm::kDirect:
      if (diffs.weights)
        ConvolveBackwardWeights<Math>(shape, input, mask, output_diff, diffs.weights);
      if (!diffs.input && !diffs.mask) return;
      return ConvolveBackwardData<Math>(shape, input, mask, weights, output_diff, diffs.input,
                                        diffs.mask);
    case Algorithm::kNarrowMasked:
      return NarrowMaskedConvolution<T>(shape).Backward(input, mask, weights, output_diff, diffs);
    case Algorithm::kDepthwise:
      return DepthwiseConvolveBackward(shape, input, weights, output_diff, diffs.input,
                                       diffs.weights);
    case Algorithm::kPointwise:
      return PointwiseConvolveBackward(shape, input, weights, output_diff, diffs.input,
                                       diffs.weights);
    case Algorithm::kTapwise:
      if (diffs.weights) TapwiseBackwardWeights(shape, input, output_diff, diffs.weights);
      if (diffs.input) TapwiseBackwardData(shape, weights, output_diff, diffs.input);
      return;
    case Algorithm::kWinograd:
      if (diffs.weights) WinogradBackwardWeights(shape, input, output_diff, diffs.weights);
      if (diffs.input) WinogradBackwardData(shape, weights, output_diff, diffs.input);
      return;
    case Algorithm::kPhased:
      return PhasedConvolution<T>(shape).Backward(input, weights, output_diff, diffs.input,
                                                  diffs.weights);
  }
}
