#ifndef CAFFE_FAST_DROPOUT_LAYER_HPP_
#define CAFFE_FAST_DROPOUT_LAYER_HPP_

#include "caffe/layers/neuron_layer.hpp"
#include "caffe/util/device.hpp"
#include "caffe/util/pass_counter.hpp"

namespace caffe {

// Dropout whose mask is a function of the seed, the layer's name and the sample's index in the run.
// It stores no mask: the backward pass regenerates it.
template <typename Dtype>
class FastDropoutLayer : public DeviceLayer<Dtype, NeuronLayer<Dtype>> {
 public:
  explicit FastDropoutLayer(const LayerParameter& param)
      : DeviceLayer<Dtype, NeuronLayer<Dtype>>(param), passes_(param.name()) {}
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Seek(int64_t seed, int64_t pass) override { passes_.Seek(seed, pass); }

  const char* type() const override { return "Dropout"; }

 protected:
  void ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                 const Blobs<Dtype>& top) override;
  void BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                  const Blobs<Dtype>& bottom) override;

 private:
  PassCounter passes_;
  segaware::Dropout draw_{};
};

}  // namespace caffe

#endif  // CAFFE_FAST_DROPOUT_LAYER_HPP_
