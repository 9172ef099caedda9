#include "threads.hpp"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <climits>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <fstream>
#include <memory>
#include <new>
#include <string>
#include <system_error>
#include <thread>
#include <utility>

namespace segaware {
namespace {

// A group without a limit holds "max" (version 2) or -1 (version 1).
int ReadCpuQuota(const std::filesystem::path& group) {
  Index quota = 0, period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? static_cast<int>(CeilDiv(quota, period)) : INT_MAX;
}

// The tightest CPU quota among this process's control groups and their ancestors.
int FindCpuQuota() {
  int cpus = INT_MAX;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string id, controllers, name; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, name);) {
    std::filesystem::path group = std::filesystem::path("/sys/fs/cgroup") / controllers;
    cpus = std::min(cpus, ReadCpuQuota(group));
    for (const auto& part : std::filesystem::path(name).relative_path()) {
      cpus = std::min(cpus, ReadCpuQuota(group /= part));
    }
  }
  return cpus;
}

int CountAffinityCpus() {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof(cpus), &cpus) == 0) return CPU_COUNT(&cpus);
  return std::max(1u, std::thread::hardware_concurrency());
}

// A forked child has no workers.
bool is_forked = false;

int CountUsableCpus() {
  pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
  const char* const setting = std::getenv("OMP_NUM_THREADS");
  const int requested_count = setting ? std::atoi(setting) : 0;
  return requested_count > 0 ? requested_count : std::min(CountAffinityCpus(), FindCpuQuota());
}

// Lets threads wait for a condition on atomic variables: they poll it briefly, and then sleep.
// It uses a futex because notifying glibc's condition variable can wait for a preempted thread.
class Event {
 public:
  // Calls backoff() between polls, for at most `poll_duration`.
  template <typename Condition, typename Backoff>
  void WaitUntil(const Condition& condition, std::chrono::microseconds poll_duration,
                 const Backoff& backoff) {
    const auto deadline = std::chrono::steady_clock::now() + poll_duration;
    while (std::chrono::steady_clock::now() < deadline) {
      if (condition()) return;
      backoff();
    }
    ++sleeper_count_;
    for (int epoch = epoch_; !condition(); epoch = epoch_) CallFutex(FUTEX_WAIT_PRIVATE, epoch);
    --sleeper_count_;
  }

  // Call this after making the condition true.
  void NotifyAll() {
    if (sleeper_count_ == 0) return;
    ++epoch_;
    CallFutex(FUTEX_WAKE_PRIVATE, INT_MAX);
  }

 private:
  void CallFutex(int operation, int value) {
    syscall(SYS_futex, &epoch_, operation, value, nullptr, nullptr, 0);
  }

  std::atomic<int> epoch_ = 0, sleeper_count_ = 0;
};

// Set in workers, and in a caller while it runs tasks, so that a nested loop runs serially.
thread_local bool is_in_parallel_loop = false;

// The tasks of one parallel loop at a time, which the calling thread and its workers claim.
//
// The caller waits for claimed tasks only, and not for each worker as an OpenMP barrier does. A
// worker that another process keeps off its core therefore delays nothing, unless it holds a task.
class TaskQueue {
 public:
  explicit TaskQueue(int thread_count) : thread_count_(thread_count) {}

  void RunLoop(Index task_count, void (*run)(const void*, Index), const void* context) {
    run_ = run;
    context_ = context;
    task_count_ = task_count;
    unfinished_count_ = task_count;
    unclaimed_count_ = task_count;
    tasks_available_.NotifyAll();
    is_in_parallel_loop = true;
    RunUnclaimedTasks();
    is_in_parallel_loop = false;
    // Yielding would give a whole time slice to another process. Sleeping frees this core for a
    // worker that was preempted in a task.
    tasks_finished_.WaitUntil([this] { return unfinished_count_ == 0; }, kCallerPollDuration,
                              [] {});
    if (has_failed_.exchange(false)) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

  void RunWorker() {
    is_in_parallel_loop = true;
    while (!is_stopped_) {
      RunUnclaimedTasks();
      tasks_available_.WaitUntil([this] { return unclaimed_count_ > 0 || is_stopped_; },
                                 kWorkerPollDuration, std::this_thread::yield);
    }
  }

  void StopWorkers() {
    is_stopped_ = true;
    tasks_available_.NotifyAll();
  }

 private:
  // A worker polls through the serial code between two layers, and yields its core meanwhile.
  static constexpr std::chrono::microseconds kWorkerPollDuration{500}, kCallerPollDuration{100};

  // Claims shrink with the remainder. A thread thus mostly runs consecutive tasks, which share
  // input in its cache, and all threads finish together.
  void RunUnclaimedTasks() {
    for (Index remainder = unclaimed_count_; remainder > 0;) {
      const Index claim_size = CeilDiv(remainder, 2 * thread_count_);
      if (!unclaimed_count_.compare_exchange_weak(remainder, remainder - claim_size)) continue;
      // The loop cannot end before these tasks do, so its description is now safe to read.
      const Index first = task_count_ - remainder;
      try {
        for (Index task = first; task < first + claim_size; ++task) run_(context_, task);
      } catch (...) {
        if (!has_failed_.exchange(true)) failure_ = std::current_exception();
      }
      if ((unfinished_count_ -= claim_size) == 0) tasks_finished_.NotifyAll();
      remainder = unclaimed_count_;
    }
  }

  const int thread_count_;
  void (*run_)(const void*, Index) = nullptr;
  const void* context_ = nullptr;
  Index task_count_ = 0;
  std::exception_ptr failure_;
  std::atomic<Index> unclaimed_count_ = 0, unfinished_count_ = 0;
  std::atomic<bool> has_failed_ = false, is_stopped_ = false;
  Event tasks_available_, tasks_finished_;
};

// The workers of one calling thread. They are detached, and share the ownership of the queue.
class ThreadPool {
 public:
  ~ThreadPool() { queue_->StopWorkers(); }

  // Starts workers on demand, since a prefetching thread needs few and lives for one batch.
  void StartWorkers(int count) {
    try {
      for (int i = worker_count_; i < count; ++i)
        std::thread(&TaskQueue::RunWorker, queue_).detach();
    } catch (const std::system_error&) {
      // The system allows no more threads. Those that exist run all tasks, with the same results.
    }
    worker_count_ = std::max(worker_count_, count);
  }

  TaskQueue& queue() { return *queue_; }

 private:
  std::shared_ptr<TaskQueue> queue_ = std::make_shared<TaskQueue>(ThreadCount());
  int worker_count_ = 0;
};

}  // namespace

int ThreadCount() {
  static const int cpus = CountUsableCpus();
  return is_forked ? 1 : cpus;
}

void RunTasks(Index tasks, int threads, void (*run)(const void*, Index), const void* context) {
  if (threads == 1 || tasks <= 1 || is_in_parallel_loop) {
    for (Index task = 0; task < tasks; ++task) run(context, task);
    return;
  }
  thread_local ThreadPool pool;
  pool.StartWorkers(threads - 1);
  pool.queue().RunLoop(tasks, run, context);
}

void* AllocateAligned(std::size_t bytes) {
  constexpr std::size_t kCacheLine = 64, kHugePage = 2 << 20;
  const bool huge = bytes >= kHugePage;
  void* memory = nullptr;
  if (posix_memalign(&memory, huge ? kHugePage : kCacheLine, std::max<std::size_t>(bytes, 1))) {
    return nullptr;
  }
  if (huge) madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

void* ScratchBytes(Slot slot, std::size_t bytes) {
  struct Buffer {
    std::unique_ptr<void, void (*)(void*)> memory{nullptr, std::free};
    std::size_t bytes = 0;
  };
  thread_local Buffer buffers[static_cast<int>(Slot::kCount)];
  Buffer& buffer = buffers[static_cast<int>(slot)];
  if (bytes > buffer.bytes) {
    buffer = Buffer();
    buffer.memory.reset(AllocateAligned(bytes));
    if (!buffer.memory) throw std::bad_alloc();
    buffer.bytes = bytes;
  }
  return buffer.memory.get();
}

}  // namespace segaware
