// Sharing numbered tasks among threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <future>
#include <mutex>
#include <vector>

#include "replay/environment.hpp"

namespace fprev {

// OpenMP's GOMP_parallel: it calls the function on so many threads, the caller's among them.
using Team = void (*)(void (*function)(void*), void* data, unsigned threads, unsigned flags);

struct Threads {
  int count;
  std::function<void()> poll;  // called on the first thread between tasks; it may throw to stop the work
  // The threads of the library in whose run this is. They spin between its calls, and would starve any others.
  Team team = nullptr;

  // Only one, if starting the others would take as long as work of so many cycles.
  Threads worth(double cycles) const { return {cycles < (team ? 3e4 : 3e5) ? 1 : count, poll, team}; }
};

inline void run_on_each_thread(size_t count, Team team, const std::function<void()>& work) {
  if (team && count > 1) {
    const auto call = [](void* data) { (*static_cast<const std::function<void()>*>(data))(); };
    return team(call, const_cast<std::function<void()>*>(&work), static_cast<unsigned>(count), 0);
  }
  std::vector<std::future<void>> helpers;
  for (size_t i = 1; i < count; ++i) helpers.push_back(std::async(std::launch::async, std::cref(work)));
  work();
}

// Each thread calls `make_worker()` once, and what that returns with each task that it takes.
template <class MakeWorker>
void run_tasks(size_t tasks, const Threads& threads, MakeWorker make_worker) {
  std::atomic<size_t> next{0};
  std::exception_ptr error;
  std::mutex error_lock;
  const std::thread::id caller = std::this_thread::get_id();
  // A team that changes its size ends threads and starts them again.
  const size_t count = threads.team && tasks > 1 ? threads.count : std::min<size_t>(std::max(threads.count, 1), tasks);
  run_on_each_thread(count, threads.team, [&] {
    try {
      auto worker = make_worker();
      for (size_t task; (task = next++) < tasks;) {
        if (task && std::this_thread::get_id() == caller) threads.poll();
        const DefaultEnvironment environment;
        worker(task);
      }
    } catch (...) {
      next = tasks;
      const std::lock_guard locked(error_lock);
      error = std::current_exception();
    }
  });
  if (error) std::rethrow_exception(error);
}

// The same, where each thread constructs a Worker from the arguments.
template <class Worker, class... Arguments>
void run_tasks_with(size_t tasks, const Threads& threads, Arguments&... arguments) {
  run_tasks(tasks, threads, [&] { return Worker(arguments...); });
}

}  // namespace fprev
