#include "caffe/layers/fast_eltwise_layer.hpp"

namespace caffe {

template <typename Dtype>
void FastEltwiseLayer<Dtype>::ForwardRectified(Device<Dtype> device, const Blobs<Dtype>& bottom,
                                               Dtype negative_slope, Blob<Dtype>& output) {
  if (output.count() == 0) return;
  const vector<Dtype>& coefficients = this->coeffs_;
  for (size_t i = 1; i < bottom.size(); ++i) {
    const segaware::WeightedSum<Dtype> sum{output.count(),
                                           {i == 1 ? coefficients[0] : 1, coefficients[i]},
                                           i + 1 == bottom.size() ? negative_slope : 1};
    device->weighted_sum(sum, device.data(i == 1 ? *bottom[0] : output), device.data(*bottom[i]),
                         device.mutable_data(output));
  }
}

template <typename Dtype>
void FastEltwiseLayer<Dtype>::BackwardRectified(Device<Dtype> device, Blob<Dtype>& output,
                                                Dtype negative_slope,
                                                const vector<bool>& propagate_down,
                                                const Blobs<Dtype>& bottom) {
  if (output.count() == 0) return;
  const auto get_diff = [&](int i) {
    return i < 0 ? nullptr : device.mutable_diff_or_null(propagate_down[i], *bottom[i]);
  };
  // In pairs, from the last bottom to the first, whose gradient may be the output's own.
  for (int i = bottom.size() - 1; i >= 0; i -= 2, negative_slope = 1) {
    const segaware::WeightedSum<Dtype> sum{
        output.count(), {i > 0 ? this->coeffs_[i - 1] : 0, this->coeffs_[i]}, negative_slope};
    device->weighted_sum_backward(sum, negative_slope == 1 ? nullptr : device.data(output),
                                  device.mutable_diff(output), get_diff(i - 1), get_diff(i));
  }
}

INSTANTIATE_CLASS(FastEltwiseLayer);

}  // namespace caffe
