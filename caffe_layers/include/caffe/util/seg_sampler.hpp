// Chooses the record of each SegData sample, as a function of a key and the sample's number.
#ifndef CAFFE_UTIL_SEG_SAMPLER_HPP_
#define CAFFE_UTIL_SEG_SAMPLER_HPP_

#include <cstdint>
#include <optional>
#include <vector>

#include "caffe/util/seg_database.hpp"

namespace caffe {

// A number in [0, 1) from the stream `position` under `key`.
double DrawUniform(std::uint64_t key, std::uint64_t position);

struct ClassCrop {
  std::int64_t record_index;
  int label;
};

class SegSampler {
 public:
  // `database` must outlive the sampler.
  SegSampler(const SegDataParameter& param, Phase phase, const SegDatabase& database);

  // The record in the epoch's order. Not thread-safe.
  std::int64_t GetRecordIndex(std::uint64_t key, std::int64_t sample);
  // With class_crop_probability, the class and record that replace that one. Safe from any thread.
  std::optional<ClassCrop> DrawClassCrop(std::uint64_t sample_key) const;

 private:
  const SegDatabase& database_;
  bool shuffle_;
  std::vector<double> cumulative_probabilities_;
  // The order of the records in one epoch, and that epoch's key.
  std::vector<std::uint32_t> order_;
  std::uint64_t order_key_ = 0;
};

}  // namespace caffe

#endif  // CAFFE_UTIL_SEG_SAMPLER_HPP_
