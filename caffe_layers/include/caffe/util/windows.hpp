// Validates a layer's parameters and blobs, and converts them to the kernels' window.
#ifndef CAFFE_UTIL_WINDOWS_HPP_
#define CAFFE_UTIL_WINDOWS_HPP_

#include <algorithm>

#include "caffe/util/device.hpp"

namespace caffe {

// The window of a convolution_param under upstream's rules, not yet bound to an input size.
segaware::Window ParseWindow(const ConvolutionParameter& param);

// Throws unless the window fits an image of that size.
segaware::Window BindWindow(segaware::Window window, int height, int width);

// The windows that upstream's Pooling uses for planes of that size.
segaware::Pooling ComputePoolingShape(const PoolingParameter& param, segaware::Index planes,
                                      int height, int width);

template <typename Dtype>
void RequireImages(const Blob<Dtype>& blob, const char* role) {
  REQUIRE(blob.num_axes() == 4 && blob.count() > 0)
      << "the " << role << " must be N x C x H x W and not empty, but its shape is "
      << blob.shape_string();
}

template <typename Dtype>
void RequireNotInPlace(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  for (const Blob<Dtype>* blob : top) {
    REQUIRE(std::count(bottom.begin(), bottom.end(), blob) == 0)
        << "this layer cannot work in place: its top and bottom must have different names";
  }
}

template <typename Dtype>
void RequireEqualShapes(const Blobs<Dtype>& bottom) {
  for (const Blob<Dtype>* blob : bottom) {
    REQUIRE(blob->shape() == bottom[0]->shape())
        << "the inputs must have one shape, but they are " << bottom[0]->shape_string() << " and "
        << blob->shape_string();
  }
}

// N may be 0, since a Filter layer can select no images.
template <typename Dtype>
void RequireChannelCount(const Blob<Dtype>& input, int channel_count) {
  REQUIRE(input.num_axes() == 4 && input.count(1) > 0 && input.channels() == channel_count)
      << "the input must be N x " << channel_count << " x H x W, for weights of " << channel_count
      << " channels, but its shape is " << input.shape_string();
}

// Validates a Convolution's or Deconvolution's setup. Returns whether it has two spatial axes.
template <typename Dtype>
bool ValidateConvolution(const ConvolutionParameter& param, const Blobs<Dtype>& bottom,
                         const Blobs<Dtype>& top) {
  REQUIRE(param.num_output() > 0) << "convolution_param.num_output must be at least 1";
  REQUIRE(param.group() > 0) << "convolution_param.group must be at least 1";
  RequireNotInPlace(bottom, top);
  return bottom[0]->num_axes() == 4 && bottom[0]->CanonicalAxisIndex(param.axis()) == 1;
}

template <typename Dtype>
segaware::Windows BindWindows(const segaware::Window& window, const Blob<Dtype>& blob,
                              const char* role) {
  RequireImages(blob, role);
  return {BindWindow(window, blob.height(), blob.width()), blob.num(), blob.channels()};
}

// N x channels x Ho x Wo.
inline vector<int> GetOutputShape(const segaware::Windows& windows, int channels) {
  return {windows.images, channels, windows.window.y.outputs(), windows.window.x.outputs()};
}

// N x C x Ho x Wo.
inline vector<int> GetPooledShape(const segaware::Pooling& pooling, int images, int channels) {
  return {images, channels, pooling.height, pooling.width};
}

// N x C x K x Ho x Wo. The fifth axis distinguishes coefficients from indices, even when K is 1.
inline vector<int> GetCoefficientShape(const segaware::Pooling& pooling, int images, int channels) {
  return {images, channels, pooling.window.taps(), pooling.height, pooling.width};
}

// Each message that has a Norm declares its own, which is where NetSpec's `params` looks.
template <typename Message>
segaware::Norm ParseNorm(const Message& message) {
  return message.norm() == Message::L1   ? segaware::Norm::kL1
         : message.norm() == Message::L2 ? segaware::Norm::kL2
                                         : segaware::Norm::kSquaredL2;
}

}  // namespace caffe

#endif  // CAFFE_UTIL_WINDOWS_HPP_
