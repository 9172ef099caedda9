#include "caffe/layers/seg_aware_crf_layer.hpp"

#include <algorithm>

namespace caffe {

template <typename Dtype>
typename SegAwareCRFLayer<Dtype>::Term SegAwareCRFLayer<Dtype>::BilateralTerm(
    const LayerParameter& param) {
  SegAwareParameter mask = param.seg_aware_param();
  // A pixel sends no message to itself.
  if (!mask.has_exclude_center()) mask.set_exclude_center(true);
  return {{mask, segaware::Normalization::kSum, 1}};
}

template <typename Dtype>
typename SegAwareCRFLayer<Dtype>::Term SegAwareCRFLayer<Dtype>::SpatialTerm(
    const LayerParameter& param) {
  SegAwareParameter mask;
  mask.set_norm(SegAwareParameter::SQUARED_L2);
  mask.set_exclude_center(true);
  const float sigma = param.seg_aware_crf_param().spatial_sigma();
  return {{mask, segaware::Normalization::kSum, 1 / (2 * sigma * sigma)}};
}

template <typename Dtype>
void SegAwareCRFLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  RequireNotInPlace(bottom, top);
  RequireImages(*bottom[0], "scores");
  const SegAwareParameter& mask = this->layer_param_.seg_aware_param();
  const SegAwareCRFParameter& crf = this->layer_param_.seg_aware_crf_param();
  steps_ = mask.has_iterations() ? mask.iterations() : 5;
  REQUIRE(steps_ > 0) << "iterations must be at least 1";
  REQUIRE(!mask.per_filter()) << "per_filter is supported only by SegAwareConv";
  REQUIRE(crf.spatial_sigma() >= 1e-3)
      << "spatial_sigma must be at least 0.001, got " << crf.spatial_sigma();
  REQUIRE(crf.spatial_kernel_size() % 2 == 1)
      << "spatial_kernel_size must be odd, got " << crf.spatial_kernel_size();
  ConvolutionParameter spatial;
  spatial.add_kernel_size(crf.spatial_kernel_size());
  terms_[kBilateral].windows.window = ParseFilterWindow(this->layer_param_.convolution_param());
  terms_[kSpatial].windows.window = ParseFilterWindow(spatial);

  auto& blobs = this->blobs_;
  REQUIRE(blobs.empty() || blobs.size() == 2 * kTerms)
      << "expected 4 parameter blobs, got " << blobs.size();
  blobs.resize(2 * kTerms);
  const int classes = bottom[0]->channels();
  for (int i = 0; i < kTerms; ++i) {
    if (!blobs[i]) {
      blobs[i].reset(new Blob<Dtype>(vector<int>{classes, classes}));
      for (int c = 0; c < classes; ++c) {
        blobs[i]->mutable_cpu_data()[c * classes + c] =
            i == kBilateral ? crf.bilateral_weight() : crf.spatial_weight();
      }
    }
    blobs[kTerms + i] = terms_[i].mask.CreateHardnessBlob(blobs[kTerms + i]);
    terms_[i].compatibility = blobs[i].get();
    terms_[i].hardness = blobs[kTerms + i].get();
  }
  this->param_propagate_down_.resize(blobs.size(), true);
}

template <typename Dtype>
void SegAwareCRFLayer<Dtype>::Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  const Blob<Dtype>& scores = *bottom[0];
  for (Term& term : terms_) {
    term.windows = BindWindows(term.windows.window, scores, "scores");
    REQUIRE(term.compatibility->shape() == vector<int>(2, scores.channels()))
        << "the scores have " << scores.channels() << " classes, but a compatibility matrix is "
        << term.compatibility->shape_string();
  }
  const int height = scores.height(), width = scores.width();
  if (const vector<int> shape{scores.num(), 2, height, width}; positions_.shape() != shape) {
    positions_.Reshape(shape);
    Dtype* to = positions_.mutable_cpu_data();
    for (int plane = 0; plane < 2 * scores.num(); ++plane) {
      for (int y = 0; y < height; ++y) {
        for (int x = 0; x < width; ++x) *to++ = plane % 2 ? x : y;
      }
    }
  }
  terms_[kBilateral].mask.Reshape(terms_[kBilateral].windows.window, scores, *bottom[1]);
  terms_[kSpatial].mask.Reshape(terms_[kSpatial].windows.window, scores, positions_);
  classes_ = {scores.num(), scores.channels(), height * width, false, 0};
  mixing_ = {BindWindow({}, height, width), scores.num(), scores.channels(), scores.channels(), 1};
  for (Blob<Dtype>* blob : {top[0], &filtered_, &scratch_}) blob->ReshapeLike(scores);
  for (const auto& q : q_) q->ReshapeLike(scores);
}

// A matrix B that is 0 and is not learned contributes to no result. On a GPU, reading it would wait
// for the device.
template <typename Dtype>
bool SegAwareCRFLayer<Dtype>::IsSpatialTermDisabled(Device<Dtype> device) {
  if (device.is_gpu() || this->param_propagate_down(kSpatial)) return false;
  const Blob<Dtype>& matrix = *terms_[kSpatial].compatibility;
  return std::all_of(matrix.cpu_data(), matrix.cpu_data() + matrix.count(),
                     [](Dtype value) { return value == 0; });
}

template <typename Dtype>
Dtype* SegAwareCRFLayer<Dtype>::GetProbabilities(Device<Dtype> device, int step,
                                                 const Blob<Dtype>& scores) {
  while (int(q_.size()) <= step) q_.emplace_back(new Blob<Dtype>(scores.shape()));
  return device.mutable_data(*q_[step]);
}

template <typename Dtype>
void SegAwareCRFLayer<Dtype>::Step(Device<Dtype> device, const Dtype* unaries, const Dtype* q,
                                   Dtype* z) {
  device->axpby(scratch_.count(), 1, unaries, 0, z);
  for (int i = 0; i < active_term_count_; ++i) {
    Term& term = terms_[i];
    device->filter(term.windows, q, device.data(term.mask.blob()), device.mutable_data(filtered_));
    device->convolve(mixing_, device.data(filtered_), nullptr, device.data(*term.compatibility),
                     nullptr, device.mutable_data(scratch_));
    device->axpby(scratch_.count(), 1, device.data(scratch_), 1, z);
  }
}

template <typename Dtype>
void SegAwareCRFLayer<Dtype>::ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                                        const Blobs<Dtype>& top) {
  terms_[kBilateral].mask.Forward(device, *bottom[1], *terms_[kBilateral].hardness);
  active_term_count_ = IsSpatialTermDisabled(device) ? kSpatial : kTerms;
  if (active_term_count_ == kTerms) {
    terms_[kSpatial].mask.Forward(device, positions_, *terms_[kSpatial].hardness);
  }
  const Dtype* unaries = device.data(*bottom[0]);
  Dtype* const z = device.mutable_data(*top[0]);
  for (int step = 0; step < steps_; ++step) {
    Dtype* const q = GetProbabilities(device, this->phase_ == TRAIN ? step : 0, *bottom[0]);
    device->softmax(classes_, step ? z : unaries, q);
    Step(device, unaries, q, z);
  }
}

template <typename Dtype>
void SegAwareCRFLayer<Dtype>::TermBackward(Device<Dtype> device, int index, const Dtype* z_diff,
                                           Blob<Dtype>& q, bool to_mask, bool last_step) {
  Term& term = terms_[index];
  const Dtype* mask = device.data(term.mask.blob());
  Dtype* const compatibility_diff =
      device.mutable_diff_or_null(this->param_propagate_down(index), *term.compatibility);
  if (compatibility_diff) {
    device->filter(term.windows, device.data(q), mask, device.mutable_data(filtered_));
  }
  device->convolve_backward(mixing_, device.data(filtered_), nullptr,
                            device.data(*term.compatibility), z_diff,
                            {device.mutable_diff(filtered_), nullptr, compatibility_diff, nullptr});
  if (to_mask) {
    device->filter_backward_mask(term.windows, device.data(q), device.diff(filtered_), !last_step,
                                 device.mutable_diff(term.mask.blob()));
  }
  device->filter_backward_data(term.windows, mask, device.diff(filtered_),
                               device.mutable_data(scratch_));
  device->axpby(q.count(), 1, device.data(scratch_), index > 0, device.mutable_diff(q));
}

template <typename Dtype>
void SegAwareCRFLayer<Dtype>::BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top,
                                         const vector<bool>& propagate_down,
                                         const Blobs<Dtype>& bottom) {
  const Dtype* unaries = device.data(*bottom[0]);
  // Without a forward pass in the TRAIN phase, the steps' Q are not stored.
  const bool needs_recomputation = this->phase_ != TRAIN || int(q_.size()) < steps_;
  for (int step = 0; needs_recomputation && step < steps_; ++step) {
    Dtype* const q = GetProbabilities(device, step, *bottom[0]);
    if (step) Step(device, unaries, device.data(*q_[step - 1]), q);
    device->softmax(classes_, step ? q : unaries, q);
  }

  const bool to_hardness[kTerms] = {this->param_propagate_down(kTerms + kBilateral),
                                    this->param_propagate_down(kTerms + kSpatial)};
  const bool to_embedding[kTerms] = {propagate_down[1], false};
  Dtype* const unaries_diff = device.mutable_diff_or_null(propagate_down[0], *bottom[0]);
  const Dtype* z_diff = device.diff(*top[0]);
  if (unaries_diff) device->axpby(scratch_.count(), 1, z_diff, 0, unaries_diff);
  for (int step = steps_ - 1; step >= 0; --step) {
    Blob<Dtype>& q = *q_[step];
    for (int i = 0; i < active_term_count_; ++i) {
      TermBackward(device, i, z_diff, q, to_hardness[i] || to_embedding[i], step + 1 == steps_);
    }
    device->softmax_backward(classes_, device.data(q), device.mutable_diff(q));
    z_diff = device.diff(q);
    if (unaries_diff) device->axpby(q.count(), 1, z_diff, 1, unaries_diff);
  }
  for (int i = 0; i < active_term_count_; ++i) {
    terms_[i].mask.Backward(device, i == kBilateral ? *bottom[1] : positions_, to_embedding[i],
                            *terms_[i].hardness, to_hardness[i]);
  }
}

INSTANTIATE_CLASS(SegAwareCRFLayer);
REGISTER_LAYER_CLASS(SegAwareCRF);

}  // namespace caffe
