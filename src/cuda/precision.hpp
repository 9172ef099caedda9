// The arithmetic of float matrix products on the GPU. Only a CUDA build defines these.
#ifndef SEGAWARE_CUDA_PRECISION_HPP_
#define SEGAWARE_CUDA_PRECISION_HPP_

namespace segaware {

// Whether operands are rounded to TF32 for the tensor cores, on every thread and device. Sums stay
// in float. GPUs before compute capability 8.0 take no notice.
void SetTf32(bool enabled);
bool Tf32();

}  // namespace segaware

#endif  // SEGAWARE_CUDA_PRECISION_HPP_
