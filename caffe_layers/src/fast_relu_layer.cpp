#include "caffe/layers/fast_relu_layer.hpp"

#include "segaware/cpu/dispatch.hpp"

namespace caffe {

template <typename Dtype>
void FastReLULayer<Dtype>::Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  const Dtype* input = bottom[0]->cpu_data();
  segaware::Cpu<Dtype>().rectify(bottom[0]->count(), slope(), input, input,
                                 top[0]->mutable_cpu_data());
}

template <typename Dtype>
void FastReLULayer<Dtype>::Backward_cpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                                        const Blobs<Dtype>& bottom) {
  if (!propagate_down[0]) return;
  segaware::Cpu<Dtype>().rectify(bottom[0]->count(), slope(), bottom[0]->cpu_data(),
                                 top[0]->cpu_diff(), bottom[0]->mutable_cpu_diff());
}

INSTANTIATE_CLASS(FastReLULayer);

}  // namespace caffe
