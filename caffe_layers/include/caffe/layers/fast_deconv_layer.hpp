#ifndef CAFFE_FAST_DECONV_LAYER_HPP_
#define CAFFE_FAST_DECONV_LAYER_HPP_

#include "caffe/layers/deconv_layer.hpp"
#include "caffe/util/windows.hpp"

namespace caffe {

// Deconvolution's default engine: the convolution kernels with their passes exchanged for two
// spatial axes, and upstream's code for any other number.
template <typename Dtype>
class FastDeconvolutionLayer : public DeviceLayer<Dtype, DeconvolutionLayer<Dtype>> {
 public:
  explicit FastDeconvolutionLayer(const LayerParameter& param)
      : DeviceLayer<Dtype, DeconvolutionLayer<Dtype>>(param) {}
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

 protected:
  void ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                 const Blobs<Dtype>& top) override;
  void BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                  const Blobs<Dtype>& bottom) override;

 private:
  segaware::ChannelLayout GetOutputLayout() const {
    return {shape_.images, shape_.channels, shape_.window.inputs()};
  }

  // The convolution from this layer's top to its bottom.
  segaware::Convolution shape_{};
  bool planar_ = false;
};

}  // namespace caffe

#endif  // CAFFE_FAST_DECONV_LAYER_HPP_
