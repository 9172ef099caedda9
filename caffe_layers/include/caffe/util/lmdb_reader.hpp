// Reads an LMDB 0.9 file (64-bit, little-endian) with bounds checks. liblmdb maps the file and
// trusts its offsets, so a corrupt page ends the process with SIGBUS. The Python counterpart is
// segaware/data/lmdb_reader.py.
#ifndef CAFFE_UTIL_LMDB_READER_HPP_
#define CAFFE_UTIL_LMDB_READER_HPP_

#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>

namespace caffe {

// Reports a corrupt database unless `is_intact`.
void RequireIntact(bool is_intact, const std::string& cause);

class LmdbReader {
 public:
  // Validates every branch and leaf page, and indexes the keys.
  explicit LmdbReader(const std::string& path);

  std::size_t entry_count() const { return extents_.size(); }
  // Safe from any thread.
  std::optional<std::string> ReadValue(const std::string& key) const;

 private:
  struct Extent {
    std::uint64_t offset, size;
  };

  std::string ReadBytes(Extent extent) const;
  void IndexPage(std::uint64_t page_number, int depth);

  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::uint64_t file_size_ = 0, page_size_ = 0;
  std::unordered_map<std::string, Extent> extents_;
};

}  // namespace caffe

#endif  // CAFFE_UTIL_LMDB_READER_HPP_
