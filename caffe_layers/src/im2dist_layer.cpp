#include "caffe/layers/im2dist_layer.hpp"

namespace caffe {

template <typename Dtype>
void Im2DistLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  RequireNotInPlace(bottom, top);
  windows_.window = ParseWindow(this->layer_param_.convolution_param());
  norm_ = ParseNorm(this->layer_param_.im2dist_param());
}

template <typename Dtype>
void Im2DistLayer<Dtype>::Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  windows_ = BindWindows(windows_.window, *bottom[0], "embedding");
  top[0]->Reshape(GetOutputShape(windows_, windows_.window.taps()));
  if (norm_ == segaware::Norm::kL2) roots_.ReshapeLike(*top[0]);
}

template <typename Dtype>
void Im2DistLayer<Dtype>::ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                                    const Blobs<Dtype>& top) {
  device->distances(windows_, norm_, device.data(*bottom[0]), device.mutable_data(*top[0]));
  if (norm_ == segaware::Norm::kL2) roots_.CopyFrom(*top[0]);
}

template <typename Dtype>
void Im2DistLayer<Dtype>::BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top,
                                     const vector<bool>& propagate_down,
                                     const Blobs<Dtype>& bottom) {
  if (!propagate_down[0]) return;
  device->distances_backward(windows_, norm_, device.data(*bottom[0]),
                             device.data(norm_ == segaware::Norm::kL2 ? roots_ : *top[0]),
                             device.diff(*top[0]), device.mutable_diff(*bottom[0]));
}

INSTANTIATE_CLASS(Im2DistLayer);
REGISTER_LAYER_CLASS(Im2Dist);

}  // namespace caffe
