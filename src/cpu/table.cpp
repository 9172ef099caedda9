// Every CPU kernel, for the instruction set that the build names (cmake/Kernels.cmake).
#include "simd/preamble.hpp"

HWY_BEFORE_NAMESPACE();
namespace segaware {
namespace {

#include "simd/vectors.hpp"

#include "simd/epilogue.hpp"
#include "simd/panels.hpp"
#include "simd/phases.hpp"
#include "simd/taps.hpp"

#include "simd/flat_windows.hpp"

#include "simd/blas.hpp"

#include "simd/channels.hpp"
#include "simd/convolution.hpp"
#include "simd/convolution_backward.hpp"
#include "simd/depthwise.hpp"
#include "simd/elementwise.hpp"
#include "simd/losses.hpp"
#include "simd/mask.hpp"
#include "simd/pooling.hpp"
#include "simd/resample.hpp"
#include "simd/solver_update.hpp"
#include "simd/symmetric_pairs.hpp"

#include "simd/distances.hpp"

#include "simd/filter.hpp"
#include "simd/overlaps.hpp"

#include "simd/narrow_masked_convolution.hpp"
#include "simd/per_filter.hpp"
#include "simd/phased_convolution.hpp"
#include "simd/pointwise.hpp"
#include "simd/tapwise.hpp"
#include "simd/unpooling.hpp"
#include "simd/winograd.hpp"

#include "simd/convolution_dispatch.hpp"

}  // namespace
}  // namespace segaware
HWY_AFTER_NAMESPACE();

namespace segaware {
namespace {

template <typename T>
CpuTable<T> MakeTable() {
  CpuTable<T> table;
  table.distances = Distances<T>;
  table.distances_backward = DistancesBackward<T>;
  table.parities = Parities<T>;
  table.hinge = HingeSums<T>;
  table.hinge_backward = HingeBackward<T>;
  table.mask = MakeMask<T>;
  table.mask_backward = MaskBackward<T>;
  table.convolve = DispatchConvolve<FullPrecisionMath<T>>;
  table.convolve_backward = DispatchConvolveBackward<FullPrecisionMath<T>>;
  table.convolve_per_filter = ConvolvePerFilter<T>;
  table.convolve_per_filter_backward = ConvolvePerFilterBackward<T>;
  table.filter = Filter<T>;
  table.filter_backward_data = FilterBackwardData<T>;
  table.filter_backward_mask = FilterBackwardMask<T>;
  table.resample = Resample<T>;
  table.resample_backward = ResampleBackward<T>;
  table.softmax = Softmax<T>;
  table.softmax_backward = SoftmaxBackward<T>;
  table.softmax_loss = SoftmaxLoss<T>;
  table.softmax_loss_backward = SoftmaxLossBackward<T>;
  table.sum_overlaps = SumOverlaps<T>;
  table.sum_overlaps_backward = SumOverlapsBackward<T>;
  table.dropout = ApplyDropout<T>;
  table.norm_pool = NormPool<T>;
  table.norm_pool_backward = NormPoolBackward<T>;
  table.unpool = Unpool<T>;
  table.unpool_backward = UnpoolBackward<T>;
  table.last_stray_index = LastStrayIndex<T>;
  table.unpool_indexed = MaxPoolBackward<T, T>;
  table.unpool_indexed_backward = UnpoolIndexedBackward<T>;
  table.compute_statistics = ComputeStatistics<T>;
  table.transform_channels = TransformChannels<T>;
  table.transform_channels_backward = TransformChannelsBackward<T>;
  table.convolve_and_transform = DispatchConvolveAndTransform<FullPrecisionMath<T>>;
  table.weighted_sum = ComputeWeightedSum<T>;
  table.weighted_sum_backward = WeightedSumBackward<T>;
  table.gemm = Gemm<T>;
  table.gemv = Gemv<T>;
  table.axpby = Axpby<T>;
  table.dot = Dot<T>;
  table.absolute_sum = AbsoluteSum<T>;
  table.rectify = Rectify<T>;
  table.max_pool = MaxPool<T>;
  table.max_pool_backward = MaxPoolBackward<T, int>;
  table.average_pool = AveragePool<T>;
  table.average_pool_backward = AveragePoolBackward<T>;
  table.sum_embedding_hinges = SumEmbeddingHinges<T>;
  table.update_parameters = UpdateParameters<T>;
  return table;
}

}  // namespace

CpuTables SEGAWARE_TABLE() { return {MakeTable<float>(), MakeTable<double>()}; }

}  // namespace segaware
