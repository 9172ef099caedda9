// One random scale, crop and mirror for an image and its labels.
#ifndef CAFFE_UTIL_SEG_TRANSFORM_HPP_
#define CAFFE_UTIL_SEG_TRANSFORM_HPP_

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "caffe/util/seg_database.hpp"

namespace caffe {

template <typename Dtype>
struct TransformedPair {
  int height = 0, width = 0;
  std::vector<Dtype> image, labels;
};

class SegTransform {
 public:
  SegTransform(const LayerParameter& param, Phase phase);

  bool has_crop() const { return crop_height_ > 0; }

  // `key` determines every random choice. With a `crop_class`, which the record must have, the crop
  // covers one of its pixels. Where the image is smaller than the crop, the rest is the mean color
  // and void. Only the region that the crop samples is decoded.
  template <typename Dtype>
  TransformedPair<Dtype> LoadSample(const SegDatabase& database, std::int64_t record_index,
                                    std::optional<int> crop_class, std::uint64_t key) const;

 private:
  bool is_random_, mirror_;
  int crop_height_, crop_width_;
  double min_scale_, max_scale_;
  float value_scale_;
  std::array<float, 3> mean_{};
};

}  // namespace caffe

#endif  // CAFFE_UTIL_SEG_TRANSFORM_HPP_
