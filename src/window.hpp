// The window geometry that every layer uses, on the CPU and on the GPU.
#ifndef SEGAWARE_WINDOW_HPP_
#define SEGAWARE_WINDOW_HPP_

#include <cstdint>

#ifdef __CUDACC__
#define SEGAWARE_HD __host__ __device__
#else
#define SEGAWARE_HD
#endif

namespace segaware {

// A position within one plane fits an int, as a Caffe blob does. Anything multiplied by a channel,
// tap or image number is an Index.
using Index = std::int64_t;

// One axis of a sliding window over `size` input pixels.
struct Axis {
  int size = 1, kernel = 1, stride = 1, pad = 0, dilation = 1;

  SEGAWARE_HD int extent() const { return dilation * (kernel - 1) + 1; }
  SEGAWARE_HD int outputs() const { return (size + 2 * pad - extent()) / stride + 1; }
  SEGAWARE_HD int center() const { return kernel / 2; }
  // The input position that `tap` of `output` reads. It may lie in the padding.
  SEGAWARE_HD int input(int output, int tap) const {
    return output * stride - pad + tap * dilation;
  }
  SEGAWARE_HD bool inside(int position) const {
    return static_cast<unsigned>(position) < static_cast<unsigned>(size);
  }
  // The output whose `tap` reads `position`, or -1. This turns a scatter into a gather.
  SEGAWARE_HD int reader(int position, int tap) const {
    const int shifted = position + pad - tap * dilation;
    if (shifted < 0) return -1;
    const int output = stride == 1 ? shifted : shifted / stride;  // A GPU divides slowly.
    return output * stride == shifted && output < outputs() ? output : -1;
  }
  // Outputs and inputs coincide, and the taps mirror each other about them.
  SEGAWARE_HD bool keeps_size() const { return stride == 1 && 2 * pad + 1 == extent(); }
};

// Taps are numbered as Im2col orders them: row by row.
struct Window {
  Axis y, x;

  SEGAWARE_HD int taps() const { return y.kernel * x.kernel; }
  SEGAWARE_HD int center() const { return y.center() * x.kernel + x.center(); }
  SEGAWARE_HD int inputs() const { return y.size * x.size; }
  SEGAWARE_HD int outputs() const { return y.outputs() * x.outputs(); }
  SEGAWARE_HD bool keeps_size() const { return y.keeps_size() && x.keeps_size(); }
  // Each pixel is the center of its own window: tap k of p is q if and only if tap K-1-k of q is p.
  SEGAWARE_HD bool symmetric() const { return keeps_size() && taps() % 2 == 1; }
  // The offset in the input plane that `tap` of an output reads, or -1 in the padding.
  SEGAWARE_HD int input(int output_y, int output_x, int tap) const {
    const int row = y.input(output_y, tap / x.kernel);
    const int column = x.input(output_x, tap % x.kernel);
    return y.inside(row) && x.inside(column) ? row * x.size + column : -1;
  }
  // The offset in the output plane whose `tap` reads that input, or -1 if there is none.
  SEGAWARE_HD int reader(int input_y, int input_x, int tap) const {
    const int row = y.reader(input_y, tap / x.kernel);
    const int column = x.reader(input_x, tap % x.kernel);
    return row >= 0 && column >= 0 ? row * x.outputs() + column : -1;
  }
};

}  // namespace segaware

#endif  // SEGAWARE_WINDOW_HPP_
