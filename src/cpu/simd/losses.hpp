// The embedding's hinge and the softmax loss. Parallel over chunks of an image, whose sums are
// added in a fixed order; bound by memory.
#pragma once

// `entries` for each image, in chunks that stay in L1.
struct Chunks {
  Index images, entries, per_image;

  Chunks(Index images, Index entries)
      : images(images), entries(entries), per_image(CeilDiv(entries, 2048)) {}

  Index size() const { return images * per_image; }

  // Calls body(image, range of its entries, chunk).
  template <typename Body>
  void ForEach(int operations, const Body& body) const {
    ParallelFor(size(), ChooseThreadCount(0.25 * images * entries * operations), [&](Index chunk) {
      const Index begin = chunk % per_image * 2048;
      body(chunk / per_image, Range{begin, std::min(entries, begin + 2048)}, chunk);
    });
  }
};

// The amount by which each distance violates the margin for its parity.
template <typename T>
HWY_INLINE Vec<T> ComputeExcess(T alpha, T beta, Vec<T> distance, Mask<T> is_same) {
  return hn::IfThenElse(is_same, distance - Splat(alpha), Splat(beta) - distance);
}

// Which of a vector's pairs have the same label, and which have different ones.
template <typename T>
struct ParityMasks {
  HWY_INLINE ParityMasks(const T* parities, int lanes) {
    const Vec<T> parity = Load(parities, lanes);
    same = parity > Zeros<T>();
    different = hn::And(parity == Zeros<T>(), hn::FirstN(Tag<T>(), lanes));
  }

  Mask<T> same, different;
};

struct HingeTotals {
  ByParity sums, counts;
};

// Sums the hinges of a few hundred vectors of pairs, and counts the pairs.
template <typename T>
class HingeAccumulator {
 public:
  HWY_INLINE explicit HingeAccumulator(const Hinge& hinge)
      : alpha_(hinge.alpha), beta_(hinge.beta) {
    same_sum_ = different_sum_ = same_count_ = different_count_ = Zeros<T>();
  }

  HWY_INLINE void Add(Vec<T> distance, Mask<T> is_same, Mask<T> is_different) {
    const Vec<T> excess = ComputeExcess(alpha_, beta_, distance, is_same);
    const Vec<T> loss = hn::IfThenZeroElse(excess < Zeros<T>(), excess);
    same_sum_ += hn::IfThenElseZero(is_same, loss);
    different_sum_ += hn::IfThenElseZero(is_different, loss);
    same_count_ += hn::IfThenElseZero(is_same, Splat<T>(1));
    different_count_ += hn::IfThenElseZero(is_different, Splat<T>(1));
  }

  HWY_INLINE void AddTo(double multiplicity, HingeTotals& totals) const {
    totals.sums.same += multiplicity * ReduceSum<T>(same_sum_);
    totals.sums.different += multiplicity * ReduceSum<T>(different_sum_);
    totals.counts.same += multiplicity * ReduceSum<T>(same_count_);
    totals.counts.different += multiplicity * ReduceSum<T>(different_count_);
  }

 private:
  T alpha_, beta_;
  Vec<T> same_sum_, different_sum_, same_count_, different_count_;
};

// Each image has the same number of consecutive `partial_totals`.
inline void SumTotalsByImage(const std::vector<HingeTotals>& partial_totals, int image_count,
                             ByParity* sums, ByParity* counts) {
  std::fill_n(sums, image_count, ByParity());
  std::fill_n(counts, image_count, ByParity());
  for (size_t i = 0; i < partial_totals.size(); ++i) {
    const Index image = i / (partial_totals.size() / image_count);
    sums[image].same += partial_totals[i].sums.same;
    sums[image].different += partial_totals[i].sums.different;
    counts[image].same += partial_totals[i].counts.same;
    counts[image].different += partial_totals[i].counts.different;
  }
}

template <typename T>
void HingeSums(const Hinge& hinge, const T* distances, const T* parities, ByParity* sums,
               ByParity* counts) {
  const Chunks chunks(hinge.images, hinge.entries);
  std::vector<HingeTotals> chunk_totals(chunks.size());
  chunks.ForEach(1, [&, hinge](Index image, Range range, Index chunk) {
    HingeAccumulator<T> accumulator(hinge);
    ForEachVector<T>(range, [&](Index i, int lanes) SEGAWARE_INLINE {
      const Index at = image * hinge.entries + i;
      const ParityMasks<T> pairs(parities + at, lanes);
      accumulator.Add(Load(distances + at, lanes), pairs.same, pairs.different);
    });
    accumulator.AddTo(1, chunk_totals[chunk]);
  });
  SumTotalsByImage(chunk_totals, hinge.images, sums, counts);
}

template <typename T>
void HingeBackward(const Hinge& hinge, const T* distances, const T* parities,
                   const ByParity* weights, T* distances_diff) {
  Chunks(hinge.images, hinge.entries).ForEach(1, [=](Index image, Range range, Index) {
    const Vec<T> same_slope = Splat<T>(weights[image].same);
    const Vec<T> different_slope = Splat<T>(-weights[image].different);
    ForEachVector<T>(range, [&](Index i, int lanes) SEGAWARE_INLINE {
      const Index at = image * hinge.entries + i;
      const ParityMasks<T> pairs(parities + at, lanes);
      const Vec<T> excess =
          ComputeExcess<T>(hinge.alpha, hinge.beta, Load(distances + at, lanes), pairs.same);
      const Vec<T> slope = hn::IfThenElse(pairs.same, same_slope,
                                          hn::IfThenElseZero(pairs.different, different_slope));
      Store(hn::IfThenElseZero(excess > Zeros<T>(), slope), distances_diff + at, lanes);
    });
  });
}

template <typename T>
void SoftmaxOver(const Classification& shape, Range range, const T* from, T* to) {
  const Index plane = shape.pixels, end = shape.classes * plane;
  ForEachVector<T>(range, [=](Index i, int lanes) {
    Vec<T> maximum = Load(from + i, lanes), sum = Zeros<T>();
    for (Index at = i; at < end; at += plane) maximum = hn::Max(maximum, Load(from + at, lanes));
    for (Index at = i; at < end; at += plane) {
      const Vec<T> value = Exponential<T>(Load(from + at, lanes) - maximum, std::log(FLT_MIN));
      sum += value;
      Store(value, to + at, lanes);
    }
    const Vec<T> scale = Splat<T>(1) / sum;
    for (Index at = i; at < end; at += plane) Store(Load(to + at, lanes) * scale, to + at, lanes);
  });
}

template <typename T>
void Softmax(const Classification& shape, const T* scores, T* probabilities) {
  Chunks(shape.images, shape.pixels)
      .ForEach(4 * shape.classes, [&](Index image, Range range, Index) {
        const Index at = image * shape.classes * shape.pixels;
        SoftmaxOver(shape, range, scores + at, probabilities + at);
      });
}

template <typename T>
void SoftmaxBackward(const Classification& shape, const T* probabilities, T* diff) {
  const Index plane = shape.pixels, end = shape.classes * plane;
  Chunks(shape.images, plane).ForEach(shape.classes, [=](Index image, Range range, Index) {
    const T* q = probabilities + image * end;
    T* const g = diff + image * end;
    ForEachVector<T>(range, [=](Index i, int lanes) {
      Vec<T> mean = Zeros<T>();
      for (Index at = i; at < end; at += plane)
        mean = hn::MulAdd(Load(q + at, lanes), Load(g + at, lanes), mean);
      for (Index at = i; at < end; at += plane)
        Store(Load(q + at, lanes) * (Load(g + at, lanes) - mean), g + at, lanes);
    });
  });
}

template <typename T>
ClassificationLoss SoftmaxLoss(const Classification& shape, const T* scores, const T* labels,
                               const T* class_weights, T* probabilities) {
  const Index plane = shape.pixels, end = shape.classes * plane;
  const Chunks chunks(shape.images, plane);
  std::vector<ClassificationLoss> by_chunk(chunks.size());
  chunks.ForEach(4 * shape.classes, [&](Index image, Range range, Index chunk) {
    T* const to = probabilities + image * end;
    SoftmaxOver(shape, range, scores + image * end, to);
    ClassificationLoss part;
    for (Index i = range.begin; i < range.end; ++i) {
      const int label = ClassOf(shape, labels[image * plane + i]);
      if (label == kBadLabel) part.has_bad_label = true, part.bad_label = labels[image * plane + i];
      if (label < 0) continue;
      const T weight = class_weights ? class_weights[label] : 1;
      part.loss -= weight * std::log(std::max(to[label * plane + i], T{FLT_MIN}));
      part.weight += weight;
    }
    by_chunk[chunk] = part;
  });
  ClassificationLoss total;
  for (const ClassificationLoss& part : by_chunk) {
    total.loss += part.loss;
    total.weight += part.weight;
    if (part.has_bad_label) total.has_bad_label = true, total.bad_label = part.bad_label;
  }
  return total;
}

template <typename T>
void SoftmaxLossBackward(const Classification& shape, const T* probabilities, const T* labels,
                         const T* class_weights, T scale, T* scores_diff) {
  const Index plane = shape.pixels;
  Chunks(shape.images, plane).ForEach(shape.classes, [&](Index image, Range range, Index) {
    ForEachVector<T>(range, [&](Index i, int lanes) {
      T classes[kLanes<T>] = {}, weights[kLanes<T>] = {};
      for (int lane = 0; lane < lanes; ++lane) {
        const int label = ClassOf(shape, labels[image * plane + i + lane]);
        classes[lane] = label;
        if (label >= 0) weights[lane] = scale * (class_weights ? class_weights[label] : 1);
      }
      for (int c = 0; c < shape.classes; ++c) {
        const Index at = (image * shape.classes + c) * plane + i;
        const Vec<T> truth = hn::IfThenElseZero(Load(classes) == Splat<T>(c), Splat<T>(1));
        Store(Load(weights) * (Load(probabilities + at, lanes) - truth), scores_diff + at, lanes);
      }
    });
  });
}
