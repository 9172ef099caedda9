// The part of CBLAS that Caffe calls, on our kernels. A system BLAS would bring a second thread
// pool, and Debian 12's OpenBLAS runs its slowest code on CPUs newer than itself.
#ifndef CAFFE_UTIL_KERNEL_BLAS_HPP_
#define CAFFE_UTIL_KERNEL_BLAS_HPP_

#include <algorithm>

#include "caffe/util/error.hpp"
#include "segaware/cpu/dispatch.hpp"
#include "segaware/cpu/threads.hpp"

namespace caffe {

enum CBLAS_ORDER { CblasRowMajor = 101 };
enum CBLAS_TRANSPOSE { CblasNoTrans = 111, CblasTrans = 112 };

template <typename Body>
void ParallelEach(int count, const Body& body) {
  segaware::ParallelRanges(count, [&](segaware::Range range) {
    for (segaware::Index i = range.begin; i < range.end; ++i) body(i);
  });
}

template <typename T>
void ParallelFill(segaware::Index count, T value, T* to) {
  segaware::ParallelRanges(
      count, [=](segaware::Range range) { std::fill_n(to + range.begin, range.size(), value); });
}

template <typename T>
void ParallelCopy(segaware::Index count, const T* from, T* to) {
  segaware::ParallelRanges(count, [=](segaware::Range range) {
    std::copy_n(from + range.begin, range.size(), to + range.begin);
  });
}

template <typename T>
struct Blas {
  static void gemm(CBLAS_ORDER, CBLAS_TRANSPOSE a_form, CBLAS_TRANSPOSE b_form, int rows,
                   int columns, int depth, T alpha, const T* a, int a_stride, const T* b,
                   int b_stride, T beta, T* c, int c_stride) {
    segaware::Cpu<T>().gemm(rows, columns, depth, alpha, {a, a_stride, a_form == CblasTrans},
                            {b, b_stride, b_form == CblasTrans}, beta, c, c_stride);
  }

  static void gemv(CBLAS_ORDER, CBLAS_TRANSPOSE form, int rows, int columns, T alpha, const T* a,
                   int stride, const T* x, int x_step, T beta, T* y, int y_step) {
    CheckDense(x_step, y_step);
    if (form == CblasTrans) std::swap(rows, columns);
    segaware::Cpu<T>().gemv(rows, columns, alpha, {a, stride, form == CblasTrans}, x, beta, y);
  }

  static void axpby(int count, T alpha, const T* x, int x_step, T beta, T* y, int y_step) {
    CheckDense(x_step, y_step);
    segaware::Cpu<T>().axpby(count, alpha, x, beta, y);
  }

  static void axpy(int count, T alpha, const T* x, int x_step, T* y, int y_step) {
    axpby(count, alpha, x, x_step, 1, y, y_step);
  }

  // Layers clear a buffer by scaling it by 0, and expect that of a NaN too.
  static void scal(int count, T alpha, T* x, int step) {
    CheckDense(step, step);
    alpha == 0 ? ParallelFill(count, alpha, x) : axpby(count, alpha, x, 1, 0, x, 1);
  }

  static void copy(int count, const T* x, int x_step, T* y, int y_step) {
    CheckDense(x_step, y_step);
    if (x != y) ParallelCopy(count, x, y);
  }

  static T dot(int count, const T* x, segaware::Index x_step, const T* y, segaware::Index y_step) {
    if (x_step == 1 && y_step == 1) return segaware::Cpu<T>().dot(count, x, y);
    T sum = 0;
    for (int i = 0; i < count; ++i) sum += x[i * x_step] * y[i * y_step];
    return sum;
  }

  static T asum(int count, const T* x, int step) {
    CheckDense(step, step);
    return segaware::Cpu<T>().absolute_sum(count, x);
  }

 private:
  static void CheckDense(int x_step, int y_step) {
    CHECK(x_step == 1 && y_step == 1) << "only the dot product takes strided vectors";
  }
};

#define CAFFE_BLAS_NAMES(name)                       \
  constexpr auto cblas_s##name = &Blas<float>::name; \
  constexpr auto cblas_d##name = &Blas<double>::name
CAFFE_BLAS_NAMES(gemm);
CAFFE_BLAS_NAMES(gemv);
CAFFE_BLAS_NAMES(axpby);
CAFFE_BLAS_NAMES(axpy);
CAFFE_BLAS_NAMES(scal);
CAFFE_BLAS_NAMES(copy);
CAFFE_BLAS_NAMES(dot);
CAFFE_BLAS_NAMES(asum);
#undef CAFFE_BLAS_NAMES

}  // namespace caffe

#endif  // CAFFE_UTIL_KERNEL_BLAS_HPP_
