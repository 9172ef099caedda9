#ifndef CAFFE_FAST_SCALE_LAYER_HPP_
#define CAFFE_FAST_SCALE_LAYER_HPP_

#include "caffe/layers/fast_batch_norm_layer.hpp"
#include "caffe/layers/scale_layer.hpp"

namespace caffe {

// Scale's engine. Its passes are those of a TransformChain of one layer.
template <typename Dtype>
class FastScaleLayer : public DeviceLayer<Dtype, ScaleLayer<Dtype>> {
 public:
  explicit FastScaleLayer(const LayerParameter& param)
      : DeviceLayer<Dtype, ScaleLayer<Dtype>>(param) {}
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

  // Whether the scale is a parameter with one element for each channel.
  bool SupportsFusion() const;
  // The BatchNorm that ran in one pass with this layer's last forward pass, or null.
  const FastBatchNormLayer<Dtype>* fused_batch_norm() const { return fused_batch_norm_; }

 protected:
  void ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                 const Blobs<Dtype>& top) override;
  void BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                  const Blobs<Dtype>& bottom) override;

 private:
  friend struct TransformChain<Dtype>;

  Blob<Dtype>& scale() const { return scale_bottom_ ? *scale_bottom_ : *this->blobs_[0]; }
  Blob<Dtype>* bias() const { return this->bias_layer_ ? this->blobs_.back().get() : nullptr; }
  bool needs_scale_diff() {
    return scale_bottom_ ? propagate_to_scale_bottom_ : this->param_propagate_down(0);
  }
  bool needs_bias_diff() { return bias() && this->param_propagate_down_.back(); }

  segaware::ChannelLayout layout_{};
  // The second bottom, or null if the scale is a parameter.
  Blob<Dtype>* scale_bottom_ = nullptr;
  bool propagate_to_scale_bottom_ = true;
  // The input of an in-place forward pass, if the backward pass reads it.
  Blob<Dtype> saved_input_;
  // After a fused pass, this layer's input exists only as fused_input_ normalized by that layer.
  const FastBatchNormLayer<Dtype>* fused_batch_norm_ = nullptr;
  const Blob<Dtype>* fused_input_ = nullptr;
};

}  // namespace caffe

#endif  // CAFFE_FAST_SCALE_LAYER_HPP_
