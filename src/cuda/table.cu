// The table of CUDA kernels. The host harness in tests/cuda compiles this same file as C++.
#include "channels.cuh"
#include "convolution.cuh"
#include "distances.cuh"
#include "elementwise.cuh"
#include "filter.cuh"
#include "losses.cuh"
#include "mask.cuh"
#include "overlaps.cuh"
#include "per_filter.cuh"
#include "resample.cuh"
#include "softmax.cuh"
#include "unpooling.cuh"

namespace segaware {

template <typename T>
const Kernels<T>& GpuKernels() {
  // In the order of the struct, so that the compiler warns of a kernel that is left out.
  static const Kernels<T> table = {
      gpu::Distances<T>,
      gpu::DistancesBackward<T>,
      gpu::Parities<T>,
      gpu::HingeSums<T>,
      gpu::HingeBackward<T>,
      gpu::MakeMask<T>,
      gpu::MaskBackward<T>,
      gpu::Convolve<T>,
      gpu::ConvolveBackward<T>,
      gpu::ConvolvePerFilter<T>,
      gpu::ConvolvePerFilterBackward<T>,
      gpu::Filter<T>,
      gpu::FilterBackwardData<T>,
      gpu::FilterBackwardMask<T>,
      gpu::Resample<T>,
      gpu::ResampleBackward<T>,
      gpu::Softmax<T>,
      gpu::SoftmaxBackward<T>,
      gpu::Axpby<T>,
      gpu::SoftmaxLoss<T>,
      gpu::SoftmaxLossBackward<T>,
      gpu::SumOverlaps<T>,
      gpu::SumOverlapsBackward<T>,
      gpu::Drop<T>,
      gpu::NormPool<T>,
      gpu::NormPoolBackward<T>,
      gpu::Unpool<T>,
      gpu::UnpoolBackward<T>,
      gpu::LastStrayIndex<T>,
      gpu::UnpoolIndexed<T>,
      gpu::UnpoolIndexedBackward<T>,
      gpu::ComputeStatistics<T>,
      gpu::TransformChannels<T>,
      gpu::TransformChannelsBackward<T>,
      gpu::ConvolveAndTransform<T>,
      gpu::ComputeWeightedSum<T>,
      gpu::WeightedSumBackward<T>,
  };
  return table;
}

template const Kernels<float>& GpuKernels();
template const Kernels<double>& GpuKernels();

}  // namespace segaware
