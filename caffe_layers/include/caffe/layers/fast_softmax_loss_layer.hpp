#ifndef CAFFE_FAST_SOFTMAX_LOSS_LAYER_HPP_
#define CAFFE_FAST_SOFTMAX_LOSS_LAYER_HPP_

#include "caffe/layers/loss_layer.hpp"
#include "caffe/util/device.hpp"

namespace caffe {

// SoftmaxWithLoss in one pass, with class weights, that throws on a label out of range. Scores,
// labels -> loss [, probabilities].
template <typename Dtype>
class FastSoftmaxWithLossLayer : public DeviceLayer<Dtype, LossLayer<Dtype>> {
 public:
  explicit FastSoftmaxWithLossLayer(const LayerParameter& param)
      : DeviceLayer<Dtype, LossLayer<Dtype>>(param) {}
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

  const char* type() const override { return "SoftmaxWithLoss"; }
  int ExactNumTopBlobs() const override { return -1; }
  int MinTopBlobs() const override { return 1; }
  int MaxTopBlobs() const override { return 2; }

 protected:
  void ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                 const Blobs<Dtype>& top) override;
  void BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                  const Blobs<Dtype>& bottom) override;

 private:
  const Dtype* ClassWeights(Device<Dtype> device) const {
    return class_weights_.count() ? device.data(class_weights_) : nullptr;
  }

  segaware::Classification shape_{};
  // log_weights_ is empty unless compensate_weights is set.
  Blob<Dtype> class_weights_, log_weights_, probabilities_;
  double normalizer_ = 1;
};

}  // namespace caffe

#endif  // CAFFE_FAST_SOFTMAX_LOSS_LAYER_HPP_
