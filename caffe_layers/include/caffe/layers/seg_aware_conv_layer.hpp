#ifndef CAFFE_SEG_AWARE_CONV_LAYER_HPP_
#define CAFFE_SEG_AWARE_CONV_LAYER_HPP_

#include "caffe/layers/fast_conv_layer.hpp"
#include "caffe/util/embedding_mask.hpp"

namespace caffe {

// Input, embedding -> the convolution of the masked windows (thesis Eq. 3.5).
// Blobs: the weights, the bias if there is one, and the hardness.
template <typename Dtype>
class SegAwareConvLayer : public FastConvolutionLayer<Dtype> {
 public:
  explicit SegAwareConvLayer(const LayerParameter& param)
      : FastConvolutionLayer<Dtype>(param),
        mask_(param.seg_aware_param(), segaware::Normalization::kMean, 0) {}
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

  const char* type() const override { return "SegAwareConv"; }
  int ExactNumBottomBlobs() const override { return 2; }
  int ExactNumTopBlobs() const override { return 1; }
  bool EqualNumBottomTopBlobs() const override { return false; }
  bool SupportsFusion() const override { return !per_filter(); }

 protected:
  void ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                 const Blobs<Dtype>& top) override;
  void BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                  const Blobs<Dtype>& bottom) override;
  const Dtype* ComputeMask(Device<Dtype> device, const Blobs<Dtype>& bottom) override;

 private:
  bool per_filter() const { return this->layer_param_.seg_aware_param().per_filter(); }
  segaware::PerFilter<Dtype> MakeOperands(Device<Dtype> device, const Blob<Dtype>& input) const;
  void BackwardPerFilter(Device<Dtype> device, const Blob<Dtype>& output,
                         const vector<bool>& propagate_down, const Blobs<Dtype>& bottom);

  EmbeddingMask<Dtype> mask_;
};

}  // namespace caffe

#endif  // CAFFE_SEG_AWARE_CONV_LAYER_HPP_
