#include "caffe/layers/fast_deconv_layer.hpp"

#include <climits>

namespace caffe {
namespace {

int ComputeDeconvolvedSize(const segaware::Axis& axis, int input_size) {
  const auto size = segaware::Index{axis.stride} * (input_size - 1) + axis.extent() - 2 * axis.pad;
  REQUIRE(size >= 1 && size <= INT_MAX)
      << "the output size must be from 1 to " << INT_MAX << ", got " << size
      << " for an input size of " << input_size << " with stride " << axis.stride << " and pad "
      << axis.pad;
  return size;
}

}  // namespace

template <typename Dtype>
void FastDeconvolutionLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom,
                                               const Blobs<Dtype>& top) {
  const ConvolutionParameter& param = this->layer_param_.convolution_param();
  planar_ = ValidateConvolution(param, bottom, top);
  if (planar_) shape_.window = ParseWindow(param);
  DeconvolutionLayer<Dtype>::LayerSetUp(bottom, top);
}

template <typename Dtype>
void FastDeconvolutionLayer<Dtype>::Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  if (!planar_) return DeconvolutionLayer<Dtype>::Reshape(bottom, top);
  RequireEqualShapes(bottom);
  const Blob<Dtype>& input = *bottom[0];
  RequireChannelCount(input, this->channels_);
  const int height = ComputeDeconvolvedSize(shape_.window.y, input.height());
  const int width = ComputeDeconvolvedSize(shape_.window.x, input.width());
  for (Blob<Dtype>* output : top) output->Reshape(input.num(), this->num_output_, height, width);
  shape_ = {BindWindow(shape_.window, height, width), input.num(), this->num_output_,
            this->channels_, this->group_};
}

template <typename Dtype>
void FastDeconvolutionLayer<Dtype>::ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                                              const Blobs<Dtype>& top) {
  if (!planar_) {
    return device.is_gpu() ? DeconvolutionLayer<Dtype>::Forward_gpu(bottom, top)
                           : DeconvolutionLayer<Dtype>::Forward_cpu(bottom, top);
  }
  if (shape_.images == 0) return;
  for (size_t i = 0; i < bottom.size(); ++i) {
    Dtype* const output = device.mutable_data(*top[i]);
    device->convolve_backward(shape_, nullptr, nullptr, device.data(*this->blobs_[0]),
                              device.data(*bottom[i]), {output, nullptr, nullptr, nullptr});
    if (!this->bias_term_) continue;
    segaware::ChannelTransform<Dtype> transform;
    transform.shift = device.data(*this->blobs_[1]);
    device->transform_channels(GetOutputLayout(), transform, output, nullptr, output);
  }
}

template <typename Dtype>
void FastDeconvolutionLayer<Dtype>::BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top,
                                               const vector<bool>& propagate_down,
                                               const Blobs<Dtype>& bottom) {
  if (!planar_) {
    return device.is_gpu() ? DeconvolutionLayer<Dtype>::Backward_gpu(top, propagate_down, bottom)
                           : DeconvolutionLayer<Dtype>::Backward_cpu(top, propagate_down, bottom);
  }
  if (shape_.images == 0) return;
  Blob<Dtype>& weights = *this->blobs_[0];
  for (size_t i = 0; i < bottom.size(); ++i) {
    const Dtype* output_diff = device.diff(*top[i]);
    if (this->bias_term_ && this->param_propagate_down(1)) {
      device->transform_channels_backward(
          GetOutputLayout(), {}, false, nullptr, nullptr, output_diff,
          {nullptr, nullptr, nullptr, device.mutable_diff(*this->blobs_[1])});
    }
    if (this->param_propagate_down(0)) {
      device->convolve_backward(shape_, output_diff, nullptr, device.data(weights),
                                device.data(*bottom[i]),
                                {nullptr, nullptr, device.mutable_diff(weights), nullptr});
    }
    if (propagate_down[i]) {
      device->convolve(shape_, output_diff, nullptr, device.data(weights), nullptr,
                       device.mutable_diff(*bottom[i]));
    }
  }
}

INSTANTIATE_CLASS(FastDeconvolutionLayer);

}  // namespace caffe
