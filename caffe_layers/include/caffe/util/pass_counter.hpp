// The seed and the pass index of a layer that draws random numbers.
#ifndef CAFFE_UTIL_PASS_COUNTER_HPP_
#define CAFFE_UTIL_PASS_COUNTER_HPP_

#include <cstdint>

#include "caffe/util/math_functions.hpp"
#include "segaware/random.hpp"

namespace caffe {

// Under a solver, Layer::Seek sets it before each pass. Without a solver it counts from 0, with a
// seed from Caffe's generator.
class PassCounter {
 public:
  // Layers with different streams draw independently.
  explicit PassCounter(const string& stream) : seed_(caffe_rng_rand()) {
    for (const unsigned char letter : stream) stream_ = segaware::Subkey(stream_, letter);
  }

  void Seek(std::int64_t seed, std::int64_t pass) {
    if (seed >= 0) seed_ = seed;
    next_ = pass;
  }

  std::uint64_t key() const { return segaware::Subkey(stream_, seed_); }
  std::int64_t Next() { return next_++; }

 private:
  std::uint64_t stream_ = 0, seed_;
  std::int64_t next_ = 0;
};

}  // namespace caffe

#endif  // CAFFE_UTIL_PASS_COUNTER_HPP_
