// The sums of the Dice loss. Parallel over chunks of an image, whose sums are added in a fixed
// order; bound by memory.
#pragma once

// The class of each pixel of `range`, or a negative value if the pixel is not counted.
template <typename T>
std::vector<T> ConvertLabelsToClasses(const Classification& shape, Range range, const T* labels) {
  std::vector<T> classes(range.end - range.begin);
  std::transform(labels + range.begin, labels + range.end, classes.begin(),
                 [&](T label) { return ClassOf(shape, label); });
  return classes;
}

template <typename T>
void SumOverlaps(const Classification& shape, const T* probabilities, const T* labels,
                 ClassOverlap* overlaps) {
  const Index plane = shape.pixels;
  const Chunks chunks(shape.images, plane);
  std::vector<ClassOverlap> by_chunk(chunks.size() * shape.classes);
  chunks.ForEach(shape.classes, [&](Index image, Range range, Index chunk) {
    const std::vector<T> classes = ConvertLabelsToClasses(shape, range, labels + image * plane);
    for (int c = 0; c < shape.classes; ++c) {
      const T* source = probabilities + (image * shape.classes + c) * plane;
      Vec<T> intersection = Zeros<T>(), predicted = Zeros<T>(), labeled = Zeros<T>();
      ForEachVector<T>(range, [&](Index i, int lanes) SEGAWARE_INLINE {
        const Vec<T> target = Load(&classes[i - range.begin], lanes);
        const Vec<T> probability = Load(source + i, lanes);
        const Mask<T> is_labeled = hn::And(target == Splat<T>(c), hn::FirstN(Tag<T>(), lanes));
        intersection += hn::IfThenElseZero(is_labeled, probability);
        predicted += hn::IfThenZeroElse(target < Zeros<T>(), probability);
        labeled += hn::IfThenElseZero(is_labeled, Splat<T>(1));
      });
      by_chunk[chunk * shape.classes + c] = {ReduceSum<T>(intersection), ReduceSum<T>(predicted),
                                             ReduceSum<T>(labeled)};
    }
  });
  std::fill_n(overlaps, Index{shape.images} * shape.classes, ClassOverlap());
  for (Index chunk = 0; chunk < chunks.size(); ++chunk) {
    ClassOverlap* totals = overlaps + chunk / chunks.per_image * shape.classes;
    for (int c = 0; c < shape.classes; ++c) {
      totals[c] = totals[c] + by_chunk[chunk * shape.classes + c];
    }
  }
}

template <typename T>
void SumOverlapsBackward(const Classification& shape, const T* labels,
                         const ClassOverlap* overlaps_diff, T* probabilities_diff) {
  const Index plane = shape.pixels;
  Chunks(shape.images, plane).ForEach(shape.classes, [&](Index image, Range range, Index) {
    const std::vector<T> classes = ConvertLabelsToClasses(shape, range, labels + image * plane);
    for (int c = 0; c < shape.classes; ++c) {
      const ClassOverlap& diff = overlaps_diff[image * shape.classes + c];
      const Vec<T> labeled_diff = Splat<T>(diff.intersection + diff.predicted);
      const Vec<T> other_diff = Splat<T>(diff.predicted);
      T* destination = probabilities_diff + (image * shape.classes + c) * plane;
      ForEachVector<T>(range, [&](Index i, int lanes) SEGAWARE_INLINE {
        const Vec<T> target = Load(&classes[i - range.begin], lanes);
        const Vec<T> gradient = hn::IfThenElse(target == Splat<T>(c), labeled_diff, other_diff);
        Store(hn::IfThenZeroElse(target < Zeros<T>(), gradient), destination + i, lanes);
      });
    }
  });
}
