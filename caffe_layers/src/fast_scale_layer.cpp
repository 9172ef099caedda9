#include "caffe/layers/fast_scale_layer.hpp"

#include "caffe/util/transform_chain.hpp"

namespace caffe {

template <typename Dtype>
void FastScaleLayer<Dtype>::Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  scale_bottom_ = bottom.size() > 1 ? bottom[1] : nullptr;
  const int axis = this->layer_param_.scale_param().axis();
  layout_ = ComputeBroadcastLayout(*bottom[0], scale(), axis, "scale");
  REQUIRE(!bias() || bias()->count() == scale().count())
      << "expected a bias of the scale's shape " << scale().shape_string() << ", got "
      << bias()->shape_string();
  (bottom[0] == top[0] ? saved_input_ : *top[0]).ReshapeLike(*bottom[0]);
}

template <typename Dtype>
bool FastScaleLayer<Dtype>::SupportsFusion() const {
  return !scale_bottom_ && scale().num_axes() == 1 && this->layer_param_.scale_param().axis() == 1;
}

template <typename Dtype>
void FastScaleLayer<Dtype>::ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                                      const Blobs<Dtype>& top) {
  propagate_to_scale_bottom_ = true;  // Unknown until the backward pass.
  TransformChain<Dtype>{bottom[0], top[0], nullptr, this}.Forward(device,
                                                                  RetainedValues::kForBackward);
}

template <typename Dtype>
void FastScaleLayer<Dtype>::BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top,
                                       const vector<bool>& propagate_down,
                                       const Blobs<Dtype>& bottom) {
  propagate_to_scale_bottom_ = scale_bottom_ && propagate_down[1];
  // The kernel accumulates, but a bottom's gradient is overwritten.
  if (propagate_to_scale_bottom_) device.ClearDiff(*scale_bottom_);
  TransformChain<Dtype>{bottom[0], top[0], nullptr, this}.Backward(device, propagate_down[0]);
}

INSTANTIATE_CLASS(FastScaleLayer);

}  // namespace caffe
