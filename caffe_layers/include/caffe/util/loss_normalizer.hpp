// loss_param's normalization, for the losses that we implement.
#ifndef CAFFE_UTIL_LOSS_NORMALIZER_HPP_
#define CAFFE_UTIL_LOSS_NORMALIZER_HPP_

#include "caffe/proto/caffe.pb.h"

namespace caffe {

// The divisor of a summed loss. It is never 0, so the loss is 0 when no entry is counted.
inline double LossNormalizer(const LossParameter& param, double images, double entries_per_image,
                             double counted) {
  LossParameter::NormalizationMode mode = param.normalization();
  if (!param.has_normalization() && param.has_normalize()) {
    mode = param.normalize() ? LossParameter::VALID : LossParameter::BATCH_SIZE;
  }
  const double divisor = mode == LossParameter::FULL         ? images * entries_per_image
                         : mode == LossParameter::VALID      ? counted
                         : mode == LossParameter::BATCH_SIZE ? images
                                                             : 1;
  return divisor > 0 ? divisor : 1;
}

}  // namespace caffe

#endif  // CAFFE_UTIL_LOSS_NORMALIZER_HPP_
