#include "caffe/layers/dice_loss_layer.hpp"

#include <algorithm>
#include <cmath>

#include "caffe/util/classification.hpp"

namespace caffe {

template <typename Dtype>
void DiceLossLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  LossLayer<Dtype>::LayerSetUp(bottom, top);
  const float smoothing = this->layer_param_.dice_loss_param().smoothing();
  REQUIRE(smoothing > 0 && std::isfinite(smoothing))
      << "smoothing must be finite and positive, got " << smoothing;
  const LossParameter& loss_param = this->layer_param_.loss_param();
  REQUIRE(!loss_param.has_normalization() && !loss_param.has_normalize())
      << "this loss is always a mean over images, so loss_param cannot set a normalization";
}

template <typename Dtype>
void DiceLossLayer<Dtype>::Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  LossLayer<Dtype>::Reshape(bottom, top);
  shape_ = GetClassificationShape(this->layer_param_, *bottom[0], *bottom[1]);
  probabilities_.ReshapeLike(*bottom[0]);
  overlaps_diff_.resize(size_t(shape_.images) * shape_.classes);
}

template <typename Dtype>
void DiceLossLayer<Dtype>::ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                                     const Blobs<Dtype>& top) {
  const Dtype* labels = device.data(*bottom[1]);
  // Unlike `softmax`, this kernel also validates the labels.
  RequireValidLabels(shape_, device->softmax_loss(shape_, device.data(*bottom[0]), labels, nullptr,
                                                  device.mutable_data(probabilities_)));
  vector<segaware::ClassOverlap> overlaps(overlaps_diff_.size());
  device->sum_overlaps(shape_, device.data(probabilities_), labels, overlaps.data());

  const DiceLossParameter& param = this->layer_param_.dice_loss_param();
  const auto is_included = [&](const segaware::ClassOverlap& overlap) {
    return overlap.labeled > 0 || !param.skip_absent_classes();
  };
  double loss = 0;
  for (size_t first = 0; first < overlaps.size(); first += shape_.classes) {
    const double class_count =
        std::count_if(&overlaps[first], &overlaps[first] + shape_.classes, is_included);
    for (size_t i = first; i < first + shape_.classes; ++i) {
      const segaware::ClassOverlap& overlap = overlaps[i];
      const double weight = is_included(overlap) ? 1 / (class_count * shape_.images) : 0;
      const double denominator = overlap.predicted + overlap.labeled + param.smoothing();
      const double coefficient = (2 * overlap.intersection + param.smoothing()) / denominator;
      loss += weight * (1 - coefficient);
      overlaps_diff_[i] = {-2 * weight / denominator, weight * coefficient / denominator, 0};
    }
  }
  top[0]->mutable_cpu_data()[0] = loss;
}

template <typename Dtype>
void DiceLossLayer<Dtype>::BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top,
                                      const vector<bool>& propagate_down,
                                      const Blobs<Dtype>& bottom) {
  REQUIRE(!propagate_down[1]) << "this layer cannot backpropagate to its labels";
  if (!propagate_down[0]) return;
  vector<segaware::ClassOverlap> scaled_diff = overlaps_diff_;
  for (segaware::ClassOverlap& diff : scaled_diff) {
    diff.intersection *= top[0]->cpu_diff()[0];
    diff.predicted *= top[0]->cpu_diff()[0];
  }
  Dtype* scores_diff = device.mutable_diff(*bottom[0]);
  device->sum_overlaps_backward(shape_, device.data(*bottom[1]), scaled_diff.data(), scores_diff);
  device->softmax_backward(shape_, device.data(probabilities_), scores_diff);
}

INSTANTIATE_CLASS(DiceLossLayer);
REGISTER_LAYER_CLASS(DiceLoss);

}  // namespace caffe
