#ifndef CAFFE_UNPOOL_LAYER_HPP_
#define CAFFE_UNPOOL_LAYER_HPP_

#include "caffe/util/windows.hpp"

namespace caffe {

// Values, mask, the pooling's input -> the values scattered to planes of that input's size. The
// mask is max Pooling's indices, or NormPool's coefficients.
template <typename Dtype>
class UnpoolLayer : public DeviceLayer<Dtype> {
 public:
  explicit UnpoolLayer(const LayerParameter& param) : DeviceLayer<Dtype>(param) {}
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

  const char* type() const override { return "Unpool"; }
  int ExactNumBottomBlobs() const override { return 3; }
  int ExactNumTopBlobs() const override { return 1; }

 protected:
  void ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                 const Blobs<Dtype>& top) override;
  void BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                  const Blobs<Dtype>& bottom) override;

 private:
  segaware::Pooling pooling_{};
  bool indexed_ = false;
};

}  // namespace caffe

#endif  // CAFFE_UNPOOL_LAYER_HPP_
