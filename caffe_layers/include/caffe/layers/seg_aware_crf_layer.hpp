#ifndef CAFFE_SEG_AWARE_CRF_LAYER_HPP_
#define CAFFE_SEG_AWARE_CRF_LAYER_HPP_

#include <array>

#include "caffe/util/embedding_mask.hpp"

namespace caffe {

// Scores U, embedding -> scores Z, by mean field. From Z = U, each step takes Q = softmax(Z) and
//   Z = U + A filter(Q, the embedding's mask) + B filter(Q, a Gaussian),
// where A and B act on the classes. Blobs: A, B, the mask's hardness, and the Gaussian's.
template <typename Dtype>
class SegAwareCRFLayer : public DeviceLayer<Dtype> {
 public:
  explicit SegAwareCRFLayer(const LayerParameter& param)
      : DeviceLayer<Dtype>(param), terms_{BilateralTerm(param), SpatialTerm(param)} {}
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

  const char* type() const override { return "SegAwareCRF"; }
  int ExactNumBottomBlobs() const override { return 2; }
  int ExactNumTopBlobs() const override { return 1; }

 protected:
  void ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                 const Blobs<Dtype>& top) override;
  void BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                  const Blobs<Dtype>& bottom) override;

 private:
  // One of the two kernels, with its blobs.
  struct Term {
    EmbeddingMask<Dtype> mask;
    segaware::Windows windows{};
    Blob<Dtype>*compatibility = nullptr, *hardness = nullptr;
  };
  static constexpr int kBilateral = 0, kSpatial = 1, kTerms = 2;

  static Term BilateralTerm(const LayerParameter& param);
  static Term SpatialTerm(const LayerParameter& param);
  bool IsSpatialTermDisabled(Device<Dtype> device);
  // Returns the memory for the Q of a step, allocating it if necessary.
  Dtype* GetProbabilities(Device<Dtype> device, int step, const Blob<Dtype>& scores);
  void Step(Device<Dtype> device, const Dtype* unaries, const Dtype* q, Dtype* z);
  // Adds one term's part of a step's gradients, given that of its Z, to Q's diff and the blobs'.
  void TermBackward(Device<Dtype> device, int term, const Dtype* z_diff, Blob<Dtype>& q,
                    bool to_mask, bool last_step);

  std::array<Term, kTerms> terms_;
  // The last forward pass used the first active_term_count_ terms.
  int active_term_count_ = kTerms;
  int steps_ = 0;
  segaware::Classification classes_{};
  segaware::Convolution mixing_{};
  // The row and column of each pixel: the spatial kernel's embedding.
  Blob<Dtype> positions_;
  Blob<Dtype> filtered_, scratch_;
  // One for each step in the TRAIN phase. The TEST phase uses the first alone, and its backward
  // pass recomputes them all.
  vector<shared_ptr<Blob<Dtype>>> q_;
};

}  // namespace caffe

#endif  // CAFFE_SEG_AWARE_CRF_LAYER_HPP_
