// Computes each window's soft mask from an embedding, for all masked layers.
#ifndef CAFFE_UTIL_EMBEDDING_MASK_HPP_
#define CAFFE_UTIL_EMBEDDING_MASK_HPP_

#include "caffe/util/windows.hpp"

namespace caffe {

template <typename Dtype>
class EmbeddingMask {
 public:
  // The defaults apply to the fields that `param` omits.
  EmbeddingMask(const SegAwareParameter& param, segaware::Normalization default_normalization,
                float default_hardness);

  // Returns `loaded_blob` after validating it, or else a new blob of `count` filled hardnesses.
  shared_ptr<Blob<Dtype>> CreateHardnessBlob(shared_ptr<Blob<Dtype>> loaded_blob,
                                             int count = 1) const;

  void Reshape(const segaware::Window& window, const Blob<Dtype>& input,
               const Blob<Dtype>& embedding);
  void Forward(Device<Dtype> device, const Blob<Dtype>& embedding, const Blob<Dtype>& hardness);
  // Reads and overwrites the gradient that the layer has stored in blob()'s diff.
  void Backward(Device<Dtype> device, Blob<Dtype>& embedding, bool to_embedding,
                Blob<Dtype>& hardness, bool to_hardness);

  // The first half of Forward and the second of Backward, which takes the distances' gradient from
  // blob()'s diff. With a hardness for each filter, the convolution makes its own masks.
  void ComputeDistances(Device<Dtype> device, const Blob<Dtype>& embedding);
  void ComputeDistancesBackward(Device<Dtype> device, Blob<Dtype>& embedding);

  Blob<Dtype>& blob() { return mask_; }
  const Blob<Dtype>& distances() const { return distances_; }
  const segaware::Masking& masking() const { return masking_; }

 private:
  segaware::Norm norm_;
  FillerParameter filler_;
  segaware::Masking masking_{};
  segaware::Windows windows_{};
  Blob<Dtype> distances_, mask_;
};

// The window of a filter: it keeps the input's size, and the pad defaults to the value that does
// so.
segaware::Window ParseFilterWindow(const ConvolutionParameter& param);

}  // namespace caffe

#endif  // CAFFE_UTIL_EMBEDDING_MASK_HPP_
