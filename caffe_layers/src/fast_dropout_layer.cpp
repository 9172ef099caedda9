#include "caffe/layers/fast_dropout_layer.hpp"

namespace caffe {

template <typename Dtype>
void FastDropoutLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  const double ratio = this->layer_param_.dropout_param().dropout_ratio();
  REQUIRE(ratio >= 0 && ratio < 1) << "dropout_ratio must be at least 0 and below 1, got " << ratio;
  draw_.threshold = std::ldexp(ratio, 32);
  draw_.scale = 1 / (1 - ratio);
}

template <typename Dtype>
void FastDropoutLayer<Dtype>::ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                                        const Blobs<Dtype>& top) {
  const int count = bottom[0]->count();
  if (this->phase_ != TRAIN)
    return caffe_copy(count, device.data(*bottom[0]), device.mutable_data(*top[0]));
  draw_.images = bottom[0]->num_axes() > 0 ? bottom[0]->shape(0) : 1;
  draw_.entries = count / std::max(draw_.images, 1);
  draw_.key = passes_.key();
  draw_.first_image = passes_.Next() * draw_.images;
  device->dropout(draw_, device.data(*bottom[0]), device.mutable_data(*top[0]));
}

template <typename Dtype>
void FastDropoutLayer<Dtype>::BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top,
                                         const vector<bool>& propagate_down,
                                         const Blobs<Dtype>& bottom) {
  if (!propagate_down[0]) return;
  if (this->phase_ != TRAIN)
    return caffe_copy(top[0]->count(), device.diff(*top[0]), device.mutable_diff(*bottom[0]));
  // The blob may have been reshaped since the forward pass, or there may have been none.
  REQUIRE(draw_.images * draw_.entries == top[0]->count())
      << "a backward pass needs a forward pass of the same shape before it";
  device->dropout(draw_, device.diff(*top[0]), device.mutable_diff(*bottom[0]));
}

template <typename Dtype>
static shared_ptr<Layer<Dtype>> CreateDropout(const LayerParameter& param) {
  return shared_ptr<Layer<Dtype>>(new FastDropoutLayer<Dtype>(param));
}

INSTANTIATE_CLASS(FastDropoutLayer);
REGISTER_LAYER_CREATOR(Dropout, CreateDropout);

}  // namespace caffe
