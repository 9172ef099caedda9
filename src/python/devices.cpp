// Selection of the device and the precision.
#include "segaware/cuda/devices.hpp"

#include "binding.hpp"
#include "segaware/cpu/dispatch.hpp"
#include "segaware/cpu/threads.hpp"
#include "segaware/cuda/precision.hpp"

namespace caffe {
namespace {

#ifdef CPU_ONLY

constexpr bool kHasCuda = false;

int GpuCount() { return 0; }

string GpuName(int) { NO_GPU; }

void Synchronize() {}

void SetModeGpu() { NO_GPU; }

void SetTf32(bool) {}

#else

constexpr bool kHasCuda = true;

using segaware::GpuCount;
using segaware::GpuName;

int GetCurrentGpu() {
  segaware::RequireGpu(0);
  int index = 0;
  CUDA_CHECK(cudaGetDevice(&index));
  return index;
}

void Synchronize() {
  if (Caffe::mode() == Caffe::GPU) CUDA_CHECK(cudaDeviceSynchronize());
}

void SetModeGpu() {
  Caffe::SetDevice(GetCurrentGpu());
  Caffe::set_mode(Caffe::GPU);
}

void SetTf32(bool enabled) {
  if (enabled) {
    int major = 0;
    CUDA_CHECK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, GetCurrentGpu()));
    REQUIRE(major >= 8) << "tf32 needs compute capability 8.0, which the "
                        << GpuName(GetCurrentGpu()) << " lacks";
  }
  segaware::SetTf32(enabled);
}

#endif

void SetPrecision(const string& name) {
  REQUIRE(name == "float32" || name == "tf32" || name == "bf16")
      << "unknown precision '" << name << "'; choose float32, tf32 or bf16";
  const bool on_gpu = Caffe::mode() == Caffe::GPU;
  REQUIRE(name != "tf32" || on_gpu) << "tf32 needs a GPU";
  REQUIRE(name != "bf16" || !on_gpu) << "bf16 is for the CPU; on a GPU, choose tf32";
  segaware::SetBfloat16(name == "bf16");
  SetTf32(name == "tf32");
}

}  // namespace

void BindDevices(py::module_& module) {
  module.def("set_mode_cpu", [] { Caffe::set_mode(Caffe::CPU); });
  module.def("set_mode_gpu", SetModeGpu);
  module.def("set_device", Caffe::SetDevice);
  module.def("has_cuda", [] { return kHasCuda; });
  module.def("gpu_count", GpuCount);
  module.def("gpu_name", GpuName);
  module.def("synchronize", Synchronize, WithoutGil());
  module.def("set_precision", SetPrecision);
  module.def("threads", segaware::ThreadCount);
  module.def("instruction_sets", segaware::InstructionSets);
  module.def("instruction_set", segaware::InstructionSet);
  module.def("set_instruction_set", segaware::SetInstructionSet);
}

}  // namespace caffe
