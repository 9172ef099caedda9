#ifndef CAFFE_IM2DIST_LAYER_HPP_
#define CAFFE_IM2DIST_LAYER_HPP_

#include "caffe/util/windows.hpp"

namespace caffe {

// Embedding -> N x K x Ho x Wo distances from each window's center to its taps.
template <typename Dtype>
class Im2DistLayer : public DeviceLayer<Dtype> {
 public:
  explicit Im2DistLayer(const LayerParameter& param) : DeviceLayer<Dtype>(param) {}
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

  const char* type() const override { return "Im2Dist"; }
  int ExactNumBottomBlobs() const override { return 1; }
  int ExactNumTopBlobs() const override { return 1; }

  const segaware::Windows& windows() const { return windows_; }
  segaware::Norm norm() const { return norm_; }

 protected:
  void ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                 const Blobs<Dtype>& top) override;
  void BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                  const Blobs<Dtype>& bottom) override;

 private:
  segaware::Windows windows_{};
  segaware::Norm norm_{};
  // L2's gradient needs the distances, and the next layer may change the top in place.
  Blob<Dtype> roots_;
};

}  // namespace caffe

#endif  // CAFFE_IM2DIST_LAYER_HPP_
