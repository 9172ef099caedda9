#include "caffe/util/windows.hpp"

#include <array>
#include <climits>
#include <cmath>
#include <optional>

namespace caffe {
namespace {

using Pair = std::array<unsigned, 2>;

// Large enough for any image, and small enough that a window's arithmetic fits an int.
constexpr unsigned kMaxWindowSetting = 1 << 14;

Pair RequireInRange(const char* message, const char* name, Pair pair, unsigned minimum) {
  for (const unsigned value : pair) {
    REQUIRE(value >= minimum && value <= kMaxWindowSetting)
        << message << " requires " << name << " from " << minimum << " to " << kMaxWindowSetting
        << " on each axis, got " << value;
  }
  return pair;
}

// One setting for y and x: given once, once for each axis, or in its _h and _w fields.
Pair ParseAxisPair(const char* name, const google::protobuf::RepeatedField<unsigned>& values,
                   std::optional<Pair> by_name, unsigned fallback, unsigned minimum) {
  REQUIRE(values.size() <= 2) << name << " is given " << values.size()
                              << " times, but there are two spatial axes";
  REQUIRE(values.empty() || !by_name) << "set " << name << " or its _h and _w fields, not both";
  const Pair pair = values.empty() ? by_name.value_or(Pair{fallback, fallback})
                                   : Pair{*values.begin(), *values.rbegin()};
  return RequireInRange("convolution_param", name, pair, minimum);
}

std::optional<Pair> MakeOptionalPair(bool is_set, unsigned height, unsigned width) {
  return is_set ? std::optional(Pair{height, width}) : std::nullopt;
}

// One setting of a pooling_param: given once, or in both its _h and _w fields.
Pair ParsePoolingPair(const char* name, bool has_value, unsigned value, int fields, Pair by_name,
                      unsigned minimum) {
  REQUIRE(fields == 0 || (fields == 2 && !has_value))
      << "set either " << name << " or both of its _h and _w fields";
  return RequireInRange("pooling_param", name, fields ? by_name : Pair{value, value}, minimum);
}

segaware::Window ParsePoolingWindow(const PoolingParameter& p, int height, int width) {
  const Pair stride =
      ParsePoolingPair("stride", p.has_stride(), p.stride(), p.has_stride_h() + p.has_stride_w(),
                       {p.stride_h(), p.stride_w()}, 1);
  const Pair pad = ParsePoolingPair("pad", p.has_pad(), p.pad(), p.has_pad_h() + p.has_pad_w(),
                                    {p.pad_h(), p.pad_w()}, 0);
  const int kernel_fields = p.has_kernel_h() + p.has_kernel_w();
  if (p.global_pooling()) {
    REQUIRE(!p.has_kernel_size() && kernel_fields == 0 && stride == (Pair{1, 1}) &&
            pad == (Pair{0, 0}))
        << "global_pooling takes no kernel_size, stride or pad";
    return {{height, height}, {width, width}};
  }
  const Pair kernel = ParsePoolingPair("kernel_size", p.has_kernel_size(), p.kernel_size(),
                                       kernel_fields, {p.kernel_h(), p.kernel_w()}, 1);
  REQUIRE(pad[0] < kernel[0] && pad[1] < kernel[1]) << "pad must be less than kernel_size";
  return {{height, int(kernel[0]), int(stride[0]), int(pad[0])},
          {width, int(kernel[1]), int(stride[1]), int(pad[1])}};
}

// As upstream's Pooling, which drops a last window that misses the image only if either axis is
// padded.
int ComputePooledSize(const segaware::Axis& axis, bool round_up, bool padded) {
  const double steps = double(axis.size + 2 * axis.pad - axis.kernel) / axis.stride;
  const int last = round_up ? std::ceil(steps) : std::floor(steps);
  return padded && axis.input(last, 0) >= axis.size ? last : last + 1;
}

void RequirePaddedSizeFits(const segaware::Window& window) {
  const auto padded = [](const segaware::Axis& axis) {
    return axis.size + 2 * segaware::Index{axis.pad};
  };
  REQUIRE(padded(window.y) * padded(window.x) <= INT_MAX)
      << "the padded input exceeds INT_MAX pixels";
}

}  // namespace

segaware::Window ParseWindow(const ConvolutionParameter& p) {
  REQUIRE(p.axis() == 1 || p.axis() == -3) << "the channels must be axis 1, got " << p.axis();
  const Pair kernel = ParseAxisPair(
      "kernel_size", p.kernel_size(),
      MakeOptionalPair(p.has_kernel_h() || p.has_kernel_w(), p.kernel_h(), p.kernel_w()), 0, 1);
  const Pair stride = ParseAxisPair(
      "stride", p.stride(),
      MakeOptionalPair(p.has_stride_h() || p.has_stride_w(), p.stride_h(), p.stride_w()), 1, 1);
  const Pair pad = ParseAxisPair(
      "pad", p.pad(), MakeOptionalPair(p.has_pad_h() || p.has_pad_w(), p.pad_h(), p.pad_w()), 0, 0);
  const Pair dilation = ParseAxisPair("dilation", p.dilation(), std::nullopt, 1, 1);
  const auto axis = [&](int i) {
    return segaware::Axis{1, int(kernel[i]), int(stride[i]), int(pad[i]), int(dilation[i])};
  };
  return {axis(0), axis(1)};
}

segaware::Window BindWindow(segaware::Window window, int height, int width) {
  window.y.size = height;
  window.x.size = width;
  const segaware::Index padded_height = height + 2 * segaware::Index{window.y.pad};
  const segaware::Index padded_width = width + 2 * segaware::Index{window.x.pad};
  REQUIRE(padded_height >= window.y.extent() && padded_width >= window.x.extent())
      << "the window spans " << window.y.extent() << " x " << window.x.extent()
      << " pixels, which is larger than the padded input of " << padded_height << " x "
      << padded_width;
  RequirePaddedSizeFits(window);
  return window;
}

segaware::Pooling ComputePoolingShape(const PoolingParameter& param, segaware::Index planes,
                                      int height, int width) {
  const segaware::Window window = ParsePoolingWindow(param, height, width);
  RequirePaddedSizeFits(window);
  const bool round_up = param.round_mode() == PoolingParameter::CEIL;
  const bool padded = window.y.pad > 0 || window.x.pad > 0;
  const segaware::Pooling pooling{window, planes, ComputePooledSize(window.y, round_up, padded),
                                  ComputePooledSize(window.x, round_up, padded)};
  REQUIRE(pooling.height > 0 && pooling.width > 0)
      << "a window of " << window.y.kernel << " x " << window.x.kernel
      << " pixels is too large for an input of " << height << " x " << width;
  return pooling;
}

}  // namespace caffe
