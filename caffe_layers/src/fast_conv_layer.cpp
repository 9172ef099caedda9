#include "caffe/layers/fast_conv_layer.hpp"

namespace caffe {

template <typename Dtype>
void FastConvolutionLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  const ConvolutionParameter& param = this->layer_param_.convolution_param();
  planar_ = ValidateConvolution(param, bottom, top);
  if (planar_) shape_.window = ParseWindow(param);
  ConvolutionLayer<Dtype>::LayerSetUp(bottom, top);
}

template <typename Dtype>
void FastConvolutionLayer<Dtype>::Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  if (!planar_) return ConvolutionLayer<Dtype>::Reshape(bottom, top);
  RequireEqualShapes(bottom);
  for (size_t i = 0; i < bottom.size(); ++i) ReshapePlanar(*bottom[i], *top[i]);
}

template <typename Dtype>
void FastConvolutionLayer<Dtype>::ReshapePlanar(const Blob<Dtype>& input, Blob<Dtype>& output) {
  RequireChannelCount(input, this->channels_);
  shape_ = {BindWindow(shape_.window, input.height(), input.width()), input.num(), this->channels_,
            this->num_output_, this->group_};
  output.Reshape(GetOutputShape({shape_.window, shape_.images, shape_.channels}, shape_.filters));
}

template <typename Dtype>
void FastConvolutionLayer<Dtype>::Convolve(Device<Dtype> device, const Blob<Dtype>& input,
                                           const Dtype* mask, Blob<Dtype>& output) {
  if (shape_.images == 0) return;
  device->convolve(shape_, device.data(input), mask, device.data(*this->blobs_[0]),
                   this->bias_term_ ? device.data(*this->blobs_[1]) : nullptr,
                   device.mutable_data(output));
}

template <typename Dtype>
void FastConvolutionLayer<Dtype>::ConvolveAndTransform(
    Device<Dtype> device, const Blobs<Dtype>& bottom,
    const segaware::ChannelTransform<Dtype>& transform, Dtype* convolution_output, Dtype* output) {
  const Dtype* mask = ComputeMask(device, bottom);
  device->convolve_and_transform(shape_, device.data(*bottom[0]), mask,
                                 device.data(*this->blobs_[0]),
                                 this->bias_term_ ? device.data(*this->blobs_[1]) : nullptr,
                                 transform, convolution_output, output);
}

template <typename Dtype>
void FastConvolutionLayer<Dtype>::ConvolveBackward(Device<Dtype> device, const Blob<Dtype>& output,
                                                   const Dtype* mask, Dtype* mask_diff,
                                                   bool to_input, Blob<Dtype>& input) {
  if (shape_.images == 0) return;
  Blob<Dtype>& weights = *this->blobs_[0];
  Dtype* const weights_diff = device.mutable_diff_or_null(this->param_propagate_down(0), weights);
  Dtype* const bias_diff = this->bias_term_ ? device.mutable_diff_or_null(
                                                  this->param_propagate_down(1), *this->blobs_[1])
                                            : nullptr;
  device->convolve_backward(
      shape_, device.data(input), mask, device.data(weights), device.diff(output),
      {device.mutable_diff_or_null(to_input, input), mask_diff, weights_diff, bias_diff});
}

template <typename Dtype>
void FastConvolutionLayer<Dtype>::ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                                            const Blobs<Dtype>& top) {
  if (!planar_) {
    return device.is_gpu() ? ConvolutionLayer<Dtype>::Forward_gpu(bottom, top)
                           : ConvolutionLayer<Dtype>::Forward_cpu(bottom, top);
  }
  for (size_t i = 0; i < bottom.size(); ++i) Convolve(device, *bottom[i], nullptr, *top[i]);
}

template <typename Dtype>
void FastConvolutionLayer<Dtype>::BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top,
                                             const vector<bool>& propagate_down,
                                             const Blobs<Dtype>& bottom) {
  if (!planar_) {
    return device.is_gpu() ? ConvolutionLayer<Dtype>::Backward_gpu(top, propagate_down, bottom)
                           : ConvolutionLayer<Dtype>::Backward_cpu(top, propagate_down, bottom);
  }
  for (size_t i = 0; i < bottom.size(); ++i) {
    ConvolveBackward(device, *top[i], nullptr, nullptr, propagate_down[i], *bottom[i]);
  }
}

INSTANTIATE_CLASS(FastConvolutionLayer);

}  // namespace caffe
