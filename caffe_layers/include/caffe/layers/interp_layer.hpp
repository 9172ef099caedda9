#ifndef CAFFE_INTERP_LAYER_HPP_
#define CAFFE_INTERP_LAYER_HPP_

#include "caffe/util/windows.hpp"

namespace caffe {

// Blob [, size reference] -> the blob resized: bilinear or subsampled.
template <typename Dtype>
class InterpLayer : public DeviceLayer<Dtype> {
 public:
  explicit InterpLayer(const LayerParameter& param) : DeviceLayer<Dtype>(param) {}
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

  const char* type() const override { return "Interp"; }
  int ExactNumTopBlobs() const override { return 1; }
  int MinBottomBlobs() const override { return 1; }
  int MaxBottomBlobs() const override { return 2; }

 protected:
  void ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                 const Blobs<Dtype>& top) override;
  void BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                  const Blobs<Dtype>& bottom) override;

 private:
  // `output_size` is the target size, if no factor determines it.
  segaware::ResampledAxis ComputeAxis(int size, int output_size) const;

  segaware::Resampling shape_{};
};

}  // namespace caffe

#endif  // CAFFE_INTERP_LAYER_HPP_
