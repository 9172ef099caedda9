#ifndef CAFFE_FAST_RELU_LAYER_HPP_
#define CAFFE_FAST_RELU_LAYER_HPP_

#include "caffe/layers/relu_layer.hpp"
#include "caffe/util/device.hpp"

namespace caffe {

// ReLU's default engine: threaded and vectorized on the CPU, and upstream's on the GPU.
template <typename Dtype>
class FastReLULayer : public ReLULayer<Dtype> {
 public:
  explicit FastReLULayer(const LayerParameter& param) : ReLULayer<Dtype>(param) {}

  bool SupportsFusion() const { return true; }
  Dtype slope() const { return this->layer_param_.relu_param().negative_slope(); }

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Backward_cpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) override;
};

}  // namespace caffe

#endif  // CAFFE_FAST_RELU_LAYER_HPP_
