#include "caffe/util/lmdb_reader.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "caffe/util/error.hpp"

namespace caffe {
namespace {

// MDB_page and MDB_meta of LMDB's mdb.c.
struct LmdbPageHeader {
  std::uint64_t number;
  std::uint16_t padding, flags, lower, upper;
};
struct LmdbTree {
  std::uint32_t page_size;
  std::uint16_t flags, depth;
  std::uint64_t page_counts[3], entry_count, root;
};
struct LmdbMeta {
  LmdbPageHeader header;
  std::uint32_t magic, version;
  std::uint64_t address, map_size;
  LmdbTree free_tree, main_tree;
  std::uint64_t last_page, transaction;
};
// MDB_node. In a branch page, `size` and `flags` are the low and high bits of a page number.
struct LmdbNode {
  std::uint32_t size;
  std::uint16_t flags, key_size;
};

constexpr std::uint32_t kLmdbMagic = 0xBEEFC0DE, kLmdbVersion = 1;
constexpr int kBranchPage = 1, kLeafPage = 2, kOverflowNode = 1, kMaxTreeDepth = 32;

template <typename Struct>
Struct UnpackStruct(const std::string& page, std::size_t offset) {
  RequireIntact(offset + sizeof(Struct) <= page.size(), "an offset is outside its page");
  Struct result;
  std::memcpy(&result, page.data() + offset, sizeof(Struct));
  return result;
}

}  // namespace

void RequireIntact(bool is_intact, const std::string& cause) {
  REQUIRE(is_intact) << "the database is corrupt (" << cause << "). Copy or build it again.";
}

LmdbReader::LmdbReader(const std::string& path)
    : file_(std::fopen(path.c_str(), "rbe"), std::fclose) {
  struct stat status;
  REQUIRE(file_ && fstat(fileno(file_.get()), &status) == 0) << std::strerror(errno);
  file_size_ = status.st_size;
  const auto read_meta = [this](std::uint64_t offset) {
    const auto meta = UnpackStruct<LmdbMeta>(ReadBytes({offset, sizeof(LmdbMeta)}), 0);
    const std::uint32_t page_size = meta.free_tree.page_size;
    RequireIntact(meta.magic == kLmdbMagic && meta.version == kLmdbVersion &&
                      page_size >= sizeof(LmdbMeta) && page_size <= 1 << 16 &&
                      meta.main_tree.depth <= kMaxTreeDepth,
                  "the header is not that of LMDB 0.9");
    return meta;
  };
  const LmdbMeta first = read_meta(0), second = read_meta(first.free_tree.page_size);
  const LmdbTree tree = (second.transaction > first.transaction ? second : first).main_tree;
  page_size_ = first.free_tree.page_size;
  if (tree.depth > 0) IndexPage(tree.root, tree.depth);
  RequireIntact(extents_.size() == tree.entry_count, "the entry count is wrong");
}

std::optional<std::string> LmdbReader::ReadValue(const std::string& key) const {
  const auto entry = extents_.find(key);
  if (entry == extents_.end()) return std::nullopt;
  return ReadBytes(entry->second);
}

std::string LmdbReader::ReadBytes(Extent extent) const {
  RequireIntact(extent.offset + extent.size <= file_size_, "the file is truncated");
  std::string bytes(extent.size, '\0');
  const ssize_t count = pread(fileno(file_.get()), bytes.data(), bytes.size(), extent.offset);
  REQUIRE(count >= 0) << "cannot read the database: " << std::strerror(errno);
  RequireIntact(std::uint64_t(count) == extent.size, "the file is truncated");
  return bytes;
}

void LmdbReader::IndexPage(std::uint64_t page_number, int depth) {
  const std::string cause = "page " + std::to_string(page_number) + " is invalid";
  const std::string page = ReadBytes({page_number * page_size_, page_size_});
  const auto header = UnpackStruct<LmdbPageHeader>(page, 0);
  RequireIntact(header.number == page_number && header.lower > sizeof(header) &&
                    header.flags & (depth > 1 ? kBranchPage : kLeafPage),
                cause);
  for (std::size_t pointer = sizeof(header); pointer < header.lower; pointer += 2) {
    const std::size_t node_offset = UnpackStruct<std::uint16_t>(page, pointer);
    const auto node = UnpackStruct<LmdbNode>(page, node_offset);
    if (depth > 1) {
      IndexPage(node.size | std::uint64_t{node.flags} << 32, depth - 1);
      continue;
    }
    const std::size_t key_offset = node_offset + sizeof(node), key_end = key_offset + node.key_size;
    RequireIntact(key_end <= page.size(), cause);
    Extent extent{page_number * page_size_ + key_end, node.size};
    if (node.flags & kOverflowNode) {
      const auto overflow_page = UnpackStruct<std::uint64_t>(page, key_end);
      RequireIntact(overflow_page < file_size_ / page_size_, "the file is truncated");
      extent.offset = overflow_page * page_size_ + sizeof(header);
    }
    RequireIntact(extent.offset + extent.size <= file_size_, "the file is truncated");
    RequireIntact(extents_.emplace(page.substr(key_offset, node.key_size), extent).second, cause);
  }
}

}  // namespace caffe
