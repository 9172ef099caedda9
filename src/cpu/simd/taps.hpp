// Windows, a vector of outputs at a time. Every windowed kernel reaches its input through a Tap, so
// borders, strides and dilation are handled here alone.
#pragma once

// Consecutive outputs that fill a vector, or part of one.
struct Run {
  int first, count;
};

enum class Access { kNone, kContiguous, kStride2, kGather };

// What one tap of a run reads: lane i is input start + i * step, if `inside`.
template <typename T>
struct Tap {
  Mask<T> inside;
  int start, step;
  Access access;
};

template <typename T>
HWY_NOINLINE Vec<T> GatherLanes(const Tap<T>& tap, const T* plane) {
  T lanes[kLanes<T>];
  Store(hn::IfThenElseZero(tap.inside, Splat<T>(1)), lanes);
  for (int i = 0; i < kLanes<T>; ++i) {
    if (lanes[i] != 0) lanes[i] = plane[tap.start + i * tap.step];
  }
  return Load(lanes);
}

template <typename T>
HWY_NOINLINE void ScatterAddLanes(const Tap<T>& tap, Vec<T> value, T* plane) {
  T lanes[kLanes<T>];
  Store(hn::IfThenElseZero(tap.inside, value), lanes);
  for (int i = 0; i < kLanes<T>; ++i) {
    if (lanes[i] != 0) plane[tap.start + i * tap.step] += lanes[i];
  }
}

// A tap whose access pattern is known at compile time. Lanes outside the image read 0.
template <typename T, Access kAccess>
struct TapAccess {
  const Tap<T>& tap;
  const Mask<T> inside = tap.inside;
  const Index start = tap.start;

  HWY_INLINE Vec<T> From(const T* plane) const {
    const T* at = plane + start;
    if constexpr (kAccess == Access::kContiguous) {
#if HWY_MEM_OPS_MIGHT_FAULT
      return hn::IfThenElseZero(inside, Load(at));
#else
      return hn::MaskedLoad(inside, Tag<T>(), at);
#endif
    } else if constexpr (kAccess == Access::kStride2) {
      return hn::IfThenElseZero(inside, hn::ConcatEven(Tag<T>(), Load(at + kLanes<T>), Load(at)));
    } else {
      return GatherLanes(tap, plane);
    }
  }

  // This may rewrite neighbors with their own values, so the plane must be this thread's.
  HWY_INLINE void AddTo(T* plane, Vec<T> value) const {
    T* at = plane + start;
    if constexpr (kAccess == Access::kContiguous) {
#if HWY_MEM_OPS_MIGHT_FAULT
      Store(Load(at) + hn::IfThenElseZero(inside, value), at);
#else
      hn::BlendedStore(From(plane) + value, inside, Tag<T>(), at);
#endif
    } else if constexpr (kAccess == Access::kStride2) {
      SEGAWARE_UNROLL
      for (int half = 0; half < 2; ++half, at += kLanes<T>) {
        const auto from = hn::ShiftRight<1>(hn::Iota(Tag<Int<T>>(), half * kLanes<T>));
        const Vec<T> doubled = hn::TableLookupLanes(hn::IfThenElseZero(inside, value),
                                                    hn::IndicesFromVec(Tag<T>(), from));
        Store(Load(at) + hn::OddEven(Zeros<T>(), doubled), at);
      }
    } else {
      ScatterAddLanes(tap, value, plane);
    }
  }
};

// Calls body(TapAccess), unless no lane of the tap is inside.
template <typename T, typename Body>
HWY_INLINE void WithAccess(const Tap<T>& tap, const Body& body) {
  if (HWY_LIKELY(tap.access == Access::kContiguous)) {
    body(TapAccess<T, Access::kContiguous>{tap});
  } else if (tap.access == Access::kStride2) {
    body(TapAccess<T, Access::kStride2>{tap});
  } else if (tap.access == Access::kGather) {
    body(TapAccess<T, Access::kGather>{tap});
  }
}

// The outputs of a window, partitioned into runs.
template <typename T>
class Runs {
 public:
  explicit Runs(const Window& window)
      : window_(window),
        width_(window.x.outputs()),
        // Where output and input rows are equally long, a run may continue into the next row.
        line_(window.y.stride == 1 && window.x.stride == 1 && width_ == window.x.size
                  ? window.outputs()
                  : width_),
        per_line_(CeilDiv(line_, kLanes<T>)),
        count_(per_line_ * (window.outputs() / line_)) {}

  int size() const { return count_; }

  Run operator[](int index) const {
    const int along = index % per_line_ * kLanes<T>;
    return {index / per_line_ * line_ + along, std::min(kLanes<T>, line_ - along)};
  }

  // Fills one Tap for each tap of the window.
  void Locate(Run run, Tap<T>* taps) const {
    const Axis y = window_.y, x = window_.x;
    Int<T> rows[kLanes<T>], columns[kLanes<T>];
    for (int i = 0, row = run.first / width_, column = run.first % width_; i < kLanes<T>; ++i) {
      rows[i] = y.input(row, 0);
      columns[i] = x.input(column, 0);
      if (++column == width_) column = 0, ++row;
    }
    const Index corner = Index{rows[0]} * x.size + columns[0];
    for (int a = 0; a < y.kernel; ++a) {
      const Mask<T> row_inside = hn::And(hn::FirstN(Tag<T>(), run.count), Inside(y, rows, a));
      for (int b = 0; b < x.kernel; ++b, ++taps) {
        const Index start = corner + Index{a} * y.dilation * x.size + b * x.dilation;
        const Mask<T> inside = hn::And(row_inside, Inside(x, columns, b));
        *taps = {inside, static_cast<int>(start), x.stride,
                 hn::AllFalse(Tag<T>(), inside) ? Access::kNone : AccessFrom(start)};
      }
    }
  }

 private:
  static HWY_INLINE Mask<T> Inside(const Axis& axis, const Int<T>* first_taps, int tap) {
    const auto at = Load(first_taps) + Splat<Int<T>>(tap * axis.dilation);
    return hn::RebindMask(Tag<T>(), hn::And(at > Splat<Int<T>>(-1), at < Splat<Int<T>>(axis.size)));
  }

  HWY_INLINE Access AccessFrom(Index start) const {
    const int step = window_.x.stride;
    const bool in_plane = start >= 0 && start + step * kLanes<T> <= window_.inputs();
    if (step == 1 && (in_plane || !HWY_MEM_OPS_MIGHT_FAULT)) return Access::kContiguous;
    return step == 2 && in_plane ? Access::kStride2 : Access::kGather;
  }

  Window window_;
  int width_, line_, per_line_, count_;
};

// Some consecutive runs with their taps, held in this thread's Slot::kTaps.
template <typename T>
struct Block {
  static constexpr int kMaxRuns = 256 / kLanes<T>;

  Block(const Runs<T>& all, Range range, int taps)
      : size(range.size()),
        taps_per_run(taps),
        located(Scratch<Tap<T>>(Slot::kTaps, Index{size} * taps)) {
    for (int r = 0; r < size; ++r) {
      runs[r] = all[range.begin + r];
      all.Locate(runs[r], located + r * taps);
    }
    const Index end = runs[size - 1].first + runs[size - 1].count;
    next_outputs = {end, 2 * end - runs[0].first};
    const Index input_end = tap(size - 1, taps - 1).start + kLanes<T> * tap(0, 0).step;
    next_inputs = {input_end, 2 * input_end - tap(0, taps - 1).start};
  }

  const Tap<T>& tap(int run, int k) const { return located[run * taps_per_run + k]; }

  // The offset to prefetch during one run.
  Index next_input(int run) const { return next_inputs.begin + run * kLanes<T>; }
  Index next_output(int run) const { return next_outputs.begin + run * kLanes<T>; }

  // False for a tap that is in the padding throughout the block, and so costs nothing.
  bool Uses(int k) const {
    for (int r = 0; r < size; ++r) {
      if (tap(r, k).access != Access::kNone) return true;
    }
    return false;
  }

  int size, taps_per_run;
  Tap<T>* located;
  Run runs[kMaxRuns];
  // The outputs of a next block of this size, and the inputs that it would be the first to read.
  Range next_outputs, next_inputs;
};

// Calls body(image, block, task) on all blocks, in parallel. `operations` is the work per tap of a
// run. Tasks number BlockCount() and do not depend on the threads.
template <typename T>
Index BlockCount(const Window& window, int images) {
  return images * CeilDiv(Runs<T>(window).size(), Block<T>::kMaxRuns);
}

template <typename T, typename Body>
void ForEachBlock(const Window& window, int images, int operations, const Body& body) {
  const Runs<T> runs(window);
  const Index blocks = BlockCount<T>(window, 1);
  const int threads =
      ChooseThreadCount(1.0 * images * runs.size() * window.taps() * (operations + 8));
  ParallelFor(images * blocks, threads, [&](Index task) {
    body(task / blocks,
         Block<T>(runs, GetPartitionRange(runs.size(), blocks, task % blocks), window.taps()),
         task);
  });
}
