#ifndef CAFFE_FAST_BATCH_NORM_LAYER_HPP_
#define CAFFE_FAST_BATCH_NORM_LAYER_HPP_

#include "caffe/layers/batch_norm_layer.hpp"
#include "caffe/util/device.hpp"

namespace caffe {

template <typename Dtype>
struct TransformChain;

// BatchNorm's engine. Its passes are those of a TransformChain of one layer.
template <typename Dtype>
class FastBatchNormLayer : public DeviceLayer<Dtype, BatchNormLayer<Dtype>> {
 public:
  explicit FastBatchNormLayer(const LayerParameter& param)
      : DeviceLayer<Dtype, BatchNormLayer<Dtype>>(param) {}
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

  bool SupportsFusion() const { return true; }

 protected:
  void ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                 const Blobs<Dtype>& top) override;
  void BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                  const Blobs<Dtype>& bottom) override;

 private:
  friend struct TransformChain<Dtype>;

  bool uses_batch_statistics() const { return !this->use_global_stats_; }
  // Sets mean_ and inverse_deviation_. Reads `input` only if uses_batch_statistics().
  void ComputeStatistics(Device<Dtype> device, const Dtype* input);

  segaware::ChannelLayout layout_{};
  Blob<Dtype> inverse_deviation_;
  // The input of an in-place forward pass, if the backward pass reads it.
  Blob<Dtype> saved_input_;
};

}  // namespace caffe

#endif  // CAFFE_FAST_BATCH_NORM_LAYER_HPP_
