#ifndef CAFFE_FAST_ELTWISE_LAYER_HPP_
#define CAFFE_FAST_ELTWISE_LAYER_HPP_

#include "caffe/layers/eltwise_layer.hpp"
#include "caffe/util/device.hpp"

namespace caffe {

// Eltwise's engine for `operation: SUM`.
template <typename Dtype>
class FastEltwiseLayer : public DeviceLayer<Dtype, EltwiseLayer<Dtype>> {
 public:
  explicit FastEltwiseLayer(const LayerParameter& param)
      : DeviceLayer<Dtype, EltwiseLayer<Dtype>>(param) {}

  bool SupportsFusion() const { return true; }
  // The passes of this layer and an in-place ReLU after it. A `negative_slope` of 1 omits the ReLU.
  void ForwardRectified(Device<Dtype> device, const Blobs<Dtype>& bottom, Dtype negative_slope,
                        Blob<Dtype>& output);
  void BackwardRectified(Device<Dtype> device, Blob<Dtype>& output, Dtype negative_slope,
                         const vector<bool>& propagate_down, const Blobs<Dtype>& bottom);

 protected:
  void ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                 const Blobs<Dtype>& top) override {
    ForwardRectified(device, bottom, 1, *top[0]);
  }
  void BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                  const Blobs<Dtype>& bottom) override {
    BackwardRectified(device, *top[0], 1, propagate_down, bottom);
  }
};

}  // namespace caffe

#endif  // CAFFE_FAST_ELTWISE_LAYER_HPP_
