// Convolution, masked or plain: the mask is applied while a panel of windows is packed, so it costs
// one product for each vector that `filters` FMAs then use. Parallel over blocks of pixels.
#pragma once

// A convolution's sizes for one group, and where its arrays' planes begin.
template <typename Math, typename T = typename Math::T>
struct Layout {
  explicit Layout(const Convolution& shape)
      : images(shape.images),
        groups(shape.groups),
        channels(shape.channels / groups),
        filters(shape.filters / groups),
        taps(shape.window.taps()),
        inputs(shape.window.inputs()),
        outputs(shape.window.outputs()),
        runs(shape.window),
        threads(ChooseThreadCount(1.0 * images * runs.size() * shape.filters * channels * taps)) {}

  static int Folded(Index steps) { return CeilDiv(steps, Math::kElementsPerLane); }

  Index input(Index image, Index group, Index channel = 0) const {
    return ((image * groups + group) * channels + channel) * inputs;
  }
  Index output(Index image, Index group, Index filter = 0) const {
    return ((image * groups + group) * filters + filter) * outputs;
  }
  // The mask of one tap of a run. All ones for a plain convolution.
  HWY_INLINE Vec<T> LoadMask(const T* mask, Index image, int k, Run run) const {
    return mask ? Load(mask + (image * taps + k) * outputs + run.first, run.count) : Splat<T>(1);
  }

  int images, groups, channels, filters, taps;
  Index inputs, outputs;
  Runs<T> runs;
  int threads;
};

// The weights with their channels folded: filters x Folded(channels) x taps.
template <typename Math, typename T = typename Math::T>
const T* FoldChannels(const Layout<Math>& layout, const T* weights) {
  if (Math::kElementsPerLane == 1) return weights;
  const int taps = layout.taps, channels = layout.channels;
  const Index filters = layout.groups * layout.filters, row = Index{layout.Folded(channels)} * taps;
  T* const folded = Scratch<T>(Slot::kShared, filters * row);
  ParallelFor(filters, layout.threads, [=](Index f) {
    const T* from = weights + f * channels * taps;
    T* to = folded + f * row;
    for (int c = 0; c < channels; c += Math::kElementsPerLane, to += taps) {
      ForEachVector<T>({0, taps}, [=](Index k, int lanes) SEGAWARE_INLINE {
        const auto get = [=](int i) SEGAWARE_INLINE { return Load(from + i * taps + k, lanes); };
        Store(Math::Fold(c, channels, get), to + k, lanes);
      });
    }
  });
  return folded;
}

// Packs the masked windows of some channels. Step c * used + j is tap taps[j] of folded channel c.
template <typename Math, typename T = typename Math::T>
void PackWindows(const Layout<Math>& layout, const Block<T>& block, const int* taps, int used,
                 const T* planes, int channels, const T* mask, Index image, const Panel<T>& panel) {
  // Few enough planes at a time for the prefetcher, and for L1 when their sizes are powers of two.
  constexpr int kPlanes = 8;
  const Index plane = layout.inputs, next = Index{used} * kTileWidth<T>;
  for (int first = 0; first < channels; first += kPlanes) {
    const int end = std::min(channels, first + kPlanes);
    for (int r = 0; r < block.size; ++r) {
      for (int j = 0; j < used; ++j) {
        T* to = panel.at(first / Math::kElementsPerLane * used + j, r);
        const Tap<T>& tap = block.tap(r, taps[j]);
        if (tap.access == Access::kNone) {
          for (int c = first; c < end; c += Math::kElementsPerLane, to += next)
            Store(Zeros<T>(), to);
        }
        WithAccess(tap, [&](const auto& access) SEGAWARE_INLINE {
          const Vec<T> weight = layout.LoadMask(mask, image, taps[j], block.runs[r]);
          const auto get = [&](int c)
                               SEGAWARE_INLINE { return access.From(planes + c * plane) * weight; };
          for (int c = first; c < end; c += Math::kElementsPerLane, to += next) {
            // These stores are too far apart for the hardware prefetcher.
            __builtin_prefetch(to + kLanes<T>, 1);
            Store(Math::Fold(c, end, get), to);
          }
        });
      }
    }
  }
}

// Writes a vector for each run of a block, plus a bias, to its offset in a plane.
template <typename T>
HWY_INLINE void StoreRuns(const Block<T>& block, const T* vectors, T bias, T* plane) {
  for (int r = 0; r < block.size; ++r) {
    Store(Load(vectors + r * kLanes<T>) + Splat(bias), plane + block.runs[r].first,
          block.runs[r].count);
  }
}

template <typename Math, typename T = typename Math::T>
void Convolve(const Convolution& shape, const T* input, const T* mask, const T* weights,
              const Epilogue<T>& epilogue) {
  constexpr int kWidth = 768 / sizeof(T), kDepth = kPanelBytes / 768;
  const Layout<Math> layout(shape);
  weights = FoldChannels(layout, weights);
  const int folded_channels = layout.Folded(layout.channels);
  const Index row = Index{folded_channels} * layout.taps;

  // Each thread gets an equal partition of the runs, or of the filters where runs are too few.
  const Index image_group_count = Index{layout.images} * layout.groups, runs = layout.runs.size();
  const Index partition_count =
      ComputeSplitCount(image_group_count, layout.threads, runs / (2 * kTileVectors));
  const Index blocks = TilePartition(CeilDiv(runs, partition_count), kWidth / kLanes<T>).count;
  const Index bands =
      ComputeSplitCount(image_group_count * partition_count * blocks, layout.threads,
                        partition_count < layout.threads ? layout.filters / (4 * kTileRows) : 1);
  ParallelFor(
      image_group_count * partition_count * blocks * bands, layout.threads, [&](Index task) {
        const Range band = GetPartitionRange(layout.filters, bands, task % bands);
        const Index block_index = task / bands % blocks,
                    image_group = task / bands / blocks / partition_count;
        const Range partition =
            GetPartitionRange(runs, partition_count, task / bands / blocks % partition_count);
        const TilePartition run_blocks(partition.size(), kWidth / kLanes<T>);
        if (block_index >= run_blocks.count) return;
        const Block<T> block(layout.runs,
                             {partition.begin + run_blocks[block_index].begin,
                              partition.begin + run_blocks[block_index].end},
                             layout.taps);
        const Index image = image_group / layout.groups, group = image_group % layout.groups;

        // The first steps are the taps in use, which is what the packing needs too.
        int* const steps = Scratch<int>(Slot::kOffsets, kDepth + layout.taps);
        int used = 0;
        for (int k = 0; k < layout.taps; ++k) {
          if (block.Uses(k)) steps[used++] = k;
        }
        const int chunks = CeilDiv(folded_channels, std::max(1, kDepth / std::max(used, 1)));
        for (int s = used; s < CeilDiv(folded_channels, chunks) * used; ++s) {
          steps[s] = steps[s - used] + layout.taps;
        }

        T* const sums = Scratch<T>(Slot::kResult, (chunks > 1 ? band.size() : kTileRows) * kWidth);
        for (int chunk = 0; chunk < chunks; ++chunk) {
          const Range folded = GetPartitionRange(folded_channels, chunks, chunk);
          const Index channel = folded.begin * Math::kElementsPerLane;
          const Panel<T> panel(Slot::kPanel, folded.size() * used, block.size);
          const T* planes = input + layout.input(image, group, channel);
          const int channels =
              std::min<Index>(layout.channels, folded.end * Math::kElementsPerLane) - channel;
          PackWindows(layout, block, steps, used, planes, channels, mask, image, panel);
          ForEachRowTile(band, [&](Index first, int count) {
            const Index filter = group * layout.filters + first;
            T* const tile = sums + (chunks > 1 ? first - band.begin : 0) * kWidth;
            // Each tile of filters prefetches its part of what the next block will pack.
            const Index from = channels * (first - band.begin) / band.size();
            Prefetch(planes + from * layout.inputs, layout.inputs,
                     channels * (first + count - band.begin) / band.size() - from,
                     block.next_inputs);
            if (chunk + 1 == chunks) {
              epilogue.PrefetchPlanes(layout.output(image, group, first), layout.outputs, count,
                                      block.next_outputs);
            }
            Multiply<Math>({weights + filter * row + folded.begin * layout.taps, row, count,
                            used < layout.taps ? steps : nullptr},
                           panel, {tile, kWidth, chunk > 0});
            for (int f = 0; chunk + 1 == chunks && f < count; ++f) {
              const FilterWriter<T> write = epilogue.GetWriter(filter + f);
              const Index offset = layout.output(image, group, first + f);
              for (int r = 0; r < block.size; ++r) {
                const Run run = block.runs[r];
                write(Load(tile + f * kWidth + r * kLanes<T>), offset + run.first, run.count);
              }
            }
          });
        }
      });
}
