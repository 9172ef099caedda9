#ifndef CAFFE_MEAN_IOU_LAYER_HPP_
#define CAFFE_MEAN_IOU_LAYER_HPP_

#include <cstdint>

#include "caffe/util/device.hpp"

namespace caffe {

// Scores, labels -> mean IoU [, pixel accuracy] of the database in seg_data_param.source.
//
// Solver::Test and `caffe test` average a top over the forward passes, but the mean IoU of a set is
// not the mean of its images' values. Pass k therefore outputs k * m(k) - (k - 1) * m(k - 1), where
// m(k) is the metric of the first k images, so that the average of k outputs is m(k). The counts
// are reset after the database's last image.
template <typename Dtype>
class MeanIoULayer : public Layer<Dtype> {
 public:
  explicit MeanIoULayer(const LayerParameter& param) : Layer<Dtype>(param) {}
  ~MeanIoULayer() override;
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

  const char* type() const override { return "MeanIoU"; }
  int ExactNumBottomBlobs() const override { return 2; }
  int MinTopBlobs() const override { return 1; }
  int MaxTopBlobs() const override { return 2; }
  bool AllowForceBackward(int) const override { return false; }

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Backward_cpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) override;

 private:
  struct ClassCounts {
    std::int64_t intersection = 0, labeled = 0, predicted = 0;

    bool is_present() const { return labeled + predicted > 0; }
    double ComputeIoU() const {
      return double(intersection) / (labeled + predicted - intersection);
    }
  };

  void CountPixels(const Blob<Dtype>& scores, const Blob<Dtype>& labels);
  void LogClassIoU() const;
  void ResetCounts();

  SegDatabaseInfo database_info_;
  vector<ClassCounts> class_counts_;
  std::uint64_t image_count_ = 0;
  // Each top's sum since the reset, rounded as Caffe's sum is, so that errors do not accumulate.
  vector<Dtype> output_sums_;
};

}  // namespace caffe

#endif  // CAFFE_MEAN_IOU_LAYER_HPP_
