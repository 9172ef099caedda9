#include "caffe/util/image_decoding.hpp"

#include <png.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <string_view>

// This header needs <cstdio> before it.
#include <jpeglib.h>

#include "caffe/util/error.hpp"

namespace caffe {
namespace {

// Chroma upsampling treats the edge of the decoded columns as that of the image, so this many more
// are decoded on each side. It is the largest width of a JPEG's minimum coded unit.
constexpr int kJpegColumnMargin = 32;

void ThrowDecodingError(const std::string& cause) {
  REQUIRE(false) << "cannot decode the image: " << cause;
}

void RequireImageSize(int actual_height, int actual_width, int height, int width) {
  REQUIRE(actual_height == height && actual_width == width)
      << "the image is " << actual_width << "x" << actual_height << ", but the record says "
      << width << "x" << height;
}

std::string FormatJpegMessage(j_common_ptr decoder) {
  char message[JMSG_LENGTH_MAX];
  decoder->err->format_message(decoder, message);
  return message;
}

DecodedRegion DecodeJpegRegion(const std::string& file, int height, int width, ImageRegion region) {
  DecodedRegion result;
  jpeg_error_mgr error_manager;
  jpeg_decompress_struct jpeg{};
  jpeg.err = jpeg_std_error(&error_manager);
  jpeg.client_data = &result.warning;
  error_manager.error_exit = [](j_common_ptr decoder) {
    ThrowDecodingError(FormatJpegMessage(decoder));
  };
  // libjpeg calls this for the first warning only.
  error_manager.output_message = [](j_common_ptr decoder) {
    *static_cast<std::string*>(decoder->client_data) = FormatJpegMessage(decoder);
  };
  const std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> cleanup(
      &jpeg, jpeg_destroy_decompress);
  jpeg_create_decompress(&jpeg);
  jpeg_mem_src(&jpeg, reinterpret_cast<const unsigned char*>(file.data()), file.size());
  jpeg_read_header(&jpeg, TRUE);
  RequireImageSize(jpeg.image_height, jpeg.image_width, height, width);
  jpeg.out_color_space = JCS_EXT_BGR;
  jpeg.dct_method = JDCT_ISLOW;
  jpeg_start_decompress(&jpeg);

  JDIMENSION first_column = std::max(0, region.left - kJpegColumnMargin);
  JDIMENSION column_count =
      std::min(width, region.left + region.width + kJpegColumnMargin) - first_column;
  jpeg_crop_scanline(&jpeg, &first_column, &column_count);
  // Skipped rows are still entropy-decoded, but neither transformed nor converted.
  if (region.top > 0) jpeg_skip_scanlines(&jpeg, region.top);
  std::vector<JSAMPLE> row(size_t{3} * column_count);
  result.bgr.reserve(size_t{3} * region.height * region.width);
  for (int y = 0; y < region.height; ++y) {
    JSAMPROW destination = row.data();
    jpeg_read_scanlines(&jpeg, &destination, 1);
    const auto first = row.begin() + 3 * (region.left - first_column);
    result.bgr.insert(result.bgr.end(), first, first + 3 * region.width);
  }
  if (region.top + region.height == height) jpeg_finish_decompress(&jpeg);
  // Cameras write stray bytes between markers, which is a warning. So is a truncated file.
  if (result.warning.find("Premature end") != std::string::npos) ThrowDecodingError(result.warning);
  return result;
}

struct PngReader {
  ~PngReader() { png_destroy_read_struct(&png, &info, nullptr); }

  png_structp png = png_create_read_struct(
      PNG_LIBPNG_VER_STRING, nullptr,
      [](png_structp, const char* message) { ThrowDecodingError(message); },
      [](png_structp, const char*) {});
  png_infop info = png_create_info_struct(png);
};

DecodedRegion DecodePngRegion(const std::string& file, int height, int width, ImageRegion region) {
  const PngReader reader;
  std::string_view unread = file;
  png_set_read_fn(reader.png, &unread, [](png_structp png, png_bytep destination, size_t size) {
    auto* source = static_cast<std::string_view*>(png_get_io_ptr(png));
    if (size > source->size()) ThrowDecodingError("the file is truncated");
    source->remove_prefix(source->copy(reinterpret_cast<char*>(destination), size));
  });
  png_read_info(reader.png, reader.info);
  RequireImageSize(png_get_image_height(reader.png, reader.info),
                   png_get_image_width(reader.png, reader.info), height, width);
  png_set_expand(reader.png);
  png_set_scale_16(reader.png);
  png_set_strip_alpha(reader.png);
  png_set_gray_to_rgb(reader.png);
  png_set_bgr(reader.png);
  const int pass_count = png_set_interlace_handling(reader.png);
  png_read_update_info(reader.png, reader.info);

  // Each row depends on the previous one, so the rows above the region are decoded and discarded.
  const size_t row_size = size_t{3} * width;
  std::vector<png_byte> rows(row_size * region.height);
  for (int pass = 1; pass <= pass_count; ++pass) {
    for (int y = -region.top; y < (pass < pass_count ? height - region.top : region.height); ++y) {
      png_read_row(reader.png, 0 <= y && y < region.height ? &rows[y * row_size] : nullptr,
                   nullptr);
    }
  }
  DecodedRegion result;
  result.bgr.reserve(size_t{3} * region.height * region.width);
  for (int y = 0; y < region.height; ++y) {
    const auto first = rows.begin() + y * row_size + 3 * region.left;
    result.bgr.insert(result.bgr.end(), first, first + 3 * region.width);
  }
  return result;
}

}  // namespace

DecodedRegion DecodeImageRegion(const std::string& file, int height, int width,
                                ImageRegion region) {
  const bool is_png = file.rfind("\x89PNG", 0) == 0;
  return (is_png ? DecodePngRegion : DecodeJpegRegion)(file, height, width, region);
}

}  // namespace caffe
