#include "replay/replay.hpp"

#include "replay/evaluator.hpp"

namespace fprev {

void Replayer::list(const Batch& batch, const Kernels* kernels, const Threads& threads, double* results) const {
  if (kernels && plan) return kernels->replay_list(program, *plan, batch, threads, results);
  for_each_output(batch, program.operands.size(), threads, [&] {
    return [results, evaluate = Evaluator(program)](size_t t, const Terms& terms) mutable {
      results[t] = evaluate(terms);
    };
  });
}

void Replayer::grid(const Batch& batch, const Kernels* kernels, const Threads& threads, double* results,
                    size_t width) const {
  // A tile copies its factors, which pays only if they are used several times.
  constexpr size_t kLeastSide = 3, kOutputsAtOnce = 1 << 18;
  if (kernels && plan && std::min(batch.rows.size, batch.columns.size) >= kLeastSide &&
      program.leaves <= kMostLeavesInAGrid)
    return kernels->replay_grid(program, *plan, batch, threads, results, width);
  const size_t outputs = batch.rows.size * batch.columns.size;
  for (size_t first = 0; first < outputs; first += kOutputsAtOnce) {
    const size_t count = std::min(kOutputsAtOnce, outputs - first);
    std::vector<int64_t> rows(count), columns(count);
    for (size_t t = 0; t < count; ++t) {
      rows[t] = batch.rows.indices[(first + t) / batch.columns.size];
      columns[t] = batch.columns.indices[(first + t) % batch.columns.size];
    }
    std::vector<double> values(count);
    list({batch, {rows.data(), count}, {columns.data(), count}}, kernels, threads, values.data());
    for (size_t t = 0; t < count; ++t) results[rows[t] * width + columns[t]] = values[t];
  }
}

}  // namespace fprev
