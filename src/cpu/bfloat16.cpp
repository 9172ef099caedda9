// The convolutions again, with AVX512-BF16's product of pairs.
#include "simd/preamble.hpp"

HWY_BEFORE_NAMESPACE();
HWY_PUSH_ATTRIBUTES(HWY_TARGET_STR ",avx512bf16")
namespace segaware {
namespace {

#include "simd/vectors.hpp"

#include "simd/epilogue.hpp"
#include "simd/panels.hpp"
#include "simd/phases.hpp"
#include "simd/taps.hpp"

#include "simd/flat_windows.hpp"

#include "simd/convolution.hpp"
#include "simd/convolution_backward.hpp"
#include "simd/depthwise.hpp"
#include "simd/narrow_masked_convolution.hpp"
#include "simd/phased_convolution.hpp"
#include "simd/pointwise.hpp"
#include "simd/tapwise.hpp"
#include "simd/winograd.hpp"

#include "simd/convolution_dispatch.hpp"

// A lane of a panel holds two rounded operands in the bits of one float.
struct Bfloat16 {
  using T = float;
  static constexpr int kElementsPerLane = 2;

  template <typename Get>
  static HWY_INLINE Vec<T> Fold(int first, int end, const Get& get) {
    const Vec<T> second = first + 1 < end ? get(first + 1) : Zeros<T>();
    const __m512i halves = (__m512i)_mm512_cvtne2ps_pbh(second.raw, get(first).raw);
    const __m512i lanes = _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
    const __m512i interleave = _mm512_add_epi32(
        _mm512_or_si512(lanes, _mm512_slli_epi32(lanes, 16)), _mm512_set1_epi32(16 << 16));
    return {_mm512_castsi512_ps(_mm512_permutexvar_epi16(interleave, halves))};
  }

  static HWY_INLINE Vec<T> MulAdd(Vec<T> a, Vec<T> b, Vec<T> sum) {
    return {_mm512_dpbf16_ps(sum.raw, (__m512bh)a.raw, (__m512bh)b.raw)};
  }
};

}  // namespace
}  // namespace segaware
HWY_POP_ATTRIBUTES
HWY_AFTER_NAMESPACE();

namespace segaware {

void UseBfloat16Convolutions(Kernels<float>* kernels) {
  kernels->convolve = DispatchConvolve<Bfloat16>;
  kernels->convolve_and_transform = DispatchConvolveAndTransform<Bfloat16>;
  kernels->convolve_backward = DispatchConvolveBackward<Bfloat16>;
}

}  // namespace segaware
