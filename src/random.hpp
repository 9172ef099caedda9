// Random numbers as pure functions of a key and a position. A draw then does not depend on the
// threads, the device, how a batch is split, or where a run was resumed.
#ifndef SEGAWARE_RANDOM_HPP_
#define SEGAWARE_RANDOM_HPP_

#include <cstdint>

#include "window.hpp"

namespace segaware {

// The key of stream `position` under `key`, by SplitMix64's output function.
SEGAWARE_HD inline std::uint64_t Subkey(std::uint64_t key, std::uint64_t position) {
  std::uint64_t z = key + (position + 1) * 0x9e3779b97f4a7c15ULL;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ULL;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebULL;
  return z ^ (z >> 31);
}

// 32 random bits in 32-bit arithmetic, which vectorizes: MurmurHash3's finalizer, keyed twice.
SEGAWARE_HD inline std::uint32_t RandomBits(std::uint64_t key, std::uint32_t position) {
  std::uint32_t z = position * 0x9e3779b9U + static_cast<std::uint32_t>(key);
  z = (z ^ (z >> 16)) * 0x85ebca6bU + static_cast<std::uint32_t>(key >> 32);
  z = (z ^ (z >> 13)) * 0xc2b2ae35U;
  return z ^ (z >> 16);
}

}  // namespace segaware

#endif  // SEGAWARE_RANDOM_HPP_
