#include "caffe/layers/fast_bias_layer.hpp"

#include "caffe/util/transform_chain.hpp"

namespace caffe {

template <typename Dtype>
void FastBiasLayer<Dtype>::Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  const int axis = this->layer_param_.bias_param().axis();
  layout_ = ComputeBroadcastLayout(*bottom[0], GetBias(bottom), axis, "bias");
  top[0]->ReshapeLike(*bottom[0]);
}

template <typename Dtype>
void FastBiasLayer<Dtype>::ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                                     const Blobs<Dtype>& top) {
  if (top[0]->count() == 0) return;
  segaware::ChannelTransform<Dtype> transform;
  transform.shift = device.data(GetBias(bottom));
  device->transform_channels(layout_, transform, device.data(*bottom[0]), nullptr,
                             device.mutable_data(*top[0]));
}

template <typename Dtype>
void FastBiasLayer<Dtype>::BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top,
                                      const vector<bool>& propagate_down,
                                      const Blobs<Dtype>& bottom) {
  const bool is_parameter = bottom.size() == 1;
  const bool needs_bias_diff = is_parameter ? this->param_propagate_down(0) : propagate_down[1];
  // The kernel accumulates, but a bottom's gradient is overwritten.
  if (needs_bias_diff && !is_parameter) device.ClearDiff(*bottom[1]);
  if (top[0]->count() == 0) return;
  device->transform_channels_backward(
      layout_, {}, false, nullptr, nullptr, device.diff(*top[0]),
      {device.mutable_diff_or_null(propagate_down[0] && bottom[0] != top[0], *bottom[0]), nullptr,
       nullptr, device.mutable_diff_or_null(needs_bias_diff, GetBias(bottom))});
}

INSTANTIATE_CLASS(FastBiasLayer);

}  // namespace caffe
