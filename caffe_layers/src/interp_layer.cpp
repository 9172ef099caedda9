#include "caffe/layers/interp_layer.hpp"

namespace caffe {

template <typename Dtype>
void InterpLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  RequireNotInPlace(bottom, top);
  const InterpParameter& param = this->layer_param_.interp_param();
  const bool by_factor = param.has_zoom_factor() || param.has_shrink_factor();
  const bool by_size = param.has_height() || param.has_width();
  REQUIRE(by_factor + by_size + (bottom.size() == 2) == 1)
      << "set the size in exactly one way: by zoom_factor or shrink_factor or both, by height and "
         "width, or by a second bottom";
  REQUIRE(param.zoom_factor() > 0 && param.shrink_factor() > 0)
      << "zoom_factor and shrink_factor must be at least 1, got " << param.zoom_factor() << " and "
      << param.shrink_factor();
  REQUIRE(!by_size || (param.height() > 0 && param.width() > 0))
      << "height and width must both be at least 1, got " << param.height() << " and "
      << param.width();
  REQUIRE(param.pad_beg() <= 0 && param.pad_end() <= 0)
      << "pad_beg and pad_end can only crop, so they must be 0 or negative, got " << param.pad_beg()
      << " and " << param.pad_end();
  REQUIRE(param.mode() != InterpParameter::SUBSAMPLE ||
          (param.has_shrink_factor() && !param.has_zoom_factor()))
      << "SUBSAMPLE requires shrink_factor, and accepts no other size parameter";
  REQUIRE(param.mode() != InterpParameter::SUBSAMPLE || param.align_corners())
      << "SUBSAMPLE starts at the first pixel, so align_corners cannot be false";
}

template <typename Dtype>
segaware::ResampledAxis InterpLayer<Dtype>::ComputeAxis(int size, int output_size) const {
  using segaware::Index;
  const InterpParameter& param = this->layer_param_.interp_param();
  const Index cropped_size = Index{size} + param.pad_beg() + param.pad_end();
  REQUIRE(cropped_size > 0) << "pad_beg and pad_end crop all of an axis of " << size << " pixels";
  const Index zoom = param.zoom_factor(), shrink = param.shrink_factor();
  const Index output_count = output_size > 0         ? output_size
                             : param.align_corners() ? (cropped_size - 1) / shrink * zoom + 1
                                                     : cropped_size * zoom / shrink;
  REQUIRE(output_count <= INT_MAX)
      << "zoom_factor " << zoom << " makes the output size exceed INT_MAX";
  REQUIRE(output_count > 0) << "shrink_factor " << shrink << " leaves no pixel of an axis of "
                            << cropped_size << " pixels";
  segaware::ResampledAxis axis{size, int(output_count), -param.pad_beg(), shrink, 1};
  axis.last = size - 1 + param.pad_end();
  if (!param.align_corners()) {
    // Output o lies at (o + 1/2) * input_span / output_span - 1/2.
    const Index input_span = output_size > 0 ? cropped_size : shrink;
    const Index output_span = output_size > 0 ? output_count : zoom;
    axis.numerator = 2 * input_span;
    axis.denominator = 2 * output_span;
    axis.offset = input_span - output_span;
  } else if (param.mode() == InterpParameter::BILINEAR && output_count > 1) {
    axis.numerator = cropped_size - 1;
    axis.denominator = output_count - 1;
  }
  return axis;
}

template <typename Dtype>
void InterpLayer<Dtype>::Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  RequireImages(*bottom[0], "input");
  int height = this->layer_param_.interp_param().height();
  int width = this->layer_param_.interp_param().width();
  if (bottom.size() == 2) {
    RequireImages(*bottom[1], "size reference");
    height = bottom[1]->height();
    width = bottom[1]->width();
  }
  shape_ = {bottom[0]->count(0, 2), ComputeAxis(bottom[0]->height(), height),
            ComputeAxis(bottom[0]->width(), width)};
  top[0]->Reshape(bottom[0]->num(), bottom[0]->channels(), shape_.y.outputs, shape_.x.outputs);
}

template <typename Dtype>
void InterpLayer<Dtype>::ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                                   const Blobs<Dtype>& top) {
  device->resample(shape_, device.data(*bottom[0]), device.mutable_data(*top[0]));
}

template <typename Dtype>
void InterpLayer<Dtype>::BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top,
                                    const vector<bool>& propagate_down,
                                    const Blobs<Dtype>& bottom) {
  // A Split layer adds up the gradients of all its tops, this one's too.
  if (bottom.size() == 2 && propagate_down[1]) device.ClearDiff(*bottom[1]);
  if (!propagate_down[0]) return;
  device->resample_backward(shape_, device.diff(*top[0]), device.mutable_diff(*bottom[0]));
}

INSTANTIATE_CLASS(InterpLayer);
REGISTER_LAYER_CLASS(Interp);

}  // namespace caffe
