#include "caffe/layers/im2parity_layer.hpp"

namespace caffe {

template <typename Dtype>
void Im2ParityLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  RequireNotInPlace(bottom, top);
  windows_.window = ParseWindow(this->layer_param_.convolution_param());
}

template <typename Dtype>
void Im2ParityLayer<Dtype>::Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  windows_ = BindWindows(windows_.window, *bottom[0], "labels");
  REQUIRE(windows_.channels == 1) << "the labels must have one channel, got " << windows_.channels;
  top[0]->Reshape(GetOutputShape(windows_, windows_.window.taps()));
}

template <typename Dtype>
void Im2ParityLayer<Dtype>::ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                                      const Blobs<Dtype>& top) {
  device->parities(windows_, void_label(), device.data(*bottom[0]), device.mutable_data(*top[0]));
}

// Parities are constant almost everywhere.
template <typename Dtype>
void Im2ParityLayer<Dtype>::BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top,
                                       const vector<bool>& propagate_down,
                                       const Blobs<Dtype>& bottom) {
  if (propagate_down[0]) device.ClearDiff(*bottom[0]);
}

INSTANTIATE_CLASS(Im2ParityLayer);
REGISTER_LAYER_CLASS(Im2Parity);

}  // namespace caffe
