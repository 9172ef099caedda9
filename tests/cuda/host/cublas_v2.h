// As much of cuBLAS as src/cuda uses, by CBLAS, which also checks the leading dimensions.
#pragma once

#include <cblas.h>
#include <sanitizer/asan_interface.h>

#include "cuda_runtime.h"

struct cublasContext {};
using cublasHandle_t = cublasContext*;
enum cublasStatus_t { CUBLAS_STATUS_SUCCESS, CUBLAS_STATUS_INVALID_VALUE };
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T };
enum cublasMath_t { CUBLAS_DEFAULT_MATH, CUBLAS_TF32_TENSOR_OP_MATH };

inline const char* cublasGetStatusString(cublasStatus_t) { return "a matrix leaves its buffer"; }

inline cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  static cublasContext context;
  *handle = &context;
  return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasDestroy(cublasHandle_t) { return CUBLAS_STATUS_SUCCESS; }

inline cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t) {
  return CUBLAS_STATUS_SUCCESS;
}

namespace host {

// CBLAS is not built with AddressSanitizer, so its operands are checked here.
template <typename T>
bool Addressable(const T* matrix, bool transposed, int rows, int columns, long stride) {
  const long count = transposed ? (rows - 1) * stride + columns : (columns - 1) * stride + rows;
  return !__asan_region_is_poisoned(const_cast<T*>(matrix), count * sizeof(T));
}

template <typename T, auto gemm>
cublasStatus_t BatchedGemm(cublasHandle_t, cublasOperation_t on_a, cublasOperation_t on_b, int m,
                           int n, int k, const T* alpha, const T* a, int lda, long long a_step,
                           const T* b, int ldb, long long b_step, const T* beta, T* c, int ldc,
                           long long c_step, int count) {
  if (SkipsStep()) return CUBLAS_STATUS_SUCCESS;
  for (int i = 0; i < count; ++i, a += a_step, b += b_step, c += c_step) {
    if (!Addressable(a, on_a, m, k, lda) || !Addressable(b, on_b, k, n, ldb) ||
        !Addressable(c, false, m, n, ldc)) {
      return CUBLAS_STATUS_INVALID_VALUE;
    }
    gemm(CblasColMajor, on_a ? CblasTrans : CblasNoTrans, on_b ? CblasTrans : CblasNoTrans, m, n, k,
         *alpha, a, lda, b, ldb, *beta, c, ldc);
  }
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T, auto gemm>
cublasStatus_t Gemm(cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b, int m,
                    int n, int k, const T* alpha, const T* a, int lda, const T* b, int ldb,
                    const T* beta, T* c, int ldc) {
  return BatchedGemm<T, gemm>(handle, on_a, on_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c,
                              ldc, 0, 1);
}

}  // namespace host

constexpr auto cublasSgemm = host::Gemm<float, cblas_sgemm>;
constexpr auto cublasDgemm = host::Gemm<double, cblas_dgemm>;
constexpr auto cublasSgemmStridedBatched = host::BatchedGemm<float, cblas_sgemm>;
constexpr auto cublasDgemmStridedBatched = host::BatchedGemm<double, cblas_dgemm>;
