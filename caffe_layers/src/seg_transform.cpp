#include "caffe/util/seg_transform.hpp"

#include <algorithm>
#include <cmath>

#include "caffe/util/error.hpp"
#include "caffe/util/seg_sampler.hpp"
#include "segaware/random.hpp"

namespace caffe {
namespace {

constexpr unsigned kMaxCropSize = 16384;

enum TransformDraw { kScale, kTop, kLeft, kMirror, kAnchor };

// The input of one output row or column: the image blends low and high, and labels take nearest.
struct AxisSample {
  int low, high, nearest;
  float weight;

  float Blend(const std::uint8_t* channel) const {
    return channel[3 * low] + weight * (channel[3 * high] - channel[3 * low]);
  }
};

// One axis of a crop. It reads `extent` input pixels from `offset`, which its indices start at.
struct CroppedAxis {
  int offset, extent;
  std::vector<AxisSample> samples;
};

// `position`, in [0, 1), selects the crop's offset, or else the crop is centered. With an `anchor`,
// it selects that input pixel's offset within the crop, as far as the crop stays in the image.
CroppedAxis CropAxis(int size, double scale, int crop_size, std::optional<double> position,
                     std::optional<int> anchor) {
  const int scaled_size = std::max<long>(1, std::lround(size * scale));
  const int count = crop_size > 0 ? std::min(crop_size, scaled_size) : scaled_size;
  int first = position ? *position * (scaled_size - count + 1) : (scaled_size - count) / 2;
  if (position && anchor) {
    const int scaled_anchor = (*anchor + 0.5) * scaled_size / size;
    first = std::clamp(scaled_anchor - int(*position * count), 0, scaled_size - count);
  }
  CroppedAxis axis{};
  for (int i = first; i < first + count; ++i) {
    // Pixel centers correspond, so neither the image nor the labels are shifted.
    const double source = std::clamp((i + 0.5) * size / scaled_size - 0.5, 0.0, size - 1.0);
    const int low = source, high = std::min(low + 1, size - 1);
    if (i == first) axis.offset = low;
    axis.extent = high - axis.offset + 1;
    axis.samples.push_back({low - axis.offset, high - axis.offset, int(source + 0.5) - axis.offset,
                            float(source - low)});
  }
  return axis;
}

}  // namespace

SegTransform::SegTransform(const LayerParameter& param, Phase phase)
    : is_random_(phase == TRAIN),
      mirror_(is_random_ && param.transform_param().mirror()),
      min_scale_(param.seg_data_param().min_scale()),
      max_scale_(param.seg_data_param().max_scale()),
      value_scale_(param.transform_param().scale()) {
  const TransformationParameter& transform = param.transform_param();
  REQUIRE(!transform.has_mean_file())
      << "images differ in size, so use mean_value instead of mean_file";
  REQUIRE(!transform.force_gray()) << "force_gray is not supported: images are always BGR";
  const unsigned height = param.seg_data_param().crop_height(),
                 width = param.seg_data_param().crop_width();
  REQUIRE((height > 0) == (width > 0))
      << "crop_height and crop_width must both be set, or neither; got " << height << " and "
      << width;
  REQUIRE(height == 0 || transform.crop_size() == 0)
      << "set either crop_size, or crop_height and crop_width";
  REQUIRE(std::max({transform.crop_size(), height, width}) <= kMaxCropSize)
      << "crop_size, crop_height and crop_width must be at most " << kMaxCropSize;
  crop_height_ = std::max(height, transform.crop_size());
  crop_width_ = std::max(width, transform.crop_size());
  REQUIRE(0 < min_scale_ && min_scale_ <= max_scale_ && max_scale_ <= 16)
      << "the scales must satisfy 0 < min_scale <= max_scale <= 16, got " << min_scale_ << " and "
      << max_scale_;
  const int mean_count = transform.mean_value_size();
  REQUIRE(mean_count <= 1 || mean_count == 3)
      << "expected 0, 1 or 3 values of mean_value, got " << mean_count;
  for (int c = 0; mean_count > 0 && c < 3; ++c) mean_[c] = transform.mean_value(c % mean_count);
}

template <typename Dtype>
TransformedPair<Dtype> SegTransform::LoadSample(const SegDatabase& database,
                                                std::int64_t record_index,
                                                std::optional<int> crop_class,
                                                std::uint64_t key) const {
  const LoadedRecord record = database.ReadRecord(record_index);
  const int height = record.message.height(), width = record.message.width();
  std::optional<int> anchor_row, anchor_column;
  if (crop_class) {
    const int anchor = record.labels->ChoosePixel(*crop_class, segaware::Subkey(key, kAnchor));
    anchor_row = anchor / width;
    anchor_column = anchor % width;
  }
  const auto draw_position = [&](TransformDraw draw) {
    return is_random_ ? std::optional(DrawUniform(key, draw)) : std::nullopt;
  };
  const double scale =
      is_random_ ? min_scale_ + DrawUniform(key, kScale) * (max_scale_ - min_scale_) : 1;
  const CroppedAxis rows = CropAxis(height, scale, crop_height_, draw_position(kTop), anchor_row);
  CroppedAxis columns = CropAxis(width, scale, crop_width_, draw_position(kLeft), anchor_column);
  if (mirror_ && DrawUniform(key, kMirror) < 0.5) {
    std::reverse(columns.samples.begin(), columns.samples.end());
  }
  const std::vector<std::uint8_t> bgr =
      database.DecodeImage(record, {rows.offset, columns.offset, rows.extent, columns.extent});

  TransformedPair<Dtype> result;
  result.height = has_crop() ? crop_height_ : rows.samples.size();
  result.width = has_crop() ? crop_width_ : columns.samples.size();
  const size_t plane = size_t(result.height) * result.width;
  result.image.assign(3 * plane, 0);
  result.labels.assign(plane, database.info().void_label());
  std::vector<std::uint16_t> row_labels(columns.extent);
  for (size_t i = 0; i < rows.samples.size(); ++i) {
    const AxisSample row = rows.samples[i];
    const std::uint8_t* above = &bgr[size_t{3} * row.low * columns.extent];
    const std::uint8_t* below = &bgr[size_t{3} * row.high * columns.extent];
    if (record.labels) {
      record.labels->CopyLabels((rows.offset + row.nearest) * width + columns.offset,
                                columns.extent, row_labels.data());
    }
    for (size_t j = 0, index = i * result.width; j < columns.samples.size(); ++j, ++index) {
      const AxisSample column = columns.samples[j];
      for (int c = 0; c < 3; ++c) {
        const float upper = column.Blend(above + c), lower = column.Blend(below + c);
        const Dtype value = upper + row.weight * (lower - upper);
        result.image[c * plane + index] = (value - mean_[c]) * value_scale_;
      }
      if (record.labels) result.labels[index] = row_labels[column.nearest];
    }
  }
  return result;
}

template TransformedPair<float> SegTransform::LoadSample(const SegDatabase&, std::int64_t,
                                                         std::optional<int>, std::uint64_t) const;
template TransformedPair<double> SegTransform::LoadSample(const SegDatabase&, std::int64_t,
                                                          std::optional<int>, std::uint64_t) const;

}  // namespace caffe
