#ifndef CAFFE_FAST_BIAS_LAYER_HPP_
#define CAFFE_FAST_BIAS_LAYER_HPP_

#include "caffe/layers/bias_layer.hpp"
#include "caffe/util/device.hpp"

namespace caffe {

// Bias's engine.
template <typename Dtype>
class FastBiasLayer : public DeviceLayer<Dtype, BiasLayer<Dtype>> {
 public:
  explicit FastBiasLayer(const LayerParameter& param)
      : DeviceLayer<Dtype, BiasLayer<Dtype>>(param) {}
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

 protected:
  void ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                 const Blobs<Dtype>& top) override;
  void BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                  const Blobs<Dtype>& bottom) override;

 private:
  Blob<Dtype>& GetBias(const Blobs<Dtype>& bottom) const {
    return bottom.size() > 1 ? *bottom[1] : *this->blobs_[0];
  }

  segaware::ChannelLayout layout_{};
};

}  // namespace caffe

#endif  // CAFFE_FAST_BIAS_LAYER_HPP_
