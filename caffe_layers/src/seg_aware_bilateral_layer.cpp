#include "caffe/layers/seg_aware_bilateral_layer.hpp"

namespace caffe {

template <typename Dtype>
void SegAwareBilateralLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom,
                                               const Blobs<Dtype>& top) {
  RequireNotInPlace(bottom, top);
  REQUIRE(iterations() > 0) << "iterations must be at least 1";
  REQUIRE(!this->layer_param_.seg_aware_param().per_filter())
      << "per_filter is supported only by SegAwareConv";
  windows_.window = ParseFilterWindow(this->layer_param_.convolution_param());
  REQUIRE(this->blobs_.size() <= 1)
      << "expected at most 1 parameter blob (hardness), got " << this->blobs_.size();
  this->blobs_.resize(1);
  this->blobs_[0] = mask_.CreateHardnessBlob(this->blobs_[0]);
  this->param_propagate_down_.resize(1, true);
}

template <typename Dtype>
void SegAwareBilateralLayer<Dtype>::Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  windows_ = BindWindows(windows_.window, *bottom[0], "input");
  mask_.Reshape(windows_.window, *bottom[0], *bottom[1]);
  top[0]->ReshapeLike(*bottom[0]);
  scratch_.ReshapeLike(*bottom[0]);
}

template <typename Dtype>
void SegAwareBilateralLayer<Dtype>::ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                                              const Blobs<Dtype>& top) {
  mask_.Forward(device, *bottom[1], *this->blobs_[0]);
  const Dtype* input = device.data(*bottom[0]);
  for (int left = iterations() - 1; left >= 0; --left) {
    Dtype* const output = device.mutable_data(left % 2 ? scratch_ : *top[0]);
    device->filter(windows_, input, device.data(mask_.blob()), output);
    input = output;
  }
}

template <typename Dtype>
vector<const Dtype*> SegAwareBilateralLayer<Dtype>::RecomputeInputs(Device<Dtype> device,
                                                                    const Blob<Dtype>& input) {
  vector<const Dtype*> inputs{device.data(input)};
  history_.resize(iterations() - 1);
  for (auto& blob : history_) {
    if (!blob) blob.reset(new Blob<Dtype>());
    blob->ReshapeLike(input);
    device->filter(windows_, inputs.back(), device.data(mask_.blob()), device.mutable_data(*blob));
    inputs.push_back(device.data(*blob));
  }
  return inputs;
}

template <typename Dtype>
void SegAwareBilateralLayer<Dtype>::BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top,
                                               const vector<bool>& propagate_down,
                                               const Blobs<Dtype>& bottom) {
  const bool to_hardness = this->param_propagate_down(0);
  const bool to_mask = propagate_down[1] || to_hardness;
  if (!to_mask && !propagate_down[0]) return;
  const auto inputs = to_mask ? RecomputeInputs(device, *bottom[0]) : vector<const Dtype*>();
  const Dtype* output_diff = device.diff(*top[0]);
  for (int pass = iterations() - 1; pass >= 0; --pass) {
    if (to_mask) {
      device->filter_backward_mask(windows_, inputs[pass], output_diff, pass + 1 < iterations(),
                                   device.mutable_diff(mask_.blob()));
    }
    if (pass == 0 && !propagate_down[0]) break;
    Dtype* const input_diff = pass == 0  ? device.mutable_diff(*bottom[0])
                              : pass % 2 ? device.mutable_data(scratch_)
                                         : device.mutable_diff(scratch_);
    device->filter_backward_data(windows_, device.data(mask_.blob()), output_diff, input_diff);
    output_diff = input_diff;
  }
  mask_.Backward(device, *bottom[1], propagate_down[1], *this->blobs_[0], to_hardness);
}

INSTANTIATE_CLASS(SegAwareBilateralLayer);
REGISTER_LAYER_CLASS(SegAwareBilateral);

}  // namespace caffe
