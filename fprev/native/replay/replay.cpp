#include "replay/replay.hpp"

#include <algorithm>
#include <atomic>
#include <future>

#include "replay/environment.hpp"
#include "replay/evaluator.hpp"

namespace fprev {

void replay(const Program& program, const Batch& batch, int threads, const std::function<void()>& poll) {
  constexpr size_t kOperandsPerTask = 1 << 18;
  const size_t task_size = std::max<size_t>(1, kOperandsPerTask / (program.operands.size() + 1));
  std::atomic<size_t> next{0};
  auto work = [&](const std::function<void()>& between_tasks) {
    Evaluator evaluate(program);
    for (size_t from; (from = next.fetch_add(task_size)) < batch.outputs;) {
      if (from && between_tasks) between_tasks();
      const DefaultEnvironment environment;
      for (size_t t = from; t < std::min(from + task_size, batch.outputs); ++t) {
        const size_t row = batch.rows[t], column = batch.y ? batch.columns[t] : 0;
        batch.results[t] = evaluate({batch.x + row * batch.length, batch.y + column * batch.length,
                                     batch.bias ? batch.bias[t] : 0, batch.x_scales + row * batch.blocks,
                                     batch.y_scales + column * batch.blocks});
      }
    }
  };
  std::vector<std::future<void>> helpers;
  for (size_t i = 1; i < static_cast<size_t>(threads) && i * task_size < batch.outputs; ++i)
    helpers.push_back(std::async(std::launch::async, work, nullptr));
  try {
    work(poll);
  } catch (...) {
    next = batch.outputs;
    throw;
  }
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace fprev
