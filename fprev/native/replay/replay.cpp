#include "replay/replay.hpp"

#include "replay/evaluator.hpp"

namespace fprev {
namespace {

Sheet sheet_of(const Matrix& matrix) {
  const Element element = matrix.narrow ? Element::kFloat32 : Element::kFloat64;
  const int64_t size = size_of(element);
  return {static_cast<char*>(const_cast<void*>(matrix.data)), element, {matrix.row_stride * size, matrix.step * size}};
}

void finish_all(const Finish& finish, const Batch& batch, double* results, size_t width) {
  const DefaultEnvironment environment;
  for (size_t r = 0; r < batch.rows.size; ++r)
    for (size_t c = 0; c < batch.columns.size; ++c) {
      double& result = results[batch.rows[r] * width + batch.columns[c]];
      result = finished(result, finish);
    }
}

}  // namespace

// Lanes take a vector of any outputs at once, which is the better way for many that are scattered.
bool Replayer::suits_a_network(const Batch& batch) const {
  constexpr size_t kLeastTerms = 1 << 12;
  const size_t outputs = batch.rows.size;
  if (!can_be_a_network() || !(plain->wide || batch.x.narrow) || outputs * program.leaves < kLeastTerms) return false;
  size_t breaks = 0;
  for (size_t t = 2; t < outputs; ++t) breaks += !batch.is_evenly_spaced_at(t);
  return breaks * 8 <= outputs;
}

void Replayer::list(const Batch& batch, const Kernels* kernels, const Threads& threads, double* results) const {
  if (kernels && suits_a_network(batch)) {
    std::call_once(has_network_, [&] { network_ = network_of(*plain); });
    return kernels->run_network(network_, program.arithmetic.finish, batch, threads, results);
  }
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
  const bool fits = kernels && program.leaves <= kMostLeavesInAGrid;
  if (fits && plain && batch.y && batch.rows.size * batch.columns.size >= kLeastSide) {
    const Matrix totals{results, false, static_cast<int64_t>(width), 1};
    const Sheets sheets{sheet_of(batch.x), sheet_of(batch.y), sheet_of(batch.bias), sheet_of(totals)};
    kernels->multiply(*plain, {{sheets}, batch.rows, batch.columns}, threads);
    return finish_all(program.arithmetic.finish, batch, results, width);
  }
  if (fits && plan && std::min(batch.rows.size, batch.columns.size) >= kLeastSide)
    return kernels->replay_grid(program, *plan, batch, threads, results, width);
  const size_t outputs = batch.rows.size * batch.columns.size;
  for (size_t first = 0; first < outputs; first += kOutputsAtOnce) {
    const size_t count = std::min(kOutputsAtOnce, outputs - first);
    std::vector<int64_t> rows(count), columns(count);
    for (size_t t = 0, r = first / batch.columns.size, c = first % batch.columns.size; t < count; ++t) {
      rows[t] = batch.rows.indices[r];
      columns[t] = batch.columns.indices[c];
      if (++c == batch.columns.size) c = 0, ++r;
    }
    std::vector<double> values(count);
    list({batch, {rows.data(), count}, {columns.data(), count}}, kernels, threads, values.data());
    for (size_t t = 0; t < count; ++t) results[rows[t] * width + columns[t]] = values[t];
  }
}

}  // namespace fprev
