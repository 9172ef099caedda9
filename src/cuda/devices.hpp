// Finding and choosing a GPU. Only a CUDA build defines these. They throw std::runtime_error, with
// a message for the user.
#ifndef SEGAWARE_CUDA_DEVICES_HPP_
#define SEGAWARE_CUDA_DEVICES_HPP_

#include <string>

namespace segaware {

// 0 where there is no driver, too.
int GpuCount();
// Throws, saying why, unless this GPU is there.
void RequireGpu(int index);
std::string GpuName(int index);
// Makes it the calling thread's device. Throws unless it can run this build's kernels.
void UseGpu(int index);

}  // namespace segaware

#endif  // SEGAWARE_CUDA_DEVICES_HPP_
