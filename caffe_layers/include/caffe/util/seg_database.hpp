// Reads and decodes the records of a SegData database (SegDatabaseInfo in caffe.proto).
#ifndef CAFFE_UTIL_SEG_DATABASE_HPP_
#define CAFFE_UTIL_SEG_DATABASE_HPP_

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "caffe/proto/caffe.pb.h"
#include "caffe/util/image_decoding.hpp"
#include "caffe/util/label_runs.hpp"
#include "caffe/util/lmdb_reader.hpp"

namespace caffe {

struct LoadedRecord {
  SegRecord message;
  // Null in a database without labels. Every label is a class or void.
  std::shared_ptr<const LabelRuns> labels;
};

// Takes no file lock and writes nothing, so any number may be open on a read-only directory. Its
// methods are safe from any thread.
class SegDatabase {
 public:
  explicit SegDatabase(const std::string& path);

  const SegDatabaseInfo& info() const { return info_; }
  LoadedRecord ReadRecord(std::int64_t index) const;
  // Returns the BGR pixels of `region`.
  std::vector<std::uint8_t> DecodeImage(const LoadedRecord& record, ImageRegion region) const;
  // Reads the record only if it was never read before.
  bool ContainsLabel(std::int64_t index, int label) const;

 private:
  std::shared_ptr<const LabelRuns> LoadLabels(std::int64_t index, const SegRecord& message) const;

  std::string path_;
  std::unique_ptr<LmdbReader> reader_;
  SegDatabaseInfo info_;

  // The caches, by record index. They never change a result.
  mutable std::mutex cache_mutex_;
  mutable std::unordered_map<std::int64_t, std::vector<std::uint16_t>> distinct_labels_;
  mutable std::unordered_map<std::int64_t, std::shared_ptr<const LabelRuns>> cached_runs_;
  mutable size_t cached_byte_count_ = 0;
};

}  // namespace caffe

#endif  // CAFFE_UTIL_SEG_DATABASE_HPP_
