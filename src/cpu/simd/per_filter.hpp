// The masked convolution with a hardness for each filter. The mask cannot go into the panel, so the
// product is taken tap by tap and each tap's filters x pixels result is scaled. The masks exist for
// one block of pixels at a time. Parallel over blocks.
#pragma once

// The state that all blocks of one call share.
template <typename T>
struct PerFilterJob {
  explicit PerFilterJob(const PerFilter<T>& operands)
      : operands(operands),
        layout(operands.shape),
        blocks(layout.runs.size(),
               std::clamp<Index>(kPanelBytes / (layout.filters * layout.taps * sizeof(Vec<T>)),
                                 128 / kLanes<T>, Block<T>::kMaxRuns)),
        width(CeilDiv(blocks.tiles, blocks.count) * kTileWidth<T>),
        masks_size(Index{layout.taps} * layout.filters * width),
        by_tap(Scratch<T>(Slot::kByTap,
                          Index{operands.shape.filters} * layout.taps * layout.channels)) {
    const int channels = layout.channels, taps = layout.taps;
    ParallelFor(operands.shape.filters, layout.threads, [&](Index f) {
      for (int k = 0; k < taps; ++k) {
        for (int c = 0; c < channels; ++c) {
          by_tap[(f * taps + k) * channels + c] = operands.weights[(f * channels + c) * taps + k];
        }
      }
    });
  }

  // One tap of a block's masks, as a panel whose steps are the filters.
  Panel<T> GetMasks(T* masks, int k, const Block<T>& block) const {
    return {masks + Index{k} * layout.filters * width, layout.filters, block.size};
  }
  HWY_INLINE Vec<T> Distance(Index image, int k, Run run) const {
    return layout.LoadMask(operands.distances, image, k, run);
  }

  const PerFilter<T>& operands;
  const Layout<FullPrecisionMath<T>> layout;
  const TilePartition blocks;
  // The maximum pixel count of a block, and the element count of its masks.
  const Index width, masks_size;
  // The weights as filters x taps x channels.
  T* const by_tap;
};

template <typename T>
void MakeFilterMasks(const PerFilterJob<T>& job, const Block<T>& block, Index image, Index group,
                     T* masks) {
  const Masking masking = job.operands.masking;
  const bool normalized = masking.normalization != Normalization::kNone;
  const int taps = job.layout.taps, filters = job.layout.filters;
  const Index tap_stride = filters * job.width;
  const T* hardness = job.operands.hardness + group * filters;
  Vec<T> totals[Block<T>::kMaxRuns];
  MaskTotals(masking, block, totals);
  // For a hardness of each sign, the distances relative to the tap with the maximum weight; then 1
  // for each valid tap.
  T* const positive = Scratch<T>(Slot::kRows, 3 * taps * kLanes<T>);
  T *const negative = positive + taps * kLanes<T>, *const is_valid = negative + taps * kLanes<T>;
  for (int r = 0; r < block.size; ++r) {
    Vec<T> minimum = Splat(normalized ? std::numeric_limits<T>::max() : T{0}), maximum = Zeros<T>();
    for (int k = 0; normalized && k < taps; ++k) {
      const Vec<T> d = job.Distance(image, k, block.runs[r]);
      minimum = hn::IfThenElse(HasWeight(masking, block, r, k), hn::Min(minimum, d), minimum);
      maximum = hn::IfThenElse(HasWeight(masking, block, r, k), hn::Max(maximum, d), maximum);
    }
    for (int k = 0; k < taps; ++k) {
      const Vec<T> d = job.Distance(image, k, block.runs[r]);
      const Mask<T> counts = HasWeight(masking, block, r, k);
      Store(hn::IfThenElseZero(counts, minimum - d), positive + k * kLanes<T>);
      Store(hn::IfThenElseZero(counts, maximum - d), negative + k * kLanes<T>);
      Store(hn::IfThenElseZero(counts, Splat<T>(1)), is_valid + k * kLanes<T>);
    }
    for (int f = 0; f < filters; ++f) {
      const T* nearness = hardness[f] >= 0 ? positive : negative;
      const Vec<T> lambda = Splat(hardness[f]);
      T* const to = job.GetMasks(masks, 0, block).at(f, r);
      Vec<T> sum = Zeros<T>();
      for (int k = 0; k < taps; ++k) {
        const Vec<T> weight = Load(is_valid + k * kLanes<T>) *
                              Exponential<T>(lambda * Load(nearness + k * kLanes<T>), kMinExponent);
        sum += weight;
        Store(weight, to + k * tap_stride);
        Prefetch(to + k * tap_stride + 4 * kTileWidth<T>);
      }
      const Vec<T> scale = hn::IfThenZeroElse(sum == Zeros<T>(), totals[r] / sum);
      for (int k = 0; normalized && k < taps; ++k)
        Store(Load(to + k * tap_stride) * scale, to + k * tap_stride);
    }
  }
}

// Calls use(tap, filter, run, the tap's masked term of that output), and returns the terms' sums as
// filters x job.width.
template <typename T, typename Use>
HWY_INLINE const T* SumTapShares(const PerFilterJob<T>& job, const Block<T>& block, Index image,
                                 Index group, T* masks, const Use& use) {
  const auto& layout = job.layout;
  const Index width = job.width, row = Index{layout.taps} * layout.channels;
  T* const tile = Scratch<T>(Slot::kResult, (kTileRows + layout.filters) * width);
  T* const sums = tile + kTileRows * width;
  std::fill_n(sums, layout.filters * width, T{0});
  const Panel<T> panel(Slot::kPanel, layout.channels, block.size);
  for (int k = 0; k < layout.taps; ++k) {
    if (!block.Uses(k)) continue;
    PackWindows<FullPrecisionMath<T>, T>(layout, block, &k, 1,
                                         job.operands.input + layout.input(image, group),
                                         layout.channels, nullptr, image, panel);
    const Panel<T> mask = job.GetMasks(masks, k, block);
    ForEachRowTile({0, layout.filters}, [&](Index first, int count) {
      Multiply<FullPrecisionMath<T>>(
          {job.by_tap + (group * layout.filters + first) * row + k * layout.channels, row, count},
          panel, {tile, width, false});
      for (int f = first; f < first + count; ++f) {
        for (int r = 0; r < block.size; ++r) {
          const Vec<T> share =
              Load(mask.at(f, r)) * Load(tile + (f - first) * width + r * kLanes<T>);
          T* const sum = sums + f * width + r * kLanes<T>;
          Store(Load(sum) + share, sum);
          use(k, f, r, share);
        }
      }
    });
  }
  return sums;
}

template <typename T>
void ConvolvePerFilter(const PerFilter<T>& operands, const T* bias, T* output) {
  const PerFilterJob<T> job(operands);
  const auto& layout = job.layout;
  ParallelFor(job.blocks.count * layout.images * layout.groups, layout.threads, [&](Index task) {
    const Index group = task / job.blocks.count % layout.groups,
                image = task / job.blocks.count / layout.groups;
    const Block<T> block(layout.runs, job.blocks[task % job.blocks.count], layout.taps);
    T* const masks = Scratch<T>(Slot::kMasks, job.masks_size);
    MakeFilterMasks(job, block, image, group, masks);
    const T* sums = SumTapShares(job, block, image, group, masks, [](int, int, int, Vec<T>) {});
    for (int f = 0; f < layout.filters; ++f) {
      StoreRuns(block, sums + f * job.width, bias ? bias[group * layout.filters + f] : T{0},
                output + layout.output(image, group, f));
    }
  });
}

// Turns a block's masks m into the gradients g m of the taps' products t. The exponents' gradient
// is z = g m (t - y / total), where y is the sum of m t. Adds -hardness z to distances_diff and
// -z d to hardness_sums, either of which may be null.
template <typename T>
void WeighOutputGradient(const PerFilterJob<T>& job, const Block<T>& block, Index image,
                         Index group, const T* output_diff, T* masks, T* distances_diff,
                         double* hardness_sums) {
  const auto& layout = job.layout;
  const int taps = layout.taps, filters = layout.filters;
  const Index width = job.width;
  const T* hardness = job.operands.hardness + group * filters;
  const bool to_masks = distances_diff || hardness_sums;
  const bool normalized = job.operands.masking.normalization != Normalization::kNone;
  T* const g = Scratch<T>(Slot::kRows, (filters + 2 * taps) * width + filters * kLanes<T>);
  T *const d = g + filters * width, *const by_distance = d + taps * width,
           *const by_filter = by_distance + taps * width;
  std::fill_n(by_distance, taps * width + filters * kLanes<T>, T{0});
  for (int r = 0; r < block.size; ++r) {
    const Run run = block.runs[r];
    for (int k = 0; k < taps; ++k)
      Store(job.Distance(image, k, run), d + k * width + r * kLanes<T>);
    for (int f = 0; f < filters; ++f) {
      Store(Load(output_diff + layout.output(image, group, f) + run.first, run.count),
            g + f * width + r * kLanes<T>);
    }
  }
  const auto add_z = [=](int k, int f, int r, Vec<T> z) SEGAWARE_INLINE {
    const Index at = k * width + r * kLanes<T>;
    Store(hn::NegMulAdd(Splat(hardness[f]), z, Load(by_distance + at)), by_distance + at);
    Store(hn::NegMulAdd(Load(d + at), z, Load(by_filter + f * kLanes<T>)),
          by_filter + f * kLanes<T>);
  };
  const auto add_share = [=](int k, int f, int r, Vec<T> share) SEGAWARE_INLINE {
    add_z(k, f, r, share * Load(g + f * width + r * kLanes<T>));
  };
  const T* y = to_masks ? SumTapShares(job, block, image, group, masks, add_share) : nullptr;

  Vec<T> partition_count[Block<T>::kMaxRuns];
  MaskTotals(job.operands.masking, block, partition_count);
  for (int r = 0; r < block.size; ++r) partition_count[r] = Splat<T>(-1) / partition_count[r];
  for (int k = 0; k < taps; ++k) {
    const Panel<T> mask = job.GetMasks(masks, k, block);
    for (int r = 0; r < block.size; ++r) {
      for (int f = 0; f < filters; ++f) {
        const Index at = f * width + r * kLanes<T>;
        const Vec<T> is_valid = Load(mask.at(f, r)) * Load(g + at);
        Store(is_valid, mask.at(f, r));
        if (to_masks && normalized) add_z(k, f, r, is_valid * Load(y + at) * partition_count[r]);
      }
      if (!distances_diff) continue;
      const Run run = block.runs[r];
      T* const to = distances_diff + (image * taps + k) * layout.outputs + run.first;
      const Vec<T> earlier = group > 0 ? Load(to, run.count) : Zeros<T>();
      Store(earlier + Load(by_distance + k * width + r * kLanes<T>), to, run.count);
    }
  }
  for (int f = 0; hardness_sums && f < filters; ++f)
    hardness_sums[f] += ReduceSum<T>(Load(by_filter + f * kLanes<T>));
}

template <typename T>
void AddInputGradient(const PerFilterJob<T>& job, const Block<T>& block, T* is_valid,
                      Range channels, const T* transposed, Index stride, T* planes) {
  const Index taps = job.layout.taps, plane = job.layout.inputs, width = job.width;
  T* const tile = Scratch<T>(Slot::kResult, kTileRows * width);
  for (int k = 0; k < taps; ++k) {
    if (!block.Uses(k)) continue;
    ForEachRowTile(channels, [&](Index channel, int count) {
      Multiply<FullPrecisionMath<T>>(
          {transposed + (channel * taps + k) * stride, taps * stride, count},
          job.GetMasks(is_valid, k, block), {tile, width, false});
      for (int r = 0; r < block.size; ++r) {
        WithAccess(block.tap(r, k), [=](const auto& access) SEGAWARE_INLINE {
          for (int c = 0; c < count; ++c)
            access.AddTo(planes + (channel + c) * plane, Load(tile + c * width + r * kLanes<T>));
        });
      }
    });
  }
}

// Adds to one tap's filters x `stride` sums, whose lanes are the channels.
template <typename T>
void AddTapGradient(const PerFilterJob<T>& job, const Block<T>& block, T* is_valid, int k,
                    const T* planes, T* sums, Index stride) {
  if (!block.Uses(k)) return;
  const Index plane = job.layout.inputs;
  const Panel<T> inputs(Slot::kPanel, block.size * kLanes<T>, stride / kLanes<T>),
      rows = job.GetMasks(is_valid, k, block);
  int steps[Block<T>::kMaxRuns * kLanes<T>];
  for (int r = 0; r < block.size; ++r) {
    std::iota(steps + r * kLanes<T>, steps + (r + 1) * kLanes<T>, rows.at(0, r) - rows.data);
    for (int v = 0; v < inputs.vectors; ++v) {
      T* const to = inputs.at(r * kLanes<T>, v);
      TransposeSquare<T>(
          job.layout.channels - v * kLanes<T>, kLanes<T>,
          [&](int c) SEGAWARE_INLINE {
            return FromTap(block.tap(r, k), planes + (v * kLanes<T> + c) * plane);
          },
          [=](int j, Vec<T> value) SEGAWARE_INLINE { Store(value, to + j * kTileWidth<T>); });
    }
  }
  ForEachRowTile({0, job.layout.filters}, [&](Index f, int count) {
    Multiply<FullPrecisionMath<T>>({rows.at(f, 0), kTileWidth<T>, count, steps}, inputs,
                                   {sums + f * stride, stride, true});
  });
}

// In each round, each thread computes the masks of one block. Then they partition the input's
// gradient by channels and the weights' by taps.
template <typename T>
void ConvolvePerFilterBackward(const PerFilter<T>& operands, const T* output_diff, T* input_diff,
                               T* distances_diff, T* weights_diff, T* hardness_diff) {
  const PerFilterJob<T> job(operands);
  const auto& layout = job.layout;
  const int taps = layout.taps, threads = layout.threads, all_filters = operands.shape.filters;
  const Index filter_stride = CeilDiv(layout.filters, kLanes<T>) * kLanes<T>,
              channel_stride = CeilDiv(layout.channels, kLanes<T>) * kLanes<T>;
  const T* transposed =
      input_diff ? TransposeWeights(layout, operands.weights, filter_stride) : nullptr;
  const Index sums_size = weights_diff ? Index{taps} * all_filters * channel_stride : 0;
  T* const sums = Scratch<T>(Slot::kPartial, sums_size + threads * job.masks_size);
  T* const is_valid = sums + sums_size;
  const auto clear = [](T* array, Index count) {
    ParallelRanges(count,
                   [=](Range range) { std::fill_n(array + range.begin, range.size(), T{0}); });
  };
  clear(sums, sums_size);
  if (input_diff) clear(input_diff, layout.input(layout.images, 0));
  std::vector<double> hardness_sums(Index{threads} * all_filters);
  const int bands = input_diff ? std::min<Index>(threads, CeilDiv(layout.channels, kTileRows)) : 0;

  for (Index plane = 0; plane < Index{layout.images} * layout.groups; ++plane) {
    const Index image = plane / layout.groups, group = plane % layout.groups,
                filter = group * layout.filters;
    for (Index first = 0; first < job.blocks.count; first += threads) {
      const Index round = std::min<Index>(threads, job.blocks.count - first);
      ParallelFor(round, threads, [&](Index i) {
        const Block<T> block(layout.runs, job.blocks[first + i], taps);
        T* const masks = is_valid + i * job.masks_size;
        MakeFilterMasks(job, block, image, group, masks);
        WeighOutputGradient(job, block, image, group, output_diff, masks, distances_diff,
                            hardness_diff ? &hardness_sums[i * all_filters + filter] : nullptr);
      });
      // A thread processes one band and a subset of the taps, whose sums then stay in its cache.
      ParallelFor(threads, threads, [&](Index task) {
        const Range thread_taps =
            weights_diff ? GetPartitionRange(taps, threads, task) : Range{0, 0};
        for (Index i = 0; i < round; ++i) {
          const Block<T> block(layout.runs, job.blocks[first + i], taps);
          T* const gradients = is_valid + i * job.masks_size;
          if (task < bands) {
            AddInputGradient(job, block, gradients, GetPartitionRange(layout.channels, bands, task),
                             transposed + group * layout.channels * taps * filter_stride,
                             filter_stride, input_diff + layout.input(image, group));
          }
          for (Index k = thread_taps.begin; k < thread_taps.end; ++k) {
            AddTapGradient(job, block, gradients, k, operands.input + layout.input(image, group),
                           sums + (k * all_filters + filter) * channel_stride, channel_stride);
          }
        }
      });
    }
  }
  ParallelFor(all_filters, threads, [&](Index f) {
    for (Index i = 0; hardness_diff && i < threads; ++i)
      hardness_diff[f] += hardness_sums[i * all_filters + f];
    for (int k = 0; weights_diff && k < taps; ++k) {
      const T* from = sums + (k * all_filters + f) * channel_stride;
      for (int c = 0; c < layout.channels; ++c)
        weights_diff[(f * layout.channels + c) * taps + k] += from[c];
    }
  });
}
