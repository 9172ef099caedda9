#ifndef CAFFE_DICE_LOSS_LAYER_HPP_
#define CAFFE_DICE_LOSS_LAYER_HPP_

#include "caffe/layers/loss_layer.hpp"
#include "caffe/util/device.hpp"

namespace caffe {

// Scores, labels -> the mean over images of 1 - (the mean over classes of the soft Dice
// coefficient). Each image is its own term, so the gradient does not depend on how a batch is
// split.
template <typename Dtype>
class DiceLossLayer : public DeviceLayer<Dtype, LossLayer<Dtype>> {
 public:
  explicit DiceLossLayer(const LayerParameter& param)
      : DeviceLayer<Dtype, LossLayer<Dtype>>(param) {}
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

  const char* type() const override { return "DiceLoss"; }

 protected:
  void ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                 const Blobs<Dtype>& top) override;
  void BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                  const Blobs<Dtype>& bottom) override;

 private:
  segaware::Classification shape_{};
  Blob<Dtype> probabilities_;
  // The gradient of the loss with respect to the sums of each image and class.
  vector<segaware::ClassOverlap> overlaps_diff_;
};

}  // namespace caffe

#endif  // CAFFE_DICE_LOSS_LAYER_HPP_
