// Short names for Highway's vectors, and the few operations on them that it lacks.
#pragma once

namespace hn = hwy::HWY_NAMESPACE;

// For lambdas in inner loops, whose captures must stay in registers.
#define SEGAWARE_INLINE __attribute__((always_inline))
#define SEGAWARE_UNROLL _Pragma("GCC unroll 16")

// AVX2's vmaskmov does not touch the lanes that it masks, although Highway does not promise that.
#define SEGAWARE_HAS_MASKED_ACCESS (!HWY_MEM_OPS_MIGHT_FAULT || HWY_TARGET == HWY_AVX2)

template <typename T>
using Tag = hn::ScalableTag<T>;
template <typename T>
using Vec = hn::Vec<Tag<T>>;
template <typename T>
using Mask = hn::Mask<Tag<T>>;
template <typename T>
constexpr int kLanes = hn::MaxLanes(Tag<T>());
// Integers as wide as T, so that they have as many lanes.
template <typename T>
using Int = hwy::MakeSigned<T>;

template <typename T>
HWY_INLINE Vec<T> Zeros() {
  return hn::Zero(Tag<T>());
}

template <typename T>
HWY_INLINE Vec<T> Splat(T value) {
  return hn::Set(Tag<T>(), value);
}

template <typename T>
HWY_INLINE Vec<T> Load(const T* from) {
  return hn::LoadU(Tag<T>(), from);
}

template <typename T>
HWY_INLINE void Store(Vec<T> value, T* to) {
  hn::StoreU(value, Tag<T>(), to);
}

// The first `count` lanes, and zeros. Memory beyond them is not touched.
template <typename T>
HWY_INLINE Vec<T> Load(const T* from, int count) {
  if (HWY_LIKELY(count >= kLanes<T>)) return Load(from);
#if !SEGAWARE_HAS_MASKED_ACCESS
  T lanes[kLanes<T>] = {};
  std::copy_n(from, count, lanes);
  return Load(lanes);
#else
  return hn::MaskedLoad(hn::FirstN(Tag<T>(), count), Tag<T>(), from);
#endif
}

template <typename T>
HWY_INLINE void Store(Vec<T> value, T* to, int count) {
  if (HWY_LIKELY(count >= kLanes<T>)) return Store(value, to);
#if !SEGAWARE_HAS_MASKED_ACCESS
  T lanes[kLanes<T>];
  Store(value, lanes);
  std::copy_n(lanes, count, to);
#else
  hn::BlendedStore(value, hn::FirstN(Tag<T>(), count), Tag<T>(), to);
#endif
}

// Keeps the first `count` lanes.
template <typename T>
HWY_INLINE Vec<T> ZeroUpperLanes(Vec<T> value, int count) {
  return count >= kLanes<T> ? value : hn::IfThenElseZero(hn::FirstN(Tag<T>(), count), value);
}

inline Index RoundUp(Index count, Index multiple) { return CeilDiv(count, multiple) * multiple; }

// Prefetches a cache line into L2. A block touches too little of too many planes for the hardware
// prefetcher, so the kernels prefetch the next block's lines. The address need not be valid.
HWY_INLINE void Prefetch(const void* address) { __builtin_prefetch(address, 0, 2); }

template <typename T>
HWY_INLINE void Prefetch(const T* planes, Index plane, int count, Range range) {
  for (int c = 0; c < count; ++c) {
    for (Index at = range.begin; at < range.end; at += 64 / sizeof(T))
      Prefetch(planes + c * plane + at);
  }
}

template <typename T>
HWY_INLINE T ReduceSum(Vec<T> value) {
  return hn::GetLane(hn::SumOfLanes(Tag<T>(), value));
}

// Calls body(position, lanes) for each vector of a range.
template <typename T, typename Body>
HWY_INLINE void ForEachVector(Range range, const Body& body) {
  Index at = range.begin;
  for (; at + kLanes<T> <= range.end; at += kLanes<T>) body(at, kLanes<T>);
  if (at < range.end) body(at, static_cast<int>(range.end - at));
}

// Copies a row, and writes zeros after it up to a whole vector.
template <typename T>
HWY_INLINE void CopyRowWithZeros(const T* row, int width, T* destination) {
  ForEachVector<T>({0, width}, [=](Index j, int lanes) SEGAWARE_INLINE {
    Store(Load(row + j, lanes), destination + j);
  });
}

// Stops GCC from repeating a load as the memory operand of each instruction that uses it.
template <typename T>
HWY_INLINE Vec<T> KeepInRegister(Vec<T> value) {
#if HWY_ARCH_X86
  asm("" : "+v"(value.raw));
#endif
  return value;
}

// The sum of term(position, lanes), which is 0 beyond those lanes. Partial sums are kept short, so
// that a long float array loses no accuracy.
template <typename T, typename Term>
HWY_INLINE double SumOver(Range range, const Term& term) {
  constexpr int kChains = 4, kStep = kChains * kLanes<T>;
  double total = 0;
  for (Index at = range.begin; at < range.end;) {
    const Index end = std::min<Index>(range.end, at + 64 * kStep);
    Vec<T> sums[kChains] = {Zeros<T>(), Zeros<T>(), Zeros<T>(), Zeros<T>()};
    for (; at + kStep <= end; at += kStep) {
      SEGAWARE_UNROLL
      for (int i = 0; i < kChains; ++i) sums[i] += term(at + i * kLanes<T>, kLanes<T>);
    }
    ForEachVector<T>({at, end},
                     [&](Index i, int lanes) SEGAWARE_INLINE { sums[0] += term(i, lanes); });
    total += ReduceSum<T>((sums[0] + sums[1]) + (sums[2] + sums[3]));
    at = end;
  }
  return total;
}

// exp, extended from Highway's range to overflow and NaN. Results below exp(minimum) are 0.
template <typename T>
HWY_INLINE Vec<T> Exponential(Vec<T> x, T minimum) {
  const Vec<T> maximum = Splat<T>(sizeof(T) == 4 ? 88.7 : 706);
  const Vec<T> value = hn::Exp(Tag<T>(), hn::Min(hn::Max(x, Splat(minimum)), maximum));
  const Vec<T> overflow_value = x + Splat(std::numeric_limits<T>::infinity());
  return hn::IfThenZeroElse(x < Splat(minimum),
                            hn::IfThenElse(x <= maximum, value, overflow_value));
}

// Transposes a square of vectors by repeated perfect unshuffles.
template <typename T>
HWY_INLINE void Transpose(Vec<T> (&square)[kLanes<T>]) {
  constexpr int kHalf = kLanes<T> / 2;
#if HWY_TARGET == HWY_AVX2
  // Here an unshuffle takes two instructions, and the one that crosses 128-bit blocks is slow.
  if constexpr (std::is_same_v<T, float>) {
    __m256 pairs[8], quads[8];
    SEGAWARE_UNROLL
    for (int i = 0; i < 8; i += 2) {
      pairs[i] = _mm256_unpacklo_ps(square[i].raw, square[i + 1].raw);
      pairs[i + 1] = _mm256_unpackhi_ps(square[i].raw, square[i + 1].raw);
    }
    SEGAWARE_UNROLL
    for (int i = 0; i < 8; i += 2) {
      const int first = i / 4 * 4 + i % 4 / 2;
      quads[i] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0x44);
      quads[i + 1] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0xee);
    }
    SEGAWARE_UNROLL
    for (int i = 0; i < 4; ++i) {
      square[i].raw = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
      square[i + 4].raw = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
    return;
  }
#endif
  SEGAWARE_UNROLL
  for (int round = 1; round < kLanes<T>; round *= 2) {
    Vec<T> next[kLanes<T>];
    SEGAWARE_UNROLL
    for (int i = 0; i < kHalf; ++i) {
      next[i] = hn::ConcatEven(Tag<T>(), square[2 * i + 1], square[2 * i]);
      next[i + kHalf] = hn::ConcatOdd(Tag<T>(), square[2 * i + 1], square[2 * i]);
    }
    SEGAWARE_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) square[i] = next[i];
  }
}

// Calls put(j, column j) for the first `columns` columns of the square whose row i is get(i), or
// zeros from row `rows` on.
template <typename T, typename Get, typename Put>
HWY_INLINE void TransposeSquare(Index rows, Index columns, const Get& get, const Put& put) {
  Vec<T> square[kLanes<T>];
  SEGAWARE_UNROLL
  for (int i = 0; i < kLanes<T>; ++i) square[i] = i < rows ? get(i) : Zeros<T>();
  Transpose<T>(square);
  SEGAWARE_UNROLL
  for (int j = 0; j < kLanes<T>; ++j) {
    if (j < columns) put(j, square[j]);
  }
}

// Calls body(first, std::integral_constant<int, n>) on chunks of a range, with n as large as
// possible among kMaxCount and its halvings. A loop over a chunk then unrolls into registers.
template <int kMaxCount, typename Body>
HWY_INLINE void ForEachUnrolled(Index begin, Index end, const Body& body) {
  for (; begin + kMaxCount <= end; begin += kMaxCount)
    body(begin, std::integral_constant<int, kMaxCount>());
  if constexpr (kMaxCount > 1) ForEachUnrolled<kMaxCount / 2>(begin, end, body);
}
