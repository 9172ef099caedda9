#ifndef CAFFE_PAD_TO_STRIDE_LAYER_HPP_
#define CAFFE_PAD_TO_STRIDE_LAYER_HPP_

#include "caffe/util/device.hpp"

namespace caffe {

// Pads images with zeros at the bottom and right, to the smallest size kernel_size + k * stride
// with k >= 0. Both values come from convolution_param. It follows a data layer, so it runs on the
// CPU, where the images already are.
template <typename Dtype>
class PadToStrideLayer : public Layer<Dtype> {
 public:
  explicit PadToStrideLayer(const LayerParameter& param) : Layer<Dtype>(param) {}
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

  const char* type() const override { return "PadToStride"; }
  int ExactNumBottomBlobs() const override { return 1; }
  int ExactNumTopBlobs() const override { return 1; }

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Backward_cpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) override;

 private:
  int AlignSize(int size) const;

  int64_t min_size_ = 1, stride_ = 1;
};

}  // namespace caffe

#endif  // CAFFE_PAD_TO_STRIDE_LAYER_HPP_
