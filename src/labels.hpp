// What a label means to the softmax loss, on the CPU and on the GPU.
#ifndef SEGAWARE_LABELS_HPP_
#define SEGAWARE_LABELS_HPP_

#include <cmath>

#include "kernels.hpp"

namespace segaware {

constexpr int kIgnored = -1, kBadLabel = -2;

template <typename T>
SEGAWARE_HD inline int ClassOf(const Classification& shape, T label) {
  if (shape.has_ignore_label && std::trunc(label) == shape.ignore_label) return kIgnored;
  return label > -1 && label < shape.classes ? static_cast<int>(label) : kBadLabel;
}

}  // namespace segaware

#endif  // SEGAWARE_LABELS_HPP_
