#include "caffe/layers/embedding_loss_layer.hpp"

#include "caffe/util/loss_normalizer.hpp"
#include "segaware/cpu/dispatch.hpp"

namespace caffe {

template <typename Dtype>
void EmbeddingLossLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  LossLayer<Dtype>::LayerSetUp(bottom, top);
  hinge_.alpha = this->layer_param_.embedding_loss_param().alpha();
  hinge_.beta = this->layer_param_.embedding_loss_param().beta();
  REQUIRE(0 <= hinge_.alpha && hinge_.alpha <= hinge_.beta && std::isfinite(hinge_.beta))
      << "the margins must satisfy 0 <= alpha <= beta < inf, got alpha " << hinge_.alpha
      << " and beta " << hinge_.beta;
}

template <typename Dtype>
void EmbeddingLossLayer<Dtype>::Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  REQUIRE(bottom[0]->num_axes() > 0 && bottom[0]->shape() == bottom[1]->shape())
      << "the distances and the parities must have one shape, and so one window, but they are "
      << bottom[0]->shape_string() << " and " << bottom[1]->shape_string();
  LossLayer<Dtype>::Reshape(bottom, top);
  hinge_.images = bottom[0]->shape(0);
  hinge_.entries = bottom[0]->count(1);
  weights_.resize(hinge_.images);
}

template <typename Dtype>
void EmbeddingLossLayer<Dtype>::ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                                          const Blobs<Dtype>& top) {
  vector<segaware::ByParity> sums(hinge_.images), counts(hinge_.images);
  device->hinge(hinge_, device.data(*bottom[0]), device.data(*bottom[1]), sums.data(),
                counts.data());
  top[0]->mutable_cpu_data()[0] = ComputeLoss(sums, counts);
}

template <typename Dtype>
void EmbeddingLossLayer<Dtype>::ForwardFromEmbedding(const segaware::Windows& windows,
                                                     segaware::Norm norm, Dtype void_label,
                                                     const Blob<Dtype>& embedding,
                                                     const Blob<Dtype>& labels, Blob<Dtype>& loss) {
  vector<segaware::ByParity> sums(hinge_.images), counts(hinge_.images);
  segaware::Cpu<Dtype>().sum_embedding_hinges(windows, norm, hinge_, void_label,
                                              embedding.cpu_data(), labels.cpu_data(), sums.data(),
                                              counts.data());
  loss.mutable_cpu_data()[0] = ComputeLoss(sums, counts);
}

template <typename Dtype>
double EmbeddingLossLayer<Dtype>::ComputeLoss(const vector<segaware::ByParity>& sums,
                                              const vector<segaware::ByParity>& counts) {
  double counted = 0;
  for (const auto& [same, different] : counts) counted += same + different;
  const double scale =
      1 / LossNormalizer(this->layer_param_.loss_param(), hinge_.images, hinge_.entries, counted);

  double loss = 0;
  for (int n = 0; n < hinge_.images; ++n) {
    const auto [same, different] = counts[n];
    weights_[n] = {scale, scale};
    if (this->layer_param_.embedding_loss_param().balance() && same > 0 && different > 0) {
      const double half = scale * (same + different) / 2;
      weights_[n] = {half / same, half / different};
    }
    loss += weights_[n].same * sums[n].same + weights_[n].different * sums[n].different;
  }
  return loss;
}

template <typename Dtype>
void EmbeddingLossLayer<Dtype>::BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top,
                                           const vector<bool>& propagate_down,
                                           const Blobs<Dtype>& bottom) {
  if (propagate_down[1]) device.ClearDiff(*bottom[1]);
  if (!propagate_down[0]) return;
  const double loss_weight = top[0]->cpu_diff()[0];
  vector<segaware::ByParity> weights = weights_;
  for (auto& [same, different] : weights) same *= loss_weight, different *= loss_weight;
  device->hinge_backward(hinge_, device.data(*bottom[0]), device.data(*bottom[1]), weights.data(),
                         device.mutable_diff(*bottom[0]));
}

INSTANTIATE_CLASS(EmbeddingLossLayer);
REGISTER_LAYER_CLASS(EmbeddingLoss);

}  // namespace caffe
