#include "caffe/util/transform_chain.hpp"

namespace caffe {

template <typename Dtype>
Blob<Dtype>* TransformChain<Dtype>::GetRetainedInput() const {
  if (input != output) return input;
  return batch_norm ? &batch_norm->saved_input_ : scale ? &scale->saved_input_ : nullptr;
}

template <typename Dtype>
void TransformChain<Dtype>::RecordFusion() const {
  if (!scale) return;
  scale->fused_batch_norm_ = batch_norm;
  scale->fused_input_ = batch_norm ? GetRetainedInput() : nullptr;
}

template <typename Dtype>
segaware::ChannelTransform<Dtype> TransformChain<Dtype>::MakeTransform(
    Device<Dtype> device, const FastBatchNormLayer<Dtype>* normalization) const {
  segaware::ChannelTransform<Dtype> transform;
  if (normalization) {
    transform.mean = device.data(normalization->mean_);
    transform.inverse_deviation = device.data(normalization->inverse_deviation_);
  }
  if (scale) transform.scale = device.data(scale->scale());
  if (scale && scale->bias()) transform.shift = device.data(*scale->bias());
  transform.negative_slope = negative_slope;
  return transform;
}

template <typename Dtype>
void TransformChain<Dtype>::Forward(Device<Dtype> device, RetainedValues retained) const {
  RecordFusion();
  if (output->count() == 0) return;
  const bool saves_input =
      input == output && retained == RetainedValues::kForBackward && BackwardReadsInput();
  if (batch_norm) batch_norm->ComputeStatistics(device, device.data(*input));
  device->transform_channels(GetLayout(), MakeTransform(device, batch_norm), device.data(*input),
                             saves_input ? device.mutable_data(*GetRetainedInput()) : nullptr,
                             device.mutable_data(*output));
}

template <typename Dtype>
void TransformChain<Dtype>::ForwardWithConvolution(Device<Dtype> device,
                                                   FastConvolutionLayer<Dtype>& convolution,
                                                   const Blobs<Dtype>& bottom,
                                                   RetainedValues retained) const {
  RecordFusion();
  if (output->count() == 0) return;
  const bool retains_input = input != output
                                 ? retained != RetainedValues::kOutputOnly
                                 : retained == RetainedValues::kForBackward && BackwardReadsInput();
  Dtype* const retained_input = retains_input ? device.mutable_data(*GetRetainedInput()) : nullptr;
  Dtype* const result = device.mutable_data(*output);
  if (!UsesBatchStatistics()) {
    if (batch_norm) batch_norm->ComputeStatistics(device, nullptr);
    return convolution.ConvolveAndTransform(device, bottom, MakeTransform(device, batch_norm),
                                            retained_input, result);
  }
  // Batch statistics need the whole of the convolution's output before any of it is normalized.
  Dtype* const convolved = retains_input ? retained_input : result;
  convolution.ConvolveAndTransform(device, bottom, {}, nullptr, convolved);
  batch_norm->ComputeStatistics(device, convolved);
  device->transform_channels(GetLayout(), MakeTransform(device, batch_norm), convolved, nullptr,
                             result);
}

template <typename Dtype>
void TransformChain<Dtype>::Backward(Device<Dtype> device, bool propagate_down) const {
  if (output->count() == 0) return;
  const FastBatchNormLayer<Dtype>* normalization = batch_norm;
  const Blob<Dtype>* retained_input = GetRetainedInput();
  if (scale && scale->fused_batch_norm_) {
    normalization = scale->fused_batch_norm_;
    retained_input = scale->fused_input_;
  }
  REQUIRE(input->shape() == output->shape() && retained_input->shape() == output->shape())
      << "the top's shape is " << output->shape_string() << ", but the last forward pass was for "
      << retained_input->shape_string();

  segaware::ChannelTransformDiffs<Dtype> diffs{};
  (batch_norm ? diffs.input : diffs.normalized) =
      device.mutable_diff_or_null(propagate_down, *input);
  // The in-place layers after a BatchNorm leave their result in the diff of its top.
  if (batch_norm && input != output && (scale || negative_slope != 1)) {
    diffs.normalized = device.mutable_diff(*output);
  }
  if (scale && scale->needs_scale_diff()) diffs.scale = device.mutable_diff(scale->scale());
  if (scale && scale->needs_bias_diff()) diffs.shift = device.mutable_diff(*scale->bias());
  device->transform_channels_backward(
      GetLayout(), MakeTransform(device, normalization), UsesBatchStatistics(),
      BackwardReadsInput() ? device.data(*retained_input) : nullptr,
      negative_slope != 1 ? device.data(*output) : nullptr, device.diff(*output), diffs);
}

template struct TransformChain<float>;
template struct TransformChain<double>;

}  // namespace caffe
