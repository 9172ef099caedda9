// A label image in run-length encoding, which is small enough to cache.
#ifndef CAFFE_UTIL_LABEL_RUNS_HPP_
#define CAFFE_UTIL_LABEL_RUNS_HPP_

#include <cstdint>
#include <string>
#include <vector>

namespace caffe {

class LabelRuns {
 public:
  // Decodes SegRecord's `labels`, a zlib stream of `pixel_count` values.
  LabelRuns(const std::string& stream, int pixel_count);

  size_t byte_count() const { return runs_.size() * sizeof(Run); }
  // The distinct labels, in increasing order.
  const std::vector<std::uint16_t>& labels() const { return labels_; }

  // Writes the labels of `count` pixels, from the row-major index `first`.
  void CopyLabels(int first, int count, std::uint16_t* destination) const;
  // The row-major index of one of the pixels that have `label`, chosen uniformly by `key`.
  int ChoosePixel(int label, std::uint64_t key) const;

 private:
  struct Run {
    int end;  // The index after its last pixel.
    std::uint16_t label;
  };

  std::vector<Run> runs_;
  std::vector<std::uint16_t> labels_;
};

}  // namespace caffe

#endif  // CAFFE_UTIL_LABEL_RUNS_HPP_
