#ifndef CAFFE_FAST_POOLING_LAYER_HPP_
#define CAFFE_FAST_POOLING_LAYER_HPP_

#include "caffe/layers/pooling_layer.hpp"
#include "caffe/util/device.hpp"

namespace caffe {

// Pooling's default engine: threaded and vectorized on the CPU, and upstream's on the GPU.
template <typename Dtype>
class FastPoolingLayer : public PoolingLayer<Dtype> {
 public:
  explicit FastPoolingLayer(const LayerParameter& param) : PoolingLayer<Dtype>(param) {}

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Backward_cpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) override;

 private:
  segaware::Pooling Shape(const Blob<Dtype>& input) const;
  PoolingParameter::PoolMethod method() const { return this->layer_param_.pooling_param().pool(); }
  // Inference does not keep the positions of the maxima unless a second top asks for them.
  bool KeepsPositions(const Blobs<Dtype>& top) const {
    return this->phase_ == TRAIN || top.size() > 1;
  }
  void MaxPool(const Blob<Dtype>& input, Blob<Dtype>& output, bool keep_positions);
};

}  // namespace caffe

#endif  // CAFFE_FAST_POOLING_LAYER_HPP_
