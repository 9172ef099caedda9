// The kernels that the layers call on a device. Each instruction set, and CUDA, fills one table.
//
// Arrays are dense, N x C x H x W, and live on the table's device unless named `host_`. K is the
// number of taps and P the number of outputs. A result is overwritten unless it is documented as
// accumulated. Every kernel is deterministic, and none holds a C x K x P buffer of its own.
#ifndef SEGAWARE_KERNELS_HPP_
#define SEGAWARE_KERNELS_HPP_

#include <cstdint>

#include "resampling.hpp"
#include "window.hpp"

namespace segaware {

enum class Norm { kL1, kL2, kSquaredL2 };
enum class Normalization { kMean, kSum, kNone };

constexpr int kSame = 1, kDifferent = 0, kNotCounted = -1;

// A window sliding over `images` x `channels` planes.
struct Windows {
  Window window;
  int images, channels;
};

struct Masking {
  Window window;
  int images;
  Normalization normalization;
  bool exclude_center;
};

// Weights are filters x (channels / groups) x K.
struct Convolution {
  Window window;
  int images, channels, filters, groups;
};

// The results of a convolution's backward pass. Any may be null. `weights` and `bias` are added to.
template <typename T>
struct ConvolutionDiffs {
  // `mask` is 0 where the tap is not inside.
  T *input, *mask, *weights, *bias;
};

// Caffe may round the size of a pooled plane up, so it is given beside the window.
struct Pooling {
  Window window;
  Index planes;
  int height, width;

  SEGAWARE_HD Index outputs() const { return Index{height} * width; }
};

// The gradient through NormPool's coefficients grows as 1 / norm, and a ReLU leaves norms
// arbitrarily close to 0. This is therefore the minimum divisor of that gradient.
constexpr double kNormFloor = 1e-4;

// Thesis Eq. 3.2 over `images` x `entries` pairs.
struct Hinge {
  int images;
  Index entries;
  double alpha, beta;
};

// One number for the same-label pairs of an image, and one for its different-label pairs.
struct ByParity {
  double same = 0, different = 0;
};

// Scores are images x classes x pixels, and labels images x pixels.
struct Classification {
  int images, classes, pixels;
  bool has_ignore_label;
  int ignore_label;
};

struct ClassificationLoss {
  double loss = 0;    // The sum over counted pixels of -weight * log(max(probability, FLT_MIN)).
  double weight = 0;  // The sum of their weights.
  bool has_bad_label = false;  // A label is neither ignored nor, once truncated, a class.
  double bad_label = 0;        // One such label.
};

// Sums for one class over the counted pixels of one image. Also used for their gradients.
struct ClassOverlap {
  double intersection = 0;  // The class's probability, over the pixels that have its label.
  double predicted = 0;     // The class's probability, over all counted pixels.
  double labeled = 0;       // The number of pixels that have its label.

  SEGAWARE_HD ClassOverlap operator+(const ClassOverlap& other) const {
    return {intersection + other.intersection, predicted + other.predicted,
            labeled + other.labeled};
  }
};

// Entry j of image n is kept when RandomBits(Subkey(key, first_image + n), j) >= threshold.
struct Dropout {
  int images, entries;
  std::uint64_t key;
  Index first_image;
  std::uint32_t threshold;
  double scale;
};

// The operands of a convolution whose filter f is masked with hardness[f].
template <typename T>
struct PerFilter {
  Convolution shape;
  Masking masking;
  const T *input, *distances, *hardness, *weights;
};

// An array of outer_count x channel_count x inner_count elements.
struct ChannelLayout {
  Index outer_count;
  int channel_count;
  Index inner_count;
};

// BatchNorm, Scale and ReLU in sequence. For an element x of channel c:
//
//   normalized = (x - mean[c]) * inverse_deviation[c]
//   affine = normalized * scale[c] + shift[c]
//   output = affine > 0 ? affine : affine * negative_slope
//
// A null array omits its operation, and a negative_slope of 1 omits the ReLU.
template <typename T>
struct ChannelTransform {
  const T *mean = nullptr, *inverse_deviation = nullptr, *scale = nullptr, *shift = nullptr;
  T negative_slope = 1;
};

// The results of a ChannelTransform's backward pass. Any may be null. `input` and `normalized` may
// each be the output's gradient itself, but not each other. `scale` and `shift` are added to.
template <typename T>
struct ChannelTransformDiffs {
  T *input, *normalized, *scale, *shift;
};

// BatchNorm's parameters and its three blobs. The stored mean is mean_sum / *weight_sum, or 0 if
// *weight_sum is 0, and likewise the variance.
template <typename T>
struct BatchNormState {
  bool use_global_stats;
  T moving_average_fraction, eps;
  T *mean_sum, *variance_sum, *weight_sum;
};

// output = ReLU(coefficients[0] * first + coefficients[1] * second), as in ChannelTransform.
template <typename T>
struct WeightedSum {
  Index count;
  T coefficients[2];
  T negative_slope;
};

template <typename T>
struct Kernels {
  // distances: N x K x P, and 0 where the tap is not paired.
  void (*distances)(const Windows&, Norm, const T* embedding, T* distances);
  // Ignores distances_diff where the tap is not paired. The derivative at a tie is 0.
  void (*distances_backward)(const Windows&, Norm, const T* embedding, const T* distances,
                             const T* distances_diff, T* embedding_diff);

  // labels: one channel, compared as they are. parities: N x K x P.
  void (*parities)(const Windows&, T void_label, const T* labels, T* parities);

  // Fills one sum of hinges and one count for each image. A negative parity is not counted.
  void (*hinge)(const Hinge&, const T* distances, const T* parities, ByParity* host_sums,
                ByParity* host_counts);
  // The gradient of the sum over images of weights times sums; 0 exactly at a margin.
  void (*hinge_backward)(const Hinge&, const T* distances, const T* parities,
                         const ByParity* host_weights, T* distances_diff);

  // mask: N x K x P, and 0 where the tap is not inside. hardness: one number.
  void (*mask)(const Masking&, const T* hardness, const T* distances, T* mask);
  // Turns `diff` from the mask's gradient into the distances', and adds to hardness_diff, which may
  // be null.
  void (*mask_backward)(const Masking&, const T* hardness, const T* distances, const T* mask,
                        T* diff, T* hardness_diff);

  // A null mask gives the plain convolution. The bias may be null.
  void (*convolve)(const Convolution&, const T* input, const T* mask, const T* weights,
                   const T* bias, T* output);
  void (*convolve_backward)(const Convolution&, const T* input, const T* mask, const T* weights,
                            const T* output_diff, const ConvolutionDiffs<T>&);

  // No F x K x P mask is held. The bias may be null; convolve_backward gives its gradient.
  void (*convolve_per_filter)(const PerFilter<T>&, const T* bias, T* output);
  // Any result may be null. Adds to weights_diff and hardness_diff.
  void (*convolve_per_filter_backward)(const PerFilter<T>&, const T* output_diff, T* input_diff,
                                       T* distances_diff, T* weights_diff, T* hardness_diff);

  // One pass of thesis Eq. 3.4. The window keeps the size, and output is not input.
  void (*filter)(const Windows&, const T* input, const T* mask, T* output);
  void (*filter_backward_data)(const Windows&, const T* mask, const T* output_diff, T* input_diff);
  // Adds to mask_diff if `accumulate`. It is 0, or unchanged, where the tap is not inside.
  void (*filter_backward_mask)(const Windows&, const T* input, const T* output_diff,
                               bool accumulate, T* mask_diff);

  void (*resample)(const Resampling&, const T* input, T* output);
  void (*resample_backward)(const Resampling&, const T* output_diff, T* input_diff);

  // Over the classes. These two read only the sizes of a Classification, and may work in place.
  void (*softmax)(const Classification&, const T* scores, T* probabilities);
  // Turns `diff` from the probabilities' gradient into the scores'.
  void (*softmax_backward)(const Classification&, const T* probabilities, T* diff);
  // y = alpha x + beta y, where y is not read if beta is 0. x may be y.
  void (*axpby)(Index count, T alpha, const T* x, T beta, T* y);

  // Null class_weights weigh every class 1. A pixel with a bad label is skipped.
  ClassificationLoss (*softmax_loss)(const Classification&, const T* scores, const T* labels,
                                     const T* class_weights, T* probabilities);
  // The gradient of scale * loss.
  void (*softmax_loss_backward)(const Classification&, const T* probabilities, const T* labels,
                                const T* class_weights, T scale, T* scores_diff);

  // host_overlaps: images x classes. A pixel with an ignored or bad label is not counted.
  void (*sum_overlaps)(const Classification&, const T* probabilities, const T* labels,
                       ClassOverlap* host_overlaps);
  void (*sum_overlaps_backward)(const Classification&, const T* labels,
                                const ClassOverlap* host_overlaps_diff, T* probabilities_diff);

  // Scales the entries that are kept and zeroes the rest, in place or not. It is its own backward.
  void (*dropout)(const Dropout&, const T* input, T* output);

  // coefficients: planes x K x P, or null. Each is its tap over the window's 2-norm, and 0 in the
  // padding or where the sum of squares is below the smallest normal number.
  void (*norm_pool)(const Pooling&, const T* input, T* norms, T* coefficients);
  // coefficients_diff may be null. A window whose coefficients are all 0 passes no gradient.
  void (*norm_pool_backward)(const Pooling&, const T* input, const T* norms_diff,
                             const T* coefficients_diff, T* input_diff);

  // Each tap of a window gets value * coefficient. The output has the size of the pooling's input.
  void (*unpool)(const Pooling&, const T* values, const T* coefficients, T* output);
  // Either result may be null.
  void (*unpool_backward)(const Pooling&, const T* values, const T* coefficients,
                          const T* output_diff, T* values_diff, T* coefficients_diff);

  // indices: max pooling's mask. An index is stray unless it is a pixel of its own window, or -1
  // for none. Returns the array position of the last stray index, or -1.
  Index (*last_stray_index)(const Pooling&, const T* indices);
  // Each value goes to the pixel that its index names. With a stray index these two stay within
  // their arrays, but their results differ between devices.
  void (*unpool_indexed)(const Pooling&, const T* indices, const T* values, T* output);
  void (*unpool_indexed_backward)(const Pooling&, const T* indices, const T* output_diff,
                                  T* values_diff);

  // Computes each channel's mean and 1 / sqrt(variance + eps). With use_global_stats they are the
  // stored ones, and `input` is not read. Otherwise they are those of the channel's m elements, and
  // each sum becomes moving_average_fraction * sum + term. The terms are the mean, the variance
  // times m / (m - 1) (times 1 if m is 1), and 1.
  void (*compute_statistics)(const ChannelLayout&, const BatchNormState<T>&, const T* input,
                             T* mean, T* inverse_deviation);
  // `output` may be `input`. `input_copy`, which may be null, receives the input.
  void (*transform_channels)(const ChannelLayout&, const ChannelTransform<T>&, const T* input,
                             T* input_copy, T* output);
  // With g = output_diff * (output > 0 ? 1 : negative_slope), and sums and means over a channel:
  //
  //   diffs.shift += sum(g)
  //   diffs.scale += sum(g * normalized)
  //   diffs.normalized = g * scale
  //   diffs.input = inverse_deviation * scale * (g - correction)
  //
  // The correction is mean(g) + normalized * mean(g * normalized) if `batch_statistics`, else 0.
  // `input` is read only for diffs.scale or that correction, and `output` only if negative_slope
  // is not 1. transform.shift is not read.
  void (*transform_channels_backward)(const ChannelLayout&, const ChannelTransform<T>&,
                                      bool batch_statistics, const T* input, const T* output,
                                      const T* output_diff, const ChannelTransformDiffs<T>& diffs);
  // `convolve` followed by `transform_channels`. `convolution_output`, which may be null, receives
  // the result of the first, and is not `output`.
  void (*convolve_and_transform)(const Convolution&, const T* input, const T* mask,
                                 const T* weights, const T* bias, const ChannelTransform<T>&,
                                 T* convolution_output, T* output);

  // `output` may be either input.
  void (*weighted_sum)(const WeightedSum<T>&, const T* first, const T* second, T* output);
  // Unless negative_slope is 1, first multiplies output_diff in place by the ReLU's derivative,
  // which is all that `output` is read for. Each result is then its coefficient times output_diff,
  // and may be null or output_diff itself.
  void (*weighted_sum_backward)(const WeightedSum<T>&, const T* output, T* output_diff,
                                T* first_diff, T* second_diff);
};

// The table for the instruction set in use (cpu/dispatch.hpp).
template <typename T>
const Kernels<T>& CpuKernels();

// The table for the current CUDA device. Only a CUDA build has it.
template <typename T>
const Kernels<T>& GpuKernels();

}  // namespace segaware

#endif  // SEGAWARE_KERNELS_HPP_
