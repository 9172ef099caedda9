#include "caffe/util/embedding_mask.hpp"

#include "caffe/filler.hpp"

namespace caffe {

template <typename Dtype>
EmbeddingMask<Dtype>::EmbeddingMask(const SegAwareParameter& param,
                                    segaware::Normalization default_normalization,
                                    float default_hardness)
    : norm_(ParseNorm(param)), filler_(param.hardness_filler()) {
  using segaware::Normalization;
  if (!param.has_hardness_filler()) filler_.set_value(default_hardness);
  masking_.exclude_center = param.exclude_center();
  masking_.normalization = !param.has_normalization() ? default_normalization
                           : param.normalization() == SegAwareParameter::MEAN ? Normalization::kMean
                           : param.normalization() == SegAwareParameter::SUM ? Normalization::kSum
                                                                             : Normalization::kNone;
}

template <typename Dtype>
shared_ptr<Blob<Dtype>> EmbeddingMask<Dtype>::CreateHardnessBlob(
    shared_ptr<Blob<Dtype>> loaded_blob, int count) const {
  if (loaded_blob) {
    REQUIRE(loaded_blob->count() == count)
        << "the hardness must be " << (count == 1 ? "one number" : "one number for each filter")
        << ", but its shape is " << loaded_blob->shape_string();
    return loaded_blob;
  }
  const shared_ptr<Blob<Dtype>> hardness(new Blob<Dtype>(vector<int>{count}));
  shared_ptr<Filler<Dtype>>(GetFiller<Dtype>(filler_))->Fill(hardness.get());
  return hardness;
}

template <typename Dtype>
void EmbeddingMask<Dtype>::Reshape(const segaware::Window& window, const Blob<Dtype>& input,
                                   const Blob<Dtype>& embedding) {
  RequireImages(embedding, "embedding");
  REQUIRE(embedding.num() == input.num() && embedding.height() == input.height() &&
          embedding.width() == input.width())
      << "the embedding must have the input's N, H and W, but its shape is "
      << embedding.shape_string() << " and the input's is " << input.shape_string()
      << ". An Interp layer can resize it";
  windows_ = BindWindows(window, embedding, "embedding");
  masking_.window = windows_.window;
  masking_.images = windows_.images;
  distances_.Reshape(GetOutputShape(windows_, window.taps()));
  mask_.ReshapeLike(distances_);
}

template <typename Dtype>
void EmbeddingMask<Dtype>::Forward(Device<Dtype> device, const Blob<Dtype>& embedding,
                                   const Blob<Dtype>& hardness) {
  ComputeDistances(device, embedding);
  device->mask(masking_, device.data(hardness), device.data(distances_),
               device.mutable_data(mask_));
}

template <typename Dtype>
void EmbeddingMask<Dtype>::Backward(Device<Dtype> device, Blob<Dtype>& embedding, bool to_embedding,
                                    Blob<Dtype>& hardness, bool to_hardness) {
  if (!to_embedding && !to_hardness) return;
  device->mask_backward(masking_, device.data(hardness), device.data(distances_),
                        device.data(mask_), device.mutable_diff(mask_),
                        device.mutable_diff_or_null(to_hardness, hardness));
  if (to_embedding) ComputeDistancesBackward(device, embedding);
}

template <typename Dtype>
void EmbeddingMask<Dtype>::ComputeDistances(Device<Dtype> device, const Blob<Dtype>& embedding) {
  device->distances(windows_, norm_, device.data(embedding), device.mutable_data(distances_));
}

template <typename Dtype>
void EmbeddingMask<Dtype>::ComputeDistancesBackward(Device<Dtype> device, Blob<Dtype>& embedding) {
  device->distances_backward(windows_, norm_, device.data(embedding), device.data(distances_),
                             device.diff(mask_), device.mutable_diff(embedding));
}

INSTANTIATE_CLASS(EmbeddingMask);

segaware::Window ParseFilterWindow(const ConvolutionParameter& param) {
  segaware::Window window = ParseWindow(param);
  if (param.pad().empty() && !param.has_pad_h() && !param.has_pad_w()) {
    window.y.pad = window.y.extent() / 2;
    window.x.pad = window.x.extent() / 2;
  }
  REQUIRE(window.keeps_size())
      << "the window must keep the input's size, which requires stride 1 and "
         "a pad of dilation * (kernel_size - 1) / 2, an integer";
  return window;
}

}  // namespace caffe
