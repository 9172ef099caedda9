#include "caffe/layers/fast_softmax_loss_layer.hpp"

#include "caffe/util/classification.hpp"
#include "caffe/util/loss_normalizer.hpp"

namespace caffe {

template <typename Dtype>
void FastSoftmaxWithLossLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom,
                                                 const Blobs<Dtype>& top) {
  LossLayer<Dtype>::LayerSetUp(bottom, top);
  const auto& weights = this->layer_param_.softmax_with_loss_param().class_weight();
  if (weights.empty()) return;
  for (const float weight : weights) {
    REQUIRE(weight >= 0 && std::isfinite(weight))
        << "class_weight must be finite and at least 0, got " << weight;
  }
  class_weights_.Reshape(vector<int>{weights.size()});
  std::copy(weights.begin(), weights.end(), class_weights_.mutable_cpu_data());
  if (!this->layer_param_.softmax_with_loss_param().compensate_weights()) return;
  log_weights_.ReshapeLike(class_weights_);
  // With an offset of -infinity, the score of a class of weight 0 would never be trained down.
  std::transform(weights.begin(), weights.end(), log_weights_.mutable_cpu_data(),
                 [](Dtype weight) { return weight > 0 ? std::log(weight) : Dtype(0); });
}

template <typename Dtype>
void FastSoftmaxWithLossLayer<Dtype>::Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  LossLayer<Dtype>::Reshape(bottom, top);
  shape_ = GetClassificationShape(this->layer_param_, *bottom[0], *bottom[1]);
  REQUIRE(class_weights_.count() == 0 || class_weights_.count() == shape_.classes)
      << "class_weight is given " << class_weights_.count() << " times, for " << shape_.classes
      << " classes";
  probabilities_.ReshapeLike(*bottom[0]);
  if (top.size() > 1) top[1]->ReshapeLike(*bottom[0]);
}

template <typename Dtype>
void FastSoftmaxWithLossLayer<Dtype>::ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                                                const Blobs<Dtype>& top) {
  const Dtype* scores = device.data(*bottom[0]);
  if (log_weights_.count() > 0) {
    segaware::ChannelTransform<Dtype> transform;
    transform.shift = device.data(log_weights_);
    Dtype* shifted_scores = device.mutable_diff(probabilities_);
    device->transform_channels({shape_.images, shape_.classes, shape_.pixels}, transform, scores,
                               nullptr, shifted_scores);
    scores = shifted_scores;
  }
  const segaware::ClassificationLoss sum =
      device->softmax_loss(shape_, scores, device.data(*bottom[1]), ClassWeights(device),
                           device.mutable_data(probabilities_));
  RequireValidLabels(shape_, sum);
  normalizer_ =
      LossNormalizer(this->layer_param_.loss_param(), shape_.images, shape_.pixels, sum.weight);
  top[0]->mutable_cpu_data()[0] = sum.loss / normalizer_;
  if (top.size() > 1) top[1]->ShareData(probabilities_);
}

template <typename Dtype>
void FastSoftmaxWithLossLayer<Dtype>::BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top,
                                                 const vector<bool>& propagate_down,
                                                 const Blobs<Dtype>& bottom) {
  REQUIRE(!propagate_down[1]) << "this layer cannot backpropagate to its labels";
  if (!propagate_down[0]) return;
  device->softmax_loss_backward(shape_, device.data(probabilities_), device.data(*bottom[1]),
                                ClassWeights(device), top[0]->cpu_diff()[0] / normalizer_,
                                device.mutable_diff(*bottom[0]));
}

template <typename Dtype>
static shared_ptr<Layer<Dtype>> CreateSoftmaxWithLoss(const LayerParameter& param) {
  return shared_ptr<Layer<Dtype>>(new FastSoftmaxWithLossLayer<Dtype>(param));
}

INSTANTIATE_CLASS(FastSoftmaxWithLossLayer);
REGISTER_LAYER_CREATOR(SoftmaxWithLoss, CreateSoftmaxWithLoss);

}  // namespace caffe
