#include "caffe/layers/fast_pooling_layer.hpp"

#include "segaware/cpu/dispatch.hpp"

namespace caffe {

template <typename Dtype>
segaware::Pooling FastPoolingLayer<Dtype>::Shape(const Blob<Dtype>& input) const {
  return {{{this->height_, this->kernel_h_, this->stride_h_, this->pad_h_, 1},
           {this->width_, this->kernel_w_, this->stride_w_, this->pad_w_, 1}},
          input.count(0, 2),
          this->pooled_height_,
          this->pooled_width_};
}

template <typename Dtype>
void FastPoolingLayer<Dtype>::MaxPool(const Blob<Dtype>& input, Blob<Dtype>& output,
                                      bool keep_positions) {
  if (keep_positions) this->max_idx_.Reshape(output.shape());
  segaware::Cpu<Dtype>().max_pool(Shape(input), input.cpu_data(), output.mutable_cpu_data(),
                                  keep_positions ? this->max_idx_.mutable_cpu_data() : nullptr);
}

template <typename Dtype>
void FastPoolingLayer<Dtype>::Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  if (method() == PoolingParameter::AVE) {
    segaware::Cpu<Dtype>().average_pool(Shape(*bottom[0]), bottom[0]->cpu_data(),
                                        top[0]->mutable_cpu_data());
  } else if (method() == PoolingParameter::MAX) {
    MaxPool(*bottom[0], *top[0], KeepsPositions(top));
    if (top.size() > 1)
      std::copy_n(this->max_idx_.cpu_data(), top[1]->count(), top[1]->mutable_cpu_data());
  } else {
    PoolingLayer<Dtype>::Forward_cpu(bottom, top);
  }
}

template <typename Dtype>
void FastPoolingLayer<Dtype>::Backward_cpu(const Blobs<Dtype>& top,
                                           const vector<bool>& propagate_down,
                                           const Blobs<Dtype>& bottom) {
  if (!propagate_down[0]) return;
  const auto& cpu = segaware::Cpu<Dtype>();
  if (method() == PoolingParameter::AVE) {
    cpu.average_pool_backward(Shape(*bottom[0]), top[0]->cpu_diff(), bottom[0]->mutable_cpu_diff());
  } else if (method() == PoolingParameter::MAX) {
    if (!KeepsPositions(top)) {
      Blob<Dtype> maxima(top[0]->shape());
      MaxPool(*bottom[0], maxima, true);
    }
    cpu.max_pool_backward(Shape(*bottom[0]), this->max_idx_.cpu_data(), top[0]->cpu_diff(),
                          bottom[0]->mutable_cpu_diff());
  } else {
    PoolingLayer<Dtype>::Backward_cpu(top, propagate_down, bottom);
  }
}

INSTANTIATE_CLASS(FastPoolingLayer);

}  // namespace caffe
