// Validation shared by the losses that take class scores and labels.
#ifndef CAFFE_UTIL_CLASSIFICATION_HPP_
#define CAFFE_UTIL_CLASSIFICATION_HPP_

#include <string>

#include "caffe/blob.hpp"
#include "caffe/util/error.hpp"
#include "segaware/kernels.hpp"

namespace caffe {

// Reads softmax_param's axis and loss_param's ignore_label.
template <typename Dtype>
segaware::Classification GetClassificationShape(const LayerParameter& param,
                                                const Blob<Dtype>& scores,
                                                const Blob<Dtype>& labels) {
  const int axis = scores.CanonicalAxisIndex(param.softmax_param().axis());
  const segaware::Classification shape{
      scores.count(0, axis), scores.shape(axis), scores.count(axis + 1),
      param.loss_param().has_ignore_label(), param.loss_param().ignore_label()};
  REQUIRE(shape.classes > 0 && labels.count() == shape.images * shape.pixels)
      << "there must be one label for each prediction, but the scores are " << scores.shape_string()
      << " and the labels " << labels.shape_string();
  return shape;
}

inline void RequireValidLabels(const segaware::Classification& shape,
                               const segaware::ClassificationLoss& loss) {
  REQUIRE(!loss.has_bad_label) << "label " << loss.bad_label << " is out of range: the net has "
                               << shape.classes << " classes, 0 to " << shape.classes - 1
                               << ", and "
                               << (shape.has_ignore_label
                                       ? "ignores " + std::to_string(shape.ignore_label)
                                       : "no ignore_label");
}

}  // namespace caffe

#endif  // CAFFE_UTIL_CLASSIFICATION_HPP_
