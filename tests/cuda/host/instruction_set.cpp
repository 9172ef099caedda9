// Loading this library offers Caffe's CPU mode one more instruction set: the CUDA kernels.
#include "cpu/dispatch.hpp"

namespace segaware {

template <typename T>
static CpuTable<T> WithCudaKernels() {
  CpuTable<T> table = Cpu<T>();
  static_cast<Kernels<T>&>(table) = GpuKernels<T>();
  return table;
}

__attribute__((constructor)) static void Register() {
  AddInstructionSet("cuda-host", {WithCudaKernels<float>(), WithCudaKernels<double>()});
}

}  // namespace segaware
