// Decodes a rectangle of a JPEG or PNG file. Its pixels equal those of the whole decoded image.
#ifndef CAFFE_UTIL_IMAGE_DECODING_HPP_
#define CAFFE_UTIL_IMAGE_DECODING_HPP_

#include <cstdint>
#include <string>
#include <vector>

namespace caffe {

struct ImageRegion {
  int top, left, height, width;
};

struct DecodedRegion {
  std::vector<std::uint8_t> bgr;  // height x width x 3.
  std::string warning;            // The JPEG decoder's first warning, if any.
};

// `height` and `width` are the expected size of the whole image. The rows below `region` are not
// read, so corruption there is not detected.
DecodedRegion DecodeImageRegion(const std::string& file, int height, int width, ImageRegion region);

}  // namespace caffe

#endif  // CAFFE_UTIL_IMAGE_DECODING_HPP_
