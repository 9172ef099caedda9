#include "caffe/util/seg_sampler.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "caffe/util/error.hpp"
#include "segaware/random.hpp"

namespace caffe {

double DrawUniform(std::uint64_t key, std::uint64_t position) {
  return std::ldexp(segaware::Subkey(key, position) >> 11, -53);
}

SegSampler::SegSampler(const SegDataParameter& param, Phase phase, const SegDatabase& database)
    : database_(database), shuffle_(param.has_shuffle() ? param.shuffle() : phase == TRAIN) {
  const int probability_count = param.class_crop_probability_size();
  if (phase != TRAIN || probability_count == 0) return;
  const SegDatabaseInfo& info = database.info();
  REQUIRE(info.labelled() && !info.instance_labels())
      << "class_crop_probability needs class labels, which " << param.source() << " does not have";
  REQUIRE(probability_count == info.class_name_size())
      << "class_crop_probability is given " << probability_count << " times, for "
      << info.class_name_size() << " classes";
  double sum = 0;
  for (const float probability : param.class_crop_probability()) {
    REQUIRE(probability >= 0) << "class_crop_probability must be at least 0, got " << probability;
    cumulative_probabilities_.push_back(sum += probability);
  }
  // The tolerance is for the rounding of each value to float.
  REQUIRE(sum <= 1 + 1e-6) << "the sum of class_crop_probability must be at most 1, got " << sum;
}

std::int64_t SegSampler::GetRecordIndex(std::uint64_t key, std::int64_t sample) {
  const std::int64_t count = database_.info().count();
  if (!shuffle_) return sample % count;
  const std::uint64_t epoch_key = segaware::Subkey(key, sample / count);
  if (order_.empty() || epoch_key != order_key_) {
    order_key_ = epoch_key;
    order_.resize(count);
    std::iota(order_.begin(), order_.end(), 0);
    // std::shuffle's order differs between standard libraries.
    for (std::int64_t i = 1; i < count; ++i) {
      std::swap(order_[i], order_[segaware::Subkey(epoch_key, i) % (i + 1)]);
    }
  }
  return order_[sample % count];
}

std::optional<ClassCrop> SegSampler::DrawClassCrop(std::uint64_t sample_key) const {
  const auto& sums = cumulative_probabilities_;
  const auto entry = std::upper_bound(sums.begin(), sums.end(), DrawUniform(sample_key, 0));
  if (entry == sums.end()) return std::nullopt;
  const int label = entry - sums.begin();
  // Rejection sampling needs no index, which would take a pass over all labels before the first
  // update. After `count` random attempts, a linear search from the last one ensures termination.
  const std::int64_t count = database_.info().count();
  for (std::int64_t attempt = 1, index = 0; attempt < 2 * count; ++attempt) {
    index = (attempt <= count ? segaware::Subkey(sample_key, attempt) : index + 1) % count;
    if (database_.ContainsLabel(index, label)) return ClassCrop{index, label};
  }
  return std::nullopt;
}

}  // namespace caffe
