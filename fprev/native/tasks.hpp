// Sharing numbered tasks among threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <future>
#include <vector>

#include "replay/environment.hpp"

namespace fprev {

struct Threads {
  int count;
  std::function<void()> poll;  // called on the first thread between tasks; it may throw to stop the work
};

// Each thread calls `make_worker()` once, and what that returns with each task that it takes.
template <class MakeWorker>
void run_tasks(size_t tasks, const Threads& threads, MakeWorker make_worker) {
  std::atomic<size_t> next{0};
  auto work = [&](bool polls) {
    auto worker = make_worker();
    for (size_t task; (task = next++) < tasks;) {
      if (task && polls) threads.poll();
      const DefaultEnvironment environment;
      worker(task);
    }
  };
  std::vector<std::future<void>> helpers;
  for (size_t i = 1; i < std::min<size_t>(std::max(threads.count, 1), tasks); ++i)
    helpers.push_back(std::async(std::launch::async, work, false));
  try {
    work(true);
  } catch (...) {
    next = tasks;
    throw;
  }
  for (std::future<void>& helper : helpers) helper.get();
}

// The same, where each thread constructs a Worker from the arguments.
template <class Worker, class... Arguments>
void run_tasks_with(size_t tasks, const Threads& threads, Arguments&... arguments) {
  run_tasks(tasks, threads, [&] { return Worker(arguments...); });
}

}  // namespace fprev
