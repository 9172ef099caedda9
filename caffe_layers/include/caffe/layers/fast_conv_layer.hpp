#ifndef CAFFE_FAST_CONV_LAYER_HPP_
#define CAFFE_FAST_CONV_LAYER_HPP_

#include "caffe/layers/conv_layer.hpp"
#include "caffe/util/windows.hpp"

namespace caffe {

// Convolution's default engine: our kernels for two spatial axes, and upstream's for any other
// number.
template <typename Dtype>
class FastConvolutionLayer : public DeviceLayer<Dtype, ConvolutionLayer<Dtype>> {
 public:
  explicit FastConvolutionLayer(const LayerParameter& param)
      : DeviceLayer<Dtype, ConvolutionLayer<Dtype>>(param) {}
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

  virtual bool SupportsFusion() const { return planar_; }
  // The forward pass followed by `transform`, with the results of Kernels::convolve_and_transform.
  void ConvolveAndTransform(Device<Dtype> device, const Blobs<Dtype>& bottom,
                            const segaware::ChannelTransform<Dtype>& transform,
                            Dtype* convolution_output, Dtype* output);

 protected:
  void ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                 const Blobs<Dtype>& top) override;
  void BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                  const Blobs<Dtype>& bottom) override;

  void ReshapePlanar(const Blob<Dtype>& input, Blob<Dtype>& output);
  // Returns null for the plain convolution.
  virtual const Dtype* ComputeMask(Device<Dtype> device, const Blobs<Dtype>& bottom) {
    return nullptr;
  }
  // Without a mask these are the plain convolution.
  void Convolve(Device<Dtype> device, const Blob<Dtype>& input, const Dtype* mask,
                Blob<Dtype>& output);
  void ConvolveBackward(Device<Dtype> device, const Blob<Dtype>& output, const Dtype* mask,
                        Dtype* mask_diff, bool to_input, Blob<Dtype>& input);

  segaware::Convolution shape_{};

 private:
  bool planar_ = false;
};

}  // namespace caffe

#endif  // CAFFE_FAST_CONV_LAYER_HPP_
