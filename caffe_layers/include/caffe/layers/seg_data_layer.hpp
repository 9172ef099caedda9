#ifndef CAFFE_SEG_DATA_LAYER_HPP_
#define CAFFE_SEG_DATA_LAYER_HPP_

#include <future>
#include <memory>

#include "caffe/util/device.hpp"
#include "caffe/util/pass_counter.hpp"
#include "caffe/util/seg_database.hpp"
#include "caffe/util/seg_sampler.hpp"
#include "caffe/util/seg_transform.hpp"

namespace caffe {

// -> images [, labels] from our LMDB. The seed and a sample's number in the run decide its record
// and its transform, so there is no position to save. The next batch loads in the background.
template <typename Dtype>
class SegDataLayer : public Layer<Dtype> {
 public:
  explicit SegDataLayer(const LayerParameter& param) : Layer<Dtype>(param), passes_("SegData") {}
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {}
  void Seek(int64_t seed, int64_t pass) override { passes_.Seek(seed, pass); }

  const char* type() const override { return "SegData"; }
  int ExactNumBottomBlobs() const override { return 0; }
  int MinTopBlobs() const override { return 1; }
  int MaxTopBlobs() const override { return 2; }

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Backward_cpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) override {}

 private:
  struct Prefetch {
    uint64_t key = 0;
    int64_t pass = -1;
    std::shared_future<vector<TransformedPair<Dtype>>> pairs;
  };

  Prefetch StartPrefetch(uint64_t key, int64_t pass);
  void ReshapeTops(const TransformedPair<Dtype>& pair, const Blobs<Dtype>& top) const;

  PassCounter passes_;
  std::unique_ptr<SegDatabase> database_;
  std::unique_ptr<SegSampler> sampler_;
  std::unique_ptr<SegTransform> transform_;
  int batch_size_ = 0;
  // Last, so that its thread is joined before what it uses is destroyed.
  Prefetch next_;
};

}  // namespace caffe

#endif  // CAFFE_SEG_DATA_LAYER_HPP_
