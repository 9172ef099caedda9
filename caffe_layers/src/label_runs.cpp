#include "caffe/util/label_runs.hpp"

#include <zlib.h>

#include <algorithm>
#include <bitset>
#include <cstring>
#include <memory>

#include "caffe/util/error.hpp"

namespace caffe {
namespace {

constexpr int kInflateBufferLength = 1 << 16, kRunBlockLength = 16;

// The index of the first element after `begin` that differs from it, or else `end`.
int FindRunEnd(const std::uint16_t* values, int begin, int end) {
  int index = begin + 1;
  while (index + kRunBlockLength <= end &&
         std::memcmp(values + index - 1, values + index, kRunBlockLength * sizeof(*values)) == 0) {
    index += kRunBlockLength;
  }
  while (index < end && values[index] == values[begin]) ++index;
  return index;
}

}  // namespace

LabelRuns::LabelRuns(const std::string& stream, int pixel_count) {
  z_stream inflater{};
  inflater.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(stream.data()));
  inflater.avail_in = stream.size();
  int status = inflateInit(&inflater);
  const std::unique_ptr<z_stream, int (*)(z_streamp)> cleanup(&inflater, inflateEnd);
  std::vector<std::uint16_t> buffer(kInflateBufferLength);
  std::bitset<1 << 16> is_present;
  const uLong expected_size = pixel_count * sizeof(std::uint16_t);
  while (status == Z_OK && inflater.total_out <= expected_size) {
    const int offset = inflater.total_out / sizeof(std::uint16_t);
    inflater.next_out = reinterpret_cast<Bytef*>(buffer.data());
    inflater.avail_out = buffer.size() * sizeof(std::uint16_t);
    status = inflate(&inflater, Z_NO_FLUSH);
    const int length = inflater.total_out / sizeof(std::uint16_t) - offset;
    for (int begin = 0, end; begin < length; begin = end) {
      end = FindRunEnd(buffer.data(), begin, length);
      runs_.push_back({offset + end, buffer[begin]});
      if (!is_present[buffer[begin]]) labels_.push_back(buffer[begin]);
      is_present[buffer[begin]] = true;
    }
  }
  REQUIRE(status == Z_STREAM_END && inflater.total_out == expected_size)
      << "the labels are damaged or of the wrong size";
  runs_.shrink_to_fit();
  std::sort(labels_.begin(), labels_.end());
}

void LabelRuns::CopyLabels(int first, int count, std::uint16_t* destination) const {
  auto run = std::partition_point(runs_.begin(), runs_.end(),
                                  [first](const Run& other) { return other.end <= first; });
  for (int index = first; index < first + count; index = run++->end) {
    destination = std::fill_n(destination, std::min(run->end, first + count) - index, run->label);
  }
}

int LabelRuns::ChoosePixel(int label, std::uint64_t key) const {
  int pixel_count = 0, begin = 0;
  for (const Run& run : runs_) {
    if (run.label == label) pixel_count += run.end - begin;
    begin = run.end;
  }
  CHECK_GT(pixel_count, 0);
  int remaining = key % pixel_count;
  begin = 0;
  for (auto run = runs_.begin();; begin = run++->end) {
    if (run->label != label) continue;
    if (remaining < run->end - begin) return begin + remaining;
    remaining -= run->end - begin;
  }
}

}  // namespace caffe
