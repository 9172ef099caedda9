#include <stdexcept>

#include "devices.hpp"
#include "runtime.hpp"

namespace segaware {
namespace {

__global__ void ProbeKernel() {}

[[noreturn]] void Refuse(int index, const std::string& cause) {
  cudaGetLastError();
  throw std::runtime_error("cannot use GPU " + std::to_string(index) + ": " + cause);
}

std::string Version(int number) {
  return std::to_string(number / 1000) + "." + std::to_string(number % 1000 / 10);
}

// CUDA's own words for a missing driver are that it is too old.
std::string WhyNoGpu(cudaError_t status) {
  if (status != cudaErrorInsufficientDriver) return cudaGetErrorString(status);
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return "no NVIDIA driver was found";
  return "the NVIDIA driver is for CUDA " + Version(driver) + ", and this build is for CUDA " +
         Version(CUDART_VERSION);
}

cudaDeviceProp Properties(int index) {
  RequireGpu(index);
  cudaDeviceProp properties;
  gpu::Check(cudaGetDeviceProperties(&properties, index));
  return properties;
}

}  // namespace

int GpuCount() {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  cudaGetLastError();
  return 0;
}

void RequireGpu(int index) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess) Refuse(index, WhyNoGpu(status));
  if (index < 0 || index >= count) {
    Refuse(index, "the GPUs here are numbered 0 to " + std::to_string(count - 1));
  }
}

std::string GpuName(int index) { return Properties(index).name; }

void UseGpu(int index) {
  RequireGpu(index);
  cudaError_t status = cudaSetDevice(index);
  cudaFuncAttributes attributes;
  if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, ProbeKernel);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) {
    const cudaDeviceProp properties = Properties(index);
    Refuse(index, "this build has no code for it. Build with -DCMAKE_CUDA_ARCHITECTURES=" +
                      std::to_string(properties.major * 10 + properties.minor));
  }
  if (status != cudaSuccess) Refuse(index, cudaGetErrorString(status));
}

}  // namespace segaware
