// Both gradients of the convolution. Each is one product as large as the forward one, with the mask
// applied to its operand or its result.
#pragma once

// The number of runs in a block whose panel holds `rows` folded planes of the output.
template <typename T>
Index ComputeRunsPerBlock(Index rows) {
  return std::clamp<Index>(kPanelBytes / (rows * sizeof(Vec<T>)), 128 / kLanes<T>,
                           Block<T>::kMaxRuns);
}

// Tap k of the tile of `count` channels from `channel` on prefetches its part of the planes that
// the next block will pack, which overlaps the prefetches with the block's arithmetic.
template <typename Math, typename T = typename Math::T>
HWY_INLINE void PrefetchNextBlockPart(const Layout<Math>& layout, const Block<T>& block,
                                      const T* planes, Range channels, Index channel, int count,
                                      int k) {
  const Index steps = channels.size() * layout.taps,
              step = (channel - channels.begin) * layout.taps + k * count;
  const Index first = layout.filters * step / steps;
  Prefetch(planes + first * layout.outputs, layout.outputs,
           layout.filters * (step + count) / steps - first, block.next_outputs);
}

// The weights as groups x channels x taps x `stride`, with the filters folded along the last axis.
template <typename Math, typename T = typename Math::T>
const T* TransposeWeights(const Layout<Math>& layout, const T* weights, Index stride) {
  const Index steps = Index{layout.channels} * layout.taps, strips = CeilDiv(steps, 4 * kLanes<T>);
  T* const transposed = Scratch<T>(Slot::kShared, layout.groups * steps * stride);
  const int filters = layout.filters, folded = layout.Folded(filters);
  ParallelFor(layout.groups * strips, layout.threads, [=](Index task) {
    const Index group = task / strips, begin = task % strips * 4 * kLanes<T>;
    const T* from = weights + group * filters * steps;
    for (int f = 0; f < folded; f += kLanes<T>) {
      ForEachVector<T>({begin, std::min(steps, begin + 4 * kLanes<T>)}, [=](Index step, int lanes) {
        const auto get = [=](int i)
                             SEGAWARE_INLINE { return Load(from + i * steps + step, lanes); };
        TransposeSquare<T>(
            folded - f, lanes,
            [=](int i) SEGAWARE_INLINE {
              return Math::Fold((f + i) * Math::kElementsPerLane, filters, get);
            },
            [=](int j, Vec<T> value) SEGAWARE_INLINE {
              Store(value, transposed + (group * steps + step + j) * stride + f);
            });
      });
    }
  });
  return transposed;
}

template <typename Math, typename T = typename Math::T>
void PackOutputs(const Layout<Math>& layout, const Block<T>& block, const T* planes,
                 const Panel<T> panel) {
  const Index plane = layout.outputs;
  const int filters = layout.filters;
  for (int step = 0; step < panel.depth; ++step) {
    for (int r = 0; r < block.size; ++r) {
      const Run run = block.runs[r];
      const auto get = [=](int f) SEGAWARE_INLINE {
        return Load(planes + f * plane + run.first, run.count);
      };
      Store(Math::Fold(step * Math::kElementsPerLane, filters, get), panel.at(step, r));
    }
  }
}

// With t = weights' x output_diff for a few channels and one tap, the input's gradient gains
// mask * t and the mask's gains input * t. A thread owns its channels, so nothing is shared.
template <typename Math, typename T = typename Math::T>
void ConvolveBackwardData(const Convolution& shape, const T* input, const T* mask, const T* weights,
                          const T* output_diff, T* input_diff, T* mask_diff) {
  constexpr int kWidth = Block<T>::kMaxRuns * kLanes<T>;
  const Layout<Math> layout(shape);
  const int depth = layout.Folded(layout.filters), taps = layout.taps;
  const Index stride = CeilDiv(depth, kLanes<T>) * kLanes<T>, plane = layout.inputs;
  weights = TransposeWeights(layout, weights, stride);
  const TilePartition blocks(layout.runs.size(), ComputeRunsPerBlock<T>(depth));
  const int splits = ComputeSplitCount(layout.images, layout.threads, shape.channels / kTileRows);
  // The first split of an image writes the mask's gradient, and the others' are added after.
  const Index mask_size = layout.images * taps * layout.outputs;
  T* const partial = mask_diff ? Scratch<T>(Slot::kPartial, (splits - 1) * mask_size) : nullptr;

  ParallelFor(Index{layout.images} * splits, layout.threads, [&](Index task) {
    const Index image = task / splits, split = task % splits;
    const Range owned_range = GetPartitionRange(shape.channels, splits, split);
    T* const tile = Scratch<T>(Slot::kResult, Index{kTileRows + taps} * kWidth);
    T* const mask_sums = tile + kTileRows * kWidth;
    Index cleared = 0;
    for (Index b = 0; b < blocks.count; ++b) {
      const Block<T> block(layout.runs, blocks[b], taps);
      if (mask_diff) std::fill_n(mask_sums, taps * kWidth, T{0});
      // The input's gradient is cleared just ahead of its use, which leaves it in the cache.
      const Index input_end = Index{block.tap(block.size - 1, taps - 1).start} +
                              kLanes<T> * shape.window.x.stride + shape.window.x.pad;
      const Range uncleared{cleared,
                            b + 1 == blocks.count ? plane : std::clamp(input_end, cleared, plane)};
      cleared = uncleared.end;

      for (Index group = owned_range.begin / layout.channels;
           group * layout.channels < owned_range.end; ++group) {
        const Panel<T> panel(Slot::kPanel, depth, block.size);
        PackOutputs(layout, block, output_diff + layout.output(image, group), panel);
        const Range channels{std::max(owned_range.begin, group * layout.channels),
                             std::min(owned_range.end, (group + 1) * layout.channels)};
        ForEachRowTile(channels, [&](Index channel, int count) {
          const Index planes = layout.input(image, 0, channel);
          for (int c = 0; input_diff && c < count; ++c) {
            std::fill_n(input_diff + planes + c * plane + uncleared.begin, uncleared.size(), T{0});
          }
          for (int k = 0; k < taps; ++k) {
            PrefetchNextBlockPart(layout, block, output_diff + layout.output(image, group),
                                  channels, channel, count, k);
            for (int c = k; c < count; c += taps) {
              if (input_diff) Prefetch(input_diff + planes + c * plane, 0, 1, block.next_inputs);
              if (mask_diff) Prefetch(input + planes + c * plane, 0, 1, block.next_inputs);
            }
            if (!block.Uses(k)) continue;
            Multiply<Math>({weights + (channel * taps + k) * stride, taps * stride, count}, panel,
                           {tile, kWidth, false});
            for (int r = 0; r < block.size; ++r) {
              WithAccess(block.tap(r, k), [=, &layout, &block](const auto& access) SEGAWARE_INLINE {
                const T* t = tile + r * kLanes<T>;
                if (mask_diff) {
                  T* const at = mask_sums + k * kWidth + r * kLanes<T>;
                  Vec<T> sum = Load(at);
                  for (int c = 0; c < count; ++c) {
                    sum = hn::MulAdd(access.From(input + planes + c * plane), Load(t + c * kWidth),
                                     sum);
                  }
                  Store(sum, at);
                }
                if (input_diff) {
                  const Vec<T> weight = layout.LoadMask(mask, image, k, block.runs[r]);
                  for (int c = 0; c < count; ++c) {
                    access.AddTo(input_diff + planes + c * plane, weight * Load(t + c * kWidth));
                  }
                }
              });
            }
          }
        });
      }
      for (int k = 0; mask_diff && k < taps; ++k) {
        T* const to = (split == 0 ? mask_diff : partial + (split - 1) * mask_size) +
                      (image * taps + k) * layout.outputs;
        StoreRuns(block, mask_sums + k * kWidth, T{0}, to);
      }
    }
  });
  if (!mask_diff || splits == 1) return;
  ParallelRanges(mask_size, [=](Range range) {
    for (int split = 1; split < splits; ++split) {
      const T* from = partial + (split - 1) * mask_size;
      for (Index i = range.begin; i < range.end; ++i) mask_diff[i] += from[i];
    }
  });
}

// A panel whose steps are the block's pixels, with runs folded, and whose lanes are the filters.
template <typename Math, typename T = typename Math::T>
void PackOutputsTransposed(const Layout<Math>& layout, const Block<T>& block, const T* planes,
                           const Panel<T> panel) {
  const Index plane = layout.outputs;
  for (int v = 0; v < panel.vectors; ++v) {
    for (int r = 0; r < block.size; r += Math::kElementsPerLane) {
      T* const to = panel.at(r / Math::kElementsPerLane * kLanes<T>, v);
      TransposeSquare<T>(
          layout.filters - v * kLanes<T>, kLanes<T>,
          [&](int i) SEGAWARE_INLINE {
            const T* from = planes + (v * kLanes<T> + i) * plane;
            return Math::Fold(r, block.size, [&](int run) SEGAWARE_INLINE {
              return Load(from + block.runs[run].first, block.runs[run].count);
            });
          },
          [=](int j, Vec<T> value) SEGAWARE_INLINE { Store(value, to + j * kTileWidth<T>); });
    }
  }
}

// Rows of one tap's masked inputs, one for each of `count` planes, with runs folded as above.
template <typename Math, typename T = typename Math::T>
void PackTap(const Layout<Math>& layout, const Block<T>& block, int k, const T* planes, int count,
             const T* mask, Index image, T* rows, Index stride) {
  const Index plane = layout.inputs;
  for (int r = 0; r < block.size; ++r) {
    T* const to = rows + r * kLanes<T>;
    if (block.tap(r, k).access == Access::kNone) {
      for (int c = 0; c < count; ++c) Store(Zeros<T>(), to + c * stride);
    }
    WithAccess(block.tap(r, k), [&](const auto& access) SEGAWARE_INLINE {
      const Vec<T> weight = layout.LoadMask(mask, image, k, block.runs[r]);
      for (int c = 0; c < count; ++c) {
        Store(access.From(planes + c * plane) * weight, to + c * stride);
      }
    });
  }
  for (int c = 0; Math::kElementsPerLane > 1 && c < count; ++c) {
    T* const row = rows + c * stride;
    const auto get = [=](int r) SEGAWARE_INLINE { return Load(row + r * kLanes<T>); };
    for (int r = 0; r < block.size; r += Math::kElementsPerLane) {
      Store(Math::Fold(r, block.size, get), row + r / Math::kElementsPerLane * kLanes<T>);
    }
  }
}

template <typename T>
void AddBiasGradient(const Convolution& shape, const T* output_diff, T* bias_diff) {
  const Index plane = shape.window.outputs();
  const int threads = ChooseThreadCount(0.25 * shape.images * shape.filters * plane);
  ParallelFor(shape.filters, threads, [&](Index f) {
    double sum = 0;
    for (Index image = 0; image < shape.images; ++image) {
      const T* from = output_diff + (image * shape.filters + f) * plane;
      sum += SumOver<T>({0, plane},
                        [=](Index i, int lanes) SEGAWARE_INLINE { return Load(from + i, lanes); });
    }
    bias_diff[f] += sum;
  });
}

// Sums masked inputs x output_diff' over the pixels, into a transposed copy of the gradient.
// Parallel over channels or, where the weights are small enough to copy, over pixels.
template <typename Math, typename T = typename Math::T>
void ConvolveBackwardWeights(const Convolution& shape, const T* input, const T* mask,
                             const T* output_diff, T* weights_diff) {
  constexpr int kWidth = Block<T>::kMaxRuns * kLanes<T>;
  const Layout<Math> layout(shape);
  const int taps = layout.taps, vectors = CeilDiv(layout.filters, kLanes<T>);
  const Index stride = vectors * kLanes<T>, steps = Index{layout.channels} * taps;
  const Index copy = layout.groups * steps * stride;
  const TilePartition blocks(layout.runs.size(), ComputeRunsPerBlock<T>(layout.Folded(stride)));
  const Index all_blocks = layout.images * blocks.count;
  const int bands =
      ComputeSplitCount(layout.groups, layout.threads,
                        std::min<Index>(copy * sizeof(T) / kPanelBytes, layout.channels / 16));
  const int copies = ComputeSplitCount(layout.groups * bands, layout.threads,
                                       std::min<Index>(all_blocks, layout.threads));
  T* const sums = Scratch<T>(Slot::kShared, copies * copy);

  ParallelFor(Index{layout.groups} * bands * copies, layout.threads, [&](Index task) {
    const Index group = task / copies / bands;
    const Range channels = GetPartitionRange(layout.channels, bands, task / copies % bands);
    const Range owned_range = GetPartitionRange(all_blocks, copies, task % copies);
    T* const sum = sums + task % copies * copy + group * steps * stride;
    std::fill_n(sum + channels.begin * taps * stride, channels.size() * taps * stride, T{0});
    T* const rows = Scratch<T>(Slot::kRows, kTileRows * kWidth);
    for (Index b = owned_range.begin; b < owned_range.end; ++b) {
      const Index image = b / blocks.count;
      const Block<T> block(layout.runs, blocks[b % blocks.count], taps);
      const Panel<T> panel(Slot::kPanel, layout.Folded(block.size) * kLanes<T>, vectors);
      PackOutputsTransposed(layout, block, output_diff + layout.output(image, group), panel);
      ForEachRowTile(channels, [&](Index channel, int count) {
        for (int k = 0; k < taps; ++k) {
          PrefetchNextBlockPart(layout, block, output_diff + layout.output(image, group), channels,
                                channel, count, k);
          for (int c = k; c < count; c += taps) {
            Prefetch(input + layout.input(image, group, channel + c), 0, 1, block.next_inputs);
          }
          if (!block.Uses(k)) continue;
          PackTap(layout, block, k, input + layout.input(image, group, channel), count, mask, image,
                  rows, kWidth);
          Multiply<Math>({rows, kWidth, count}, panel,
                         {sum + (channel * taps + k) * stride, taps * stride, true});
        }
      });
    }
  });

  const Index strips = CeilDiv(steps, 4 * kLanes<T>);
  const int filters = layout.filters;
  ParallelFor(layout.groups * strips, layout.threads, [=](Index task) {
    const Index group = task / strips, begin = task % strips * 4 * kLanes<T>;
    for (int f = 0; f < filters; f += kLanes<T>) {
      ForEachVector<T>({begin, std::min(steps, begin + 4 * kLanes<T>)}, [=](Index step, int lanes) {
        TransposeSquare<T>(
            lanes, filters - f,
            [=](int i) SEGAWARE_INLINE {
              const T* from = sums + (group * steps + step + i) * stride + f;
              Vec<T> total = Load(from);
              for (int other = 1; other < copies; ++other) total += Load(from + other * copy);
              return total;
            },
            [=](int j, Vec<T> value) SEGAWARE_INLINE {
              T* const to = weights_diff + (group * filters + f + j) * steps + step;
              Store(Load(to, lanes) + value, to, lanes);
            });
      });
    }
  });
}
