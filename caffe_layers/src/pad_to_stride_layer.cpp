#include "caffe/layers/pad_to_stride_layer.hpp"

#include <algorithm>

#include "caffe/util/windows.hpp"

namespace caffe {

template <typename Dtype>
void PadToStrideLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  RequireNotInPlace(bottom, top);
  const ConvolutionParameter& param = this->layer_param_.convolution_param();
  REQUIRE(param.kernel_size_size() == 1 && param.kernel_size(0) > 0 && param.stride_size() == 1 &&
          param.stride(0) > 0)
      << "convolution_param needs one kernel_size and one stride, both at least 1";
  min_size_ = param.kernel_size(0);
  stride_ = param.stride(0);
}

template <typename Dtype>
int PadToStrideLayer<Dtype>::AlignSize(int size) const {
  const int64_t step_count = (std::max<int64_t>(size - min_size_, 0) + stride_ - 1) / stride_;
  const int64_t aligned_size = min_size_ + step_count * stride_;
  REQUIRE(aligned_size <= INT_MAX) << "the padded size " << aligned_size << " exceeds INT_MAX";
  return aligned_size;
}

template <typename Dtype>
void PadToStrideLayer<Dtype>::Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  const Blob<Dtype>& input = *bottom[0];
  RequireImages(input, "input");
  top[0]->Reshape(input.num(), input.channels(), AlignSize(input.height()),
                  AlignSize(input.width()));
}

template <typename Dtype>
void PadToStrideLayer<Dtype>::Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  const int height = bottom[0]->height(), width = bottom[0]->width();
  const Dtype* input = bottom[0]->cpu_data();
  Dtype* output = top[0]->mutable_cpu_data();
  std::fill_n(output, top[0]->count(), Dtype(0));
  for (int row = 0; row < bottom[0]->count(0, 3); ++row) {
    const int padded_row = row / height * top[0]->height() + row % height;
    std::copy_n(input + row * width, width, output + padded_row * top[0]->width());
  }
}

template <typename Dtype>
void PadToStrideLayer<Dtype>::Backward_cpu(const Blobs<Dtype>& top,
                                           const vector<bool>& propagate_down,
                                           const Blobs<Dtype>& bottom) {
  if (!propagate_down[0]) return;
  const int height = bottom[0]->height(), width = bottom[0]->width();
  const Dtype* output_diff = top[0]->cpu_diff();
  Dtype* input_diff = bottom[0]->mutable_cpu_diff();
  for (int row = 0; row < bottom[0]->count(0, 3); ++row) {
    const int padded_row = row / height * top[0]->height() + row % height;
    std::copy_n(output_diff + padded_row * top[0]->width(), width, input_diff + row * width);
  }
}

INSTANTIATE_CLASS(PadToStrideLayer);
REGISTER_LAYER_CLASS(PadToStride);

}  // namespace caffe
