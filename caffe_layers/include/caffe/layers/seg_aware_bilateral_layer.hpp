#ifndef CAFFE_SEG_AWARE_BILATERAL_LAYER_HPP_
#define CAFFE_SEG_AWARE_BILATERAL_LAYER_HPP_

#include "caffe/util/embedding_mask.hpp"

namespace caffe {

// Input, embedding -> the input filtered `iterations` times with one mask (thesis Eq. 3.4).
// Its one blob is the hardness.
template <typename Dtype>
class SegAwareBilateralLayer : public DeviceLayer<Dtype> {
 public:
  explicit SegAwareBilateralLayer(const LayerParameter& param)
      : DeviceLayer<Dtype>(param),
        mask_(param.seg_aware_param(), segaware::Normalization::kSum, 1) {}
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

  const char* type() const override { return "SegAwareBilateral"; }
  int ExactNumBottomBlobs() const override { return 2; }
  int ExactNumTopBlobs() const override { return 1; }

 protected:
  void ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                 const Blobs<Dtype>& top) override;
  void BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                  const Blobs<Dtype>& bottom) override;

 private:
  int iterations() const { return this->layer_param_.seg_aware_param().iterations(); }
  // The input of each pass.
  vector<const Dtype*> RecomputeInputs(Device<Dtype> device, const Blob<Dtype>& input);

  segaware::Windows windows_{};
  EmbeddingMask<Dtype> mask_;
  // Passes alternate between this and their result, so inference memory does not grow with
  // `iterations`.
  Blob<Dtype> scratch_;
  vector<shared_ptr<Blob<Dtype>>> history_;
};

}  // namespace caffe

#endif  // CAFFE_SEG_AWARE_BILATERAL_LAYER_HPP_
