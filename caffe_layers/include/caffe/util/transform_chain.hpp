// BatchNorm, Scale and ReLU, or any subset of them, as one call of a ChannelTransform kernel.
#ifndef CAFFE_UTIL_TRANSFORM_CHAIN_HPP_
#define CAFFE_UTIL_TRANSFORM_CHAIN_HPP_

#include "caffe/layers/fast_conv_layer.hpp"
#include "caffe/layers/fast_scale_layer.hpp"
#include "caffe/util/layer_fusion.hpp"

namespace caffe {

// The layout in which `operand`, a scale or a bias, is broadcast over `input` from `axis` on.
template <typename Dtype>
segaware::ChannelLayout ComputeBroadcastLayout(const Blob<Dtype>& input, const Blob<Dtype>& operand,
                                               int axis, const char* role) {
  const int first_axis = operand.num_axes() == 0 ? 0 : input.CanonicalAxisIndex(axis);
  const int end_axis = first_axis + operand.num_axes();
  const vector<int>& shape = operand.shape();
  REQUIRE(end_axis <= input.num_axes() &&
          std::equal(shape.begin(), shape.end(), input.shape().begin() + first_axis))
      << "the " << role << "'s shape " << operand.shape_string()
      << " does not match the input's shape " << input.shape_string() << " from axis "
      << first_axis;
  return {input.count(0, first_axis), operand.count(), input.count(end_axis)};
}

// The layers must have been reshaped, and all but the first must work in place.
template <typename Dtype>
struct TransformChain {
  // The first layer's bottom and top, which may be one blob.
  Blob<Dtype>*input, *output;
  FastBatchNormLayer<Dtype>* batch_norm = nullptr;
  FastScaleLayer<Dtype>* scale = nullptr;
  Dtype negative_slope = 1;

  void Forward(Device<Dtype> device, RetainedValues retained) const;
  // Also runs `convolution`, whose top is `input`.
  void ForwardWithConvolution(Device<Dtype> device, FastConvolutionLayer<Dtype>& convolution,
                              const Blobs<Dtype>& bottom, RetainedValues retained) const;
  // With both `batch_norm` and `scale`, their last forward pass must have been one chain's. With a
  // ReLU but no `batch_norm`, the chain must work in place.
  void Backward(Device<Dtype> device, bool propagate_down) const;

 private:
  const segaware::ChannelLayout& GetLayout() const {
    return batch_norm ? batch_norm->layout_ : scale->layout_;
  }
  bool UsesBatchStatistics() const { return batch_norm && batch_norm->uses_batch_statistics(); }
  bool BackwardReadsInput() const {
    return UsesBatchStatistics() || (scale && scale->needs_scale_diff());
  }
  // The blob in which the backward pass finds the chain's input.
  Blob<Dtype>* GetRetainedInput() const;
  // Tells `scale` where its backward pass finds its input.
  void RecordFusion() const;
  segaware::ChannelTransform<Dtype> MakeTransform(
      Device<Dtype> device, const FastBatchNormLayer<Dtype>* normalization) const;
};

}  // namespace caffe

#endif  // CAFFE_UTIL_TRANSFORM_CHAIN_HPP_
