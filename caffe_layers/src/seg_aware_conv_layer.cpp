#include "caffe/layers/seg_aware_conv_layer.hpp"

namespace caffe {

template <typename Dtype>
void SegAwareConvLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  REQUIRE(this->layer_param_.seg_aware_param().iterations() == 1)
      << "iterations must be 1 in a convolution, got "
      << this->layer_param_.seg_aware_param().iterations();
  RequireImages(*bottom[0], "input");
  this->shape_.window = ParseWindow(this->layer_param_.convolution_param());
  // Upstream's setup accepts only the weights and the bias.
  auto& blobs = this->blobs_;
  shared_ptr<Blob<Dtype>> loaded_blob;
  if (blobs.size() == 2u + this->layer_param_.convolution_param().bias_term()) {
    loaded_blob = blobs.back();
    blobs.pop_back();
  }
  FastConvolutionLayer<Dtype>::LayerSetUp(bottom, top);
  blobs.push_back(mask_.CreateHardnessBlob(loaded_blob, per_filter() ? this->num_output_ : 1));
  this->param_propagate_down_.resize(blobs.size(), true);
}

template <typename Dtype>
void SegAwareConvLayer<Dtype>::Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  this->ReshapePlanar(*bottom[0], *top[0]);
  mask_.Reshape(this->shape_.window, *bottom[0], *bottom[1]);
}

template <typename Dtype>
void SegAwareConvLayer<Dtype>::ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                                         const Blobs<Dtype>& top) {
  if (per_filter()) {
    mask_.ComputeDistances(device, *bottom[1]);
    return device->convolve_per_filter(MakeOperands(device, *bottom[0]),
                                       this->bias_term_ ? device.data(*this->blobs_[1]) : nullptr,
                                       device.mutable_data(*top[0]));
  }
  this->Convolve(device, *bottom[0], ComputeMask(device, bottom), *top[0]);
}

template <typename Dtype>
const Dtype* SegAwareConvLayer<Dtype>::ComputeMask(Device<Dtype> device,
                                                   const Blobs<Dtype>& bottom) {
  mask_.Forward(device, *bottom[1], *this->blobs_.back());
  return device.data(mask_.blob());
}

template <typename Dtype>
void SegAwareConvLayer<Dtype>::BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top,
                                          const vector<bool>& propagate_down,
                                          const Blobs<Dtype>& bottom) {
  if (per_filter()) return BackwardPerFilter(device, *top[0], propagate_down, bottom);
  const bool to_hardness = this->param_propagate_down_.back();
  this->ConvolveBackward(
      device, *top[0], device.data(mask_.blob()),
      device.mutable_diff_or_null(propagate_down[1] || to_hardness, mask_.blob()),
      propagate_down[0], *bottom[0]);
  mask_.Backward(device, *bottom[1], propagate_down[1], *this->blobs_.back(), to_hardness);
}

template <typename Dtype>
segaware::PerFilter<Dtype> SegAwareConvLayer<Dtype>::MakeOperands(Device<Dtype> device,
                                                                  const Blob<Dtype>& input) const {
  return {this->shape_,
          mask_.masking(),
          device.data(input),
          device.data(mask_.distances()),
          device.data(*this->blobs_.back()),
          device.data(*this->blobs_[0])};
}

template <typename Dtype>
void SegAwareConvLayer<Dtype>::BackwardPerFilter(Device<Dtype> device, const Blob<Dtype>& output,
                                                 const vector<bool>& propagate_down,
                                                 const Blobs<Dtype>& bottom) {
  if (this->bias_term_ && this->param_propagate_down(1)) {
    device->convolve_backward(this->shape_, nullptr, nullptr, nullptr, device.diff(output),
                              {nullptr, nullptr, nullptr, device.mutable_diff(*this->blobs_[1])});
  }
  device->convolve_per_filter_backward(
      MakeOperands(device, *bottom[0]), device.diff(output),
      device.mutable_diff_or_null(propagate_down[0], *bottom[0]),
      device.mutable_diff_or_null(propagate_down[1], mask_.blob()),
      device.mutable_diff_or_null(this->param_propagate_down(0), *this->blobs_[0]),
      device.mutable_diff_or_null(this->param_propagate_down_.back(), *this->blobs_.back()));
  if (propagate_down[1]) mask_.ComputeDistancesBackward(device, *bottom[1]);
}

INSTANTIATE_CLASS(SegAwareConvLayer);
REGISTER_LAYER_CLASS(SegAwareConv);

}  // namespace caffe
