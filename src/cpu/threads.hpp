// The one thread pool, and each thread's working memory.
#ifndef SEGAWARE_CPU_THREADS_HPP_
#define SEGAWARE_CPU_THREADS_HPP_

#include <algorithm>
#include <cstddef>

#include "../window.hpp"

namespace segaware {

// OMP_NUM_THREADS if set, or else the CPUs that affinity and the cgroup's quota allow.
int ThreadCount();

// The number of threads to use for a job of about `operations` vector operations.
inline int ChooseThreadCount(double operations) { return operations < 2e4 ? 1 : ThreadCount(); }

inline Index CeilDiv(Index count, Index divisor) { return (count + divisor - 1) / divisor; }

struct Range {
  Index begin, end;
  Index size() const { return end - begin; }
};

// Part `part` of [0, count) split into `parts` that differ in size by at most 1.
inline Range GetPartitionRange(Index count, Index parts, Index part) {
  return {count * part / parts, count * (part + 1) / parts};
}

void RunTasks(Index tasks, int threads, void (*run)(const void*, Index), const void* context);

// Calls body(task) for each task, in any order, and rethrows an exception. The calling thread
// starts workers until it has `threads` - 1 of them.
template <typename Body>
void ParallelFor(Index tasks, int threads, const Body& body) {
  RunTasks(
      tasks, threads,
      [](const void* context, Index task) { (*static_cast<const Body*>(context))(task); }, &body);
}

// Calls body(range) on parts of [0, count), for a pass over arrays of `count` elements.
template <typename Body>
void ParallelRanges(Index count, const Body& body) {
  const int threads = ChooseThreadCount(count / 4.0);
  if (threads == 1) return body(Range{0, count});
  ParallelFor(threads, threads, [&](Index part) { body(GetPartitionRange(count, threads, part)); });
}

// Aligned for any vector, and on huge pages if large. Null if allocation fails. Release it with
// free().
void* AllocateAligned(std::size_t bytes);

// The slots before kPanel are for the thread that calls ParallelFor, and the others are for its
// tasks.
enum class Slot {
  kShared,
  kPartial,
  kByTap,
  kCoefficients,
  kRearrangedInput,
  kRearrangedWeights,
  kPanel,
  kMasks,
  kRows,
  kResult,
  kTaps,
  kOffsets,
  kCount
};

void* ScratchBytes(Slot slot, std::size_t bytes);

// Uninitialized thread-local memory, valid until this thread next requests the same slot.
template <typename T>
T* Scratch(Slot slot, Index count) {
  return static_cast<T*>(ScratchBytes(slot, count * sizeof(T)));
}

}  // namespace segaware

#endif  // SEGAWARE_CPU_THREADS_HPP_
