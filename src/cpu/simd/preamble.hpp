// The includes of the headers in this directory. Those headers are included after this one, inside
// an unnamed namespace and with an instruction set enabled, so they include nothing themselves.
#ifndef SEGAWARE_CPU_SIMD_PREAMBLE_HPP_
#define SEGAWARE_CPU_SIMD_PREAMBLE_HPP_

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <type_traits>
#include <utility>
#include <vector>

// GCC 12 wrongly warns about the undefined vectors of its own AVX-512 intrinsics (bug 105593).
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>
#pragma GCC diagnostic pop

#include "../../labels.hpp"
#include "../../random.hpp"
#include "../dispatch.hpp"
#include "../threads.hpp"

#endif  // SEGAWARE_CPU_SIMD_PREAMBLE_HPP_
