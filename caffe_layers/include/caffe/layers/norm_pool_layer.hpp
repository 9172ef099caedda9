#ifndef CAFFE_NORM_POOL_LAYER_HPP_
#define CAFFE_NORM_POOL_LAYER_HPP_

#include "caffe/util/windows.hpp"

namespace caffe {

// Input -> the 2-norm of each window [, N x C x K x Ho x Wo coefficients: each tap over that norm].
template <typename Dtype>
class NormPoolLayer : public DeviceLayer<Dtype> {
 public:
  explicit NormPoolLayer(const LayerParameter& param) : DeviceLayer<Dtype>(param) {}
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

  const char* type() const override { return "NormPool"; }
  int ExactNumBottomBlobs() const override { return 1; }
  int MinTopBlobs() const override { return 1; }
  int MaxTopBlobs() const override { return 2; }

 protected:
  void ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                 const Blobs<Dtype>& top) override;
  void BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                  const Blobs<Dtype>& bottom) override;

 private:
  segaware::Pooling pooling_{};
};

}  // namespace caffe

#endif  // CAFFE_NORM_POOL_LAYER_HPP_
