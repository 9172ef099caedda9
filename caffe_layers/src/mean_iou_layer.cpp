#include "caffe/layers/mean_iou_layer.hpp"

#include <algorithm>

#include "caffe/util/seg_database.hpp"
#include "caffe/util/windows.hpp"

namespace caffe {

template <typename Dtype>
MeanIoULayer<Dtype>::~MeanIoULayer() {
  LOG_IF(WARNING, image_count_ > 0)
      << "Layer " << this->layer_param_.name() << " stopped after " << image_count_ << " of "
      << database_info_.count() << " images, so its average is not the score of the database. "
      << "Set -iterations or test_iter to " << database_info_.count() << ".";
}

template <typename Dtype>
void MeanIoULayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  RequireNotInPlace(bottom, top);
  const string& source = this->layer_param_.seg_data_param().source();
  REQUIRE(!source.empty()) << "seg_data_param needs the source that the SegData layer reads";
  database_info_ = SegDatabase(source).info();
  REQUIRE(database_info_.labelled() && !database_info_.instance_labels())
      << source << " has no class labels";
  ResetCounts();
}

template <typename Dtype>
void MeanIoULayer<Dtype>::Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  const Blob<Dtype>&scores = *bottom[0], &labels = *bottom[1];
  RequireImages(scores, "scores");
  RequireImages(labels, "labels");
  REQUIRE(labels.num() == 1 && labels.channels() == 1)
      << "the labels must be 1 x 1 x H x W (batch_size 1), got " << labels.shape_string();
  REQUIRE(scores.channels() == database_info_.class_name_size())
      << "the scores have " << scores.channels() << " channels, but the database has "
      << database_info_.class_name_size() << " classes";
  REQUIRE(scores.num() == 1 && scores.height() == labels.height() &&
          scores.width() == labels.width())
      << "the scores must have the size of the labels, " << labels.shape_string() << ", got "
      << scores.shape_string();
  for (Blob<Dtype>* blob : top) blob->Reshape(vector<int>());
}

template <typename Dtype>
void MeanIoULayer<Dtype>::CountPixels(const Blob<Dtype>& scores, const Blob<Dtype>& labels) {
  const int class_count = scores.channels(), pixel_count = labels.count();
  const Dtype *score_data = scores.cpu_data(), *label_data = labels.cpu_data();
  for (int pixel = 0; pixel < pixel_count; ++pixel) {
    const Dtype label = label_data[pixel];
    if (label == Dtype(database_info_.void_label())) continue;
    REQUIRE(label >= 0 && label < class_count)
        << "label " << label << " is neither a class index below " << class_count
        << " nor the void label " << database_info_.void_label();
    const Dtype* pixel_scores = score_data + pixel;
    int prediction = 0;
    for (int c = 1; c < class_count; ++c) {
      if (pixel_scores[c * pixel_count] > pixel_scores[prediction * pixel_count]) prediction = c;
    }
    ++class_counts_[int(label)].labeled;
    ++class_counts_[prediction].predicted;
    class_counts_[prediction].intersection += prediction == int(label);
  }
}

template <typename Dtype>
void MeanIoULayer<Dtype>::Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  CountPixels(*bottom[0], *bottom[1]);
  ++image_count_;
  double iou_sum = 0, present_count = 0, correct_count = 0, labeled_count = 0;
  for (const ClassCounts& counts : class_counts_) {
    if (!counts.is_present()) continue;
    iou_sum += counts.ComputeIoU();
    present_count += 1;
    correct_count += counts.intersection;
    labeled_count += counts.labeled;
  }
  // The metrics are 0 until the first labeled pixel, since a NaN would remain in Caffe's sum.
  const double metrics[] = {iou_sum / std::max(present_count, 1.0),
                            correct_count / std::max(labeled_count, 1.0)};
  for (size_t i = 0; i < top.size(); ++i) {
    const Dtype output = image_count_ * metrics[i] - output_sums_[i];
    top[i]->mutable_cpu_data()[0] = output;
    output_sums_[i] += output;
  }
  if (image_count_ == database_info_.count()) {
    LogClassIoU();
    ResetCounts();
  }
}

template <typename Dtype>
void MeanIoULayer<Dtype>::Backward_cpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                                       const Blobs<Dtype>& bottom) {
  REQUIRE(!propagate_down[0] && !propagate_down[1]) << "has no gradient, so it cannot be a loss";
}

template <typename Dtype>
void MeanIoULayer<Dtype>::LogClassIoU() const {
  for (size_t c = 0; c < class_counts_.size(); ++c) {
    LOG_IF(INFO, class_counts_[c].is_present())
        << "    IoU of " << database_info_.class_name(c) << ": " << class_counts_[c].ComputeIoU();
  }
}

template <typename Dtype>
void MeanIoULayer<Dtype>::ResetCounts() {
  class_counts_.assign(database_info_.class_name_size(), ClassCounts());
  output_sums_.assign(MaxTopBlobs(), 0);
  image_count_ = 0;
}

INSTANTIATE_CLASS(MeanIoULayer);
REGISTER_LAYER_CLASS(MeanIoU);

}  // namespace caffe
