// Exercises the thread pool of src/cpu/threads.cpp. The argument names the check to run.
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cassert>
#include <chrono>
#include <ctime>
#include <filesystem>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "cpu/threads.hpp"

using namespace segaware;
using namespace std::chrono_literals;

void CheckEachTaskRunsOnce(Index task_count) {
  std::vector<int> run_counts(task_count);
  ParallelFor(task_count, ThreadCount(), [&](Index task) { ++run_counts[task]; });
  assert(run_counts == std::vector<int>(task_count, 1));
}

// Runs one task on every thread at once, and returns the workers.
std::vector<pthread_t> ListWorkers() {
  std::vector<pthread_t> threads(ThreadCount());
  std::atomic<int> arrival_count = 0;
  ParallelFor(ThreadCount(), ThreadCount(), [&](Index task) {
    threads[task] = pthread_self();
    for (++arrival_count; arrival_count < ThreadCount();) std::this_thread::sleep_for(1ms);
  });
  threads.erase(std::find(threads.begin(), threads.end(), pthread_self()));
  return threads;
}

void CheckConsecutiveLoops() {
  for (int loop = 0; loop < 20000; ++loop) CheckEachTaskRunsOnce(loop % 37);
}

void CheckNestedLoops() {
  ParallelFor(50, ThreadCount(), [](Index task) { CheckEachTaskRunsOnce(task); });
}

void CheckConcurrentCallers() {
  std::thread other_caller(CheckConsecutiveLoops);
  CheckConsecutiveLoops();
  other_caller.join();
}

void CheckExceptions() {
  for (int loop = 0; loop < 200; ++loop) {
    try {
      ParallelFor(40, ThreadCount(), [=](Index task) {
        if (task >= loop % 40) throw std::out_of_range("task");
      });
      assert(false);
    } catch (const std::out_of_range&) {
      CheckEachTaskRunsOnce(40);
    }
  }
}

void CheckIdleWorkersSleepAndWake() {
  ListWorkers();
  const std::clock_t start = std::clock();
  std::this_thread::sleep_for(500ms);
  assert(std::clock() - start < CLOCKS_PER_SEC / 20);
  ListWorkers();
}

// A signal handler that never returns stands in for a scheduler that keeps a worker off its core.
void CheckStalledWorker() {
  static std::atomic<bool> is_stalled = false;
  signal(SIGUSR1, [](int) {
    for (is_stalled = true;;) pause();
  });
  const pthread_t worker = ListWorkers().front();
  std::this_thread::sleep_for(500ms);  // Until it has reported its task as finished.
  pthread_kill(worker, SIGUSR1);
  while (!is_stalled) std::this_thread::sleep_for(1ms);
  CheckConsecutiveLoops();
  _exit(0);
}

void CheckForkedChild() {
  ListWorkers();
  if (fork() == 0) {
    assert(ThreadCount() == 1);
    return CheckEachTaskRunsOnce(100);
  }
  int status = 1;
  wait(&status);
  assert(status == 0);
}

void CheckWorkersStartOnDemand() {
  const auto count_threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  ParallelFor(8, 2, [](Index) {});
  assert(count_threads() == 2);
  ListWorkers();
  assert(count_threads() == ThreadCount());
}

int main(int, char** arguments) {
  const std::map<std::string, void (*)()> checks{
      {"consecutive_loops", CheckConsecutiveLoops},
      {"nested_loops", CheckNestedLoops},
      {"concurrent_callers", CheckConcurrentCallers},
      {"exceptions", CheckExceptions},
      {"idle_workers_sleep_and_wake", CheckIdleWorkersSleepAndWake},
      {"workers_start_on_demand", CheckWorkersStartOnDemand},
      {"stalled_worker", CheckStalledWorker},
      {"forked_child", CheckForkedChild}};
  checks.at(arguments[1])();
}
