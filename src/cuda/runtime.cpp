#include "runtime.hpp"

#include <cublas_v2.h>

#include <atomic>
#include <cstdlib>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "precision.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace segaware {

static std::atomic<bool> tf32{false};

void SetTf32(bool enabled) { tf32 = enabled; }
bool Tf32() { return tf32; }

namespace gpu {
namespace {

void CheckBlas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    throw std::runtime_error(std::string("cuBLAS failed: ") + cublasGetStatusString(status));
  }
}

struct Buffer {
  std::unique_ptr<void, cudaError_t (*)(void*)> memory{nullptr, cudaFree};
  std::size_t bytes = 0;
};

struct Context {
  std::map<Slot, Buffer> scratch;
  std::unique_ptr<cublasContext, cublasStatus_t (*)(cublasHandle_t)> blas{nullptr, cublasDestroy};
};

Context& GetCurrentContext() {
  thread_local std::map<int, Context> by_device;
  int device = 0;
  Check(cudaGetDevice(&device));
  return by_device[device];
}

cublasHandle_t GetBlasHandle() {
  auto& blas = GetCurrentContext().blas;
  if (!blas) {
    cublasHandle_t handle = nullptr;
    CheckBlas(cublasCreate(&handle));
    blas.reset(handle);
  }
  CheckBlas(cublasSetMathMode(blas.get(), tf32 ? CUBLAS_TF32_TENSOR_OP_MATH : CUBLAS_DEFAULT_MATH));
  return blas.get();
}

template <typename T, typename Float, typename Double>
auto SelectByPrecision(Float for_float, Double for_double) {
  if constexpr (std::is_same_v<T, float>) {
    return for_float;
  } else {
    return for_double;
  }
}

}  // namespace

void Check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Clears the error, which the next check would report again.
  throw std::runtime_error(std::string("CUDA failed: ") + cudaGetErrorString(status));
}

int CountMultiprocessors() {
  int device = 0, count = 0;
  Check(cudaGetDevice(&device));
  Check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device));
  return count;
}

Index GetWorkspaceLimit() {
  const char* text = std::getenv("SEGAWARE_GPU_PANEL_BYTES");
  if (!text || !*text) return Index{512} << 20;
  char* end = nullptr;
  const Index bytes = std::strtoll(text, &end, 10);
  if (*end || bytes <= 0) {
    throw std::runtime_error(std::string("SEGAWARE_GPU_PANEL_BYTES is '") + text +
                             "', not a positive whole number");
  }
  return bytes;
}

void* GetScratchBytes(Slot slot, std::size_t bytes) {
  Buffer& buffer = GetCurrentContext().scratch[slot];
  if (bytes > buffer.bytes) {
    buffer = Buffer();  // cudaFree waits for the kernels that still use it.
    void* memory = nullptr;
    Check(cudaMalloc(&memory, bytes));
    buffer.memory.reset(memory);
    buffer.bytes = bytes;
  }
#ifdef __SANITIZE_ADDRESS__  // On the host harness, accesses past `bytes` are errors.
  ASAN_POISON_MEMORY_REGION(buffer.memory.get(), buffer.bytes);
  ASAN_UNPOISON_MEMORY_REGION(buffer.memory.get(), bytes);
#endif
  return buffer.memory.get();
}

// cuBLAS is column-major, so it is asked for the transpose of c: that of b times that of a.
template <typename T>
void Multiply(int count, Matrices<T> a, Matrices<T> b, T beta, T* c) {
  const int rows = a.transposed ? a.columns : a.rows, depth = a.transposed ? a.rows : a.columns;
  const int columns = b.transposed ? b.rows : b.columns;
  const cublasOperation_t on_a = a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  const cublasOperation_t on_b = b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  const T one = 1;
  const Index c_stride = Index{rows} * columns;
  // cuBLAS splits the depth of a single product among multiprocessors, but not of a batch. A few
  // small, deep products therefore run one at a time.
  constexpr int kTileEntries = 128 * 128, kMinSplitDepth = 8192;
  if (count == 1 ||
      (depth >= kMinSplitDepth && count * (c_stride / kTileEntries + 1) < CountMultiprocessors())) {
    const auto gemm = SelectByPrecision<T>(cublasSgemm, cublasDgemm);
    for (int i = 0; i < count; ++i) {
      CheckBlas(gemm(GetBlasHandle(), on_b, on_a, columns, rows, depth, &one,
                     b.data + i * b.GetStride(), b.columns, a.data + i * a.GetStride(), a.columns,
                     &beta, c + i * c_stride, columns));
    }
  } else {
    const auto gemm = SelectByPrecision<T>(cublasSgemmStridedBatched, cublasDgemmStridedBatched);
    CheckBlas(gemm(GetBlasHandle(), on_b, on_a, columns, rows, depth, &one, b.data, b.columns,
                   b.GetStride(), a.data, a.columns, a.GetStride(), &beta, c, columns, c_stride,
                   count));
  }
}

template void Multiply(int, Matrices<float>, Matrices<float>, float, float*);
template void Multiply(int, Matrices<double>, Matrices<double>, double, double*);

}  // namespace gpu
}  // namespace segaware
