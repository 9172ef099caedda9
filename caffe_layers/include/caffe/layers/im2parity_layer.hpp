#ifndef CAFFE_IM2PARITY_LAYER_HPP_
#define CAFFE_IM2PARITY_LAYER_HPP_

#include "caffe/util/windows.hpp"

namespace caffe {

// Labels -> N x K x Ho x Wo: 1 where a tap has its center's label, 0 where it has another, and -1
// where the pair is not counted.
template <typename Dtype>
class Im2ParityLayer : public DeviceLayer<Dtype> {
 public:
  explicit Im2ParityLayer(const LayerParameter& param) : DeviceLayer<Dtype>(param) {}
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

  const char* type() const override { return "Im2Parity"; }
  int ExactNumBottomBlobs() const override { return 1; }
  int ExactNumTopBlobs() const override { return 1; }
  bool AllowForceBackward(int) const override { return false; }

  const segaware::Windows& windows() const { return windows_; }
  Dtype void_label() const { return this->layer_param_.im2parity_param().ignore_label(); }

 protected:
  void ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                 const Blobs<Dtype>& top) override;
  void BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                  const Blobs<Dtype>& bottom) override;

 private:
  segaware::Windows windows_{};
};

}  // namespace caffe

#endif  // CAFFE_IM2PARITY_LAYER_HPP_
