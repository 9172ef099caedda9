#include "caffe/layers/norm_pool_layer.hpp"

namespace caffe {

template <typename Dtype>
void NormPoolLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  RequireNotInPlace(bottom, top);
}

template <typename Dtype>
void NormPoolLayer<Dtype>::Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  const Blob<Dtype>& input = *bottom[0];
  RequireImages(input, "input");
  pooling_ = ComputePoolingShape(this->layer_param_.pooling_param(), input.count(0, 2),
                                 input.height(), input.width());
  top[0]->Reshape(GetPooledShape(pooling_, input.num(), input.channels()));
  if (top.size() > 1) top[1]->Reshape(GetCoefficientShape(pooling_, input.num(), input.channels()));
}

template <typename Dtype>
void NormPoolLayer<Dtype>::ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                                     const Blobs<Dtype>& top) {
  device->norm_pool(pooling_, device.data(*bottom[0]), device.mutable_data(*top[0]),
                    top.size() > 1 ? device.mutable_data(*top[1]) : nullptr);
}

// The norms are recomputed, since the next layer may have changed the tops in place.
template <typename Dtype>
void NormPoolLayer<Dtype>::BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top,
                                      const vector<bool>& propagate_down,
                                      const Blobs<Dtype>& bottom) {
  if (!propagate_down[0]) return;
  device->norm_pool_backward(pooling_, device.data(*bottom[0]), device.diff(*top[0]),
                             top.size() > 1 ? device.diff(*top[1]) : nullptr,
                             device.mutable_diff(*bottom[0]));
}

INSTANTIATE_CLASS(NormPoolLayer);
REGISTER_LAYER_CLASS(NormPool);

}  // namespace caffe
