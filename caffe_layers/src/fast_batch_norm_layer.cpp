#include "caffe/layers/fast_batch_norm_layer.hpp"

#include "caffe/util/transform_chain.hpp"

namespace caffe {

template <typename Dtype>
void FastBatchNormLayer<Dtype>::Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  const Blob<Dtype>& input = *bottom[0];
  const int channel_count = this->channels_;
  REQUIRE(input.num_axes() >= 2 && input.shape(1) == channel_count)
      << "expected an input with " << channel_count << " channels on axis 1, got shape "
      << input.shape_string();
  const auto& blobs = this->blobs_;
  REQUIRE(blobs.size() == 3 && blobs[0]->count() == channel_count &&
          blobs[1]->count() == channel_count && blobs[2]->count() == 1)
      << "expected 3 parameter blobs with " << channel_count << ", " << channel_count
      << " and 1 elements";
  layout_ = {input.shape(0), channel_count, input.count(2)};
  top[0]->ReshapeLike(input);
  this->mean_.Reshape(vector<int>{channel_count});
  inverse_deviation_.ReshapeLike(this->mean_);
  if (bottom[0] == top[0]) saved_input_.ReshapeLike(input);
}

template <typename Dtype>
void FastBatchNormLayer<Dtype>::ComputeStatistics(Device<Dtype> device, const Dtype* input) {
  const auto get_sum = [&](int index) { return device.mutable_data(*this->blobs_[index]); };
  device->compute_statistics(layout_,
                             {this->use_global_stats_, this->moving_average_fraction_, this->eps_,
                              get_sum(0), get_sum(1), get_sum(2)},
                             input, device.mutable_data(this->mean_),
                             device.mutable_data(inverse_deviation_));
}

template <typename Dtype>
void FastBatchNormLayer<Dtype>::ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                                          const Blobs<Dtype>& top) {
  TransformChain<Dtype>{bottom[0], top[0], this}.Forward(device, RetainedValues::kForBackward);
}

template <typename Dtype>
void FastBatchNormLayer<Dtype>::BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top,
                                           const vector<bool>& propagate_down,
                                           const Blobs<Dtype>& bottom) {
  if (propagate_down[0]) TransformChain<Dtype>{bottom[0], top[0], this}.Backward(device, true);
}

INSTANTIATE_CLASS(FastBatchNormLayer);

}  // namespace caffe
