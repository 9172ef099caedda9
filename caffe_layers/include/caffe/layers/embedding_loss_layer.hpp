#ifndef CAFFE_EMBEDDING_LOSS_LAYER_HPP_
#define CAFFE_EMBEDDING_LOSS_LAYER_HPP_

#include "caffe/layers/loss_layer.hpp"
#include "caffe/util/device.hpp"

namespace caffe {

// Distances, parities -> the loss of thesis Eq. 3.2.
template <typename Dtype>
class EmbeddingLossLayer : public DeviceLayer<Dtype, LossLayer<Dtype>> {
 public:
  explicit EmbeddingLossLayer(const LayerParameter& param)
      : DeviceLayer<Dtype, LossLayer<Dtype>>(param) {}
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

  const char* type() const override { return "EmbeddingLoss"; }

  // The CPU forward pass of an Im2Dist, an Im2Parity and this layer, from the bottoms of the first
  // two. Both have the symmetric window of `windows`, and all three layers have been reshaped.
  void ForwardFromEmbedding(const segaware::Windows& windows, segaware::Norm norm, Dtype void_label,
                            const Blob<Dtype>& embedding, const Blob<Dtype>& labels,
                            Blob<Dtype>& loss);

 protected:
  void ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                 const Blobs<Dtype>& top) override;
  void BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                  const Blobs<Dtype>& bottom) override;

 private:
  // Sets weights_, and returns the weighted sum of the images' hinges.
  double ComputeLoss(const vector<segaware::ByParity>& sums,
                     const vector<segaware::ByParity>& counts);

  segaware::Hinge hinge_{};
  // The weight of each pair in the last forward pass, by image.
  vector<segaware::ByParity> weights_;
};

}  // namespace caffe

#endif  // CAFFE_EMBEDDING_LOSS_LAYER_HPP_
