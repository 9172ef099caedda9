// ReLU and dropout. Parallel over ranges of the array, and bound by memory.
#pragma once

template <typename T>
void Rectify(Index count, T slope, const T* signs, const T* values, T* output) {
  ParallelRanges(count, [=](Range range) {
    ForEachVector<T>(range, [=](Index i, int lanes) SEGAWARE_INLINE {
      Store(ApplySlope<T>(Load(signs + i, lanes), Load(values + i, lanes), Splat(slope)),
            output + i, lanes);
    });
  });
}

template <typename T>
void ApplyDropout(const Dropout& dropout, const T* input, T* output) {
  ParallelRanges(Index{dropout.images} * dropout.entries, [=](Range range) {
    const T scale = dropout.scale;
    const std::uint32_t threshold = dropout.threshold;
    while (range.begin < range.end) {
      const Index image = range.begin / dropout.entries, first = image * dropout.entries;
      const std::uint64_t key = Subkey(dropout.key, dropout.first_image + image);
      const int end = std::min<Index>(range.end - first, dropout.entries);
      const T* from = input + first;
      T* to = output + first;
#pragma omp simd
      for (int j = range.begin - first; j < end; ++j) {
        to[j] = from[j] * (RandomBits(key, j) >= threshold ? scale : 0);
      }
      range.begin = first + end;
    }
  });
}
