#include "caffe/util/seg_database.hpp"

#include <zlib.h>

#include <algorithm>
#include <climits>
#include <cstring>

#include "caffe/util/error.hpp"
#include "caffe/util/format.hpp"

namespace caffe {
namespace {

// Version 1 has no checksums.
constexpr unsigned kDatabaseFormatVersion = 2;
// A zlib stream cannot be decoded from the middle, so the labels of large images are cached.
constexpr int kMinCachedPixelCount = 1 << 20;
constexpr size_t kMaxCachedByteCount = size_t{128} << 20;

const unsigned char* GetBytes(const std::string& text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

// A value ends with protobuf field 15, a fixed32: the CRC-32 of the key and the preceding bytes.
void VerifyChecksum(const std::string& key, const std::string& value) {
  constexpr char kChecksumTag = 15 << 3 | 5;
  std::uint32_t stored = 0;
  const std::string cause = "the checksum of entry " + key + " is wrong";
  RequireIntact(value.size() > sizeof(stored), cause);
  const size_t payload_size = value.size() - sizeof(stored) - 1;
  std::memcpy(&stored, value.data() + payload_size + 1, sizeof(stored));
  const uLong actual =
      crc32_z(crc32_z(0, GetBytes(key), key.size()), GetBytes(value), payload_size);
  RequireIntact(value[payload_size] == kChecksumTag && stored == actual, cause);
}

}  // namespace

SegDatabase::SegDatabase(const std::string& path) : path_(path) {
  const ErrorContext context("database", path_);
  reader_ = std::make_unique<LmdbReader>(path + "/data.mdb");
  const std::optional<std::string> value = reader_->ReadValue("info");
  REQUIRE(value || reader_->ReadValue(format_int(0, 10)))
      << "this LMDB was not made by `segaware data build`";
  RequireIntact(value && info_.ParseFromString(*value) && info_.format_version() > 0,
                "entry info is missing or invalid");
  REQUIRE(info_.format_version() <= kDatabaseFormatVersion)
      << "its format version is " << info_.format_version()
      << ", and this segaware reads up to version " << kDatabaseFormatVersion
      << "; upgrade segaware";
  if (info_.format_version() > 1) VerifyChecksum("info", *value);
  REQUIRE(info_.count() > 0) << "it is empty";
  RequireIntact(info_.count() < reader_->entry_count(), "some records are missing");
}

LoadedRecord SegDatabase::ReadRecord(std::int64_t index) const {
  const ErrorContext database_context("database", path_);
  LoadedRecord record;
  SegRecord& message = record.message;
  const std::string key = format_int(index, 10);
  const std::optional<std::string> value = reader_->ReadValue(key);
  RequireIntact(value.has_value(), "entry " + key + " is missing");
  if (info_.format_version() > 1) VerifyChecksum(key, *value);
  RequireIntact(message.ParseFromString(*value), "entry " + key + " is invalid");
  const ErrorContext record_context("record", message.id());
  const std::uint64_t pixel_count = std::uint64_t{message.height()} * message.width();
  REQUIRE(0 < pixel_count && pixel_count <= INT_MAX / 3)
      << "its size, " << message.width() << "x" << message.height() << ", is empty or too large";
  if (info_.labelled()) record.labels = LoadLabels(index, message);
  return record;
}

std::shared_ptr<const LabelRuns> SegDatabase::LoadLabels(std::int64_t index,
                                                         const SegRecord& message) const {
  {
    const std::lock_guard lock(cache_mutex_);
    if (const auto entry = cached_runs_.find(index); entry != cached_runs_.end()) {
      return entry->second;
    }
  }
  const int pixel_count = message.height() * message.width();
  const auto runs = std::make_shared<const LabelRuns>(message.labels(), pixel_count);
  const unsigned class_count = info_.class_name_size(), void_label = info_.void_label();
  for (const unsigned label : runs->labels()) {
    REQUIRE(info_.instance_labels() || label < class_count || label == void_label)
        << "label " << label << " is out of range: there are " << class_count
        << " classes, and void is " << void_label;
  }
  const std::lock_guard lock(cache_mutex_);
  distinct_labels_.try_emplace(index, runs->labels());
  if (pixel_count >= kMinCachedPixelCount &&
      cached_byte_count_ + runs->byte_count() <= kMaxCachedByteCount &&
      cached_runs_.try_emplace(index, runs).second) {
    cached_byte_count_ += runs->byte_count();
  }
  return runs;
}

std::vector<std::uint8_t> SegDatabase::DecodeImage(const LoadedRecord& record,
                                                   ImageRegion region) const {
  const SegRecord& message = record.message;
  const ErrorContext database_context("database", path_), record_context("record", message.id());
  return DecodeImageRegion(message.image(), message.height(), message.width(), region).bgr;
}

bool SegDatabase::ContainsLabel(std::int64_t index, int label) const {
  std::unique_lock lock(cache_mutex_);
  if (!distinct_labels_.count(index)) {
    lock.unlock();
    ReadRecord(index);
    lock.lock();
  }
  const std::vector<std::uint16_t>& labels = distinct_labels_.at(index);
  return std::binary_search(labels.begin(), labels.end(), label);
}

}  // namespace caffe
