#include "caffe/layers/unpool_layer.hpp"

#include <iomanip>
#include <limits>

namespace caffe {

template <typename Dtype>
void UnpoolLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  RequireNotInPlace(bottom, top);
}

template <typename Dtype>
void UnpoolLayer<Dtype>::Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  const Blob<Dtype>&values = *bottom[0], &mask = *bottom[1], &reference = *bottom[2];
  RequireImages(values, "values");
  RequireImages(reference, "size reference");
  const int images = values.num(), channels = values.channels();
  const int height = reference.height(), width = reference.width();
  pooling_ =
      ComputePoolingShape(this->layer_param_.pooling_param(), values.count(0, 2), height, width);
  REQUIRE(values.shape() == GetPooledShape(pooling_, images, channels))
      << "pooling_param pools the size reference's " << height << " x " << width << " pixels to "
      << pooling_.height << " x " << pooling_.width << ", but the values are "
      << values.shape_string();
  indexed_ = mask.shape() == values.shape();
  REQUIRE(indexed_ || mask.shape() == GetCoefficientShape(pooling_, images, channels))
      << "the mask must be max Pooling's, of the values' shape, or NormPool's, with a third axis "
         "of "
      << pooling_.window.taps() << " taps, but the values are " << values.shape_string()
      << " and the mask " << mask.shape_string();
  constexpr segaware::Index kExactIndices = segaware::Index{1}
                                            << std::numeric_limits<Dtype>::digits;
  REQUIRE(!indexed_ || pooling_.window.inputs() <= kExactIndices)
      << "max Pooling's mask can index at most " << kExactIndices
      << " pixels, but the size reference has " << height << " x " << width;
  top[0]->Reshape(images, channels, height, width);
}

template <typename Dtype>
void UnpoolLayer<Dtype>::ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                                   const Blobs<Dtype>& top) {
  const Dtype *values = device.data(*bottom[0]), *mask = device.data(*bottom[1]);
  if (!indexed_) return device->unpool(pooling_, values, mask, device.mutable_data(*top[0]));
  const segaware::Index stray = device->last_stray_index(pooling_, mask);
  REQUIRE(stray < 0) << "entry " << stray << " of the mask is " << std::setprecision(9)
                     << bottom[1]->cpu_data()[stray]
                     << ", which is outside its window: the mask must be the second top of a "
                        "max Pooling of the size reference, with the same pooling_param";
  device->unpool_indexed(pooling_, mask, values, device.mutable_data(*top[0]));
}

template <typename Dtype>
void UnpoolLayer<Dtype>::BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top,
                                    const vector<bool>& propagate_down,
                                    const Blobs<Dtype>& bottom) {
  // A Split layer adds up the gradients of all its tops, also those that have none.
  if (propagate_down[2]) device.ClearDiff(*bottom[2]);
  if (propagate_down[1] && indexed_) device.ClearDiff(*bottom[1]);
  const Dtype* mask = device.data(*bottom[1]);
  Dtype* values_diff = device.mutable_diff_or_null(propagate_down[0], *bottom[0]);
  if (indexed_) {
    if (values_diff)
      device->unpool_indexed_backward(pooling_, mask, device.diff(*top[0]), values_diff);
  } else if (propagate_down[0] || propagate_down[1]) {
    device->unpool_backward(pooling_, device.data(*bottom[0]), mask, device.diff(*top[0]),
                            values_diff,
                            device.mutable_diff_or_null(propagate_down[1], *bottom[1]));
  }
}

INSTANTIATE_CLASS(UnpoolLayer);
REGISTER_LAYER_CLASS(Unpool);

}  // namespace caffe
