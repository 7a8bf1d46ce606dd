// Any list of a product's outputs, taken one at a time.
#pragma once

#include "replay/arithmetic.hpp"
#include "tasks.hpp"

namespace fprev {

// Output t takes row rows[t] of x and its scales, row columns[t] of y and its scales, and bias[t].
struct Batch {
  const double *x, *y, *bias, *x_scales, *y_scales;
  const int64_t *rows, *columns;
  size_t length, blocks, outputs;

  Terms operator[](size_t t) const {
    const size_t row = rows[t], column = y ? columns[t] : 0;
    return {x + row * length, y + column * length, bias ? bias[t] : 0, x_scales + row * blocks, y_scales + column * blocks};
  }
};

// Each thread calls `make_worker()` once, and what that returns with each output's number. `cost` is in terms.
template <class MakeWorker>
void for_each_output(const Batch& batch, size_t cost, const Threads& threads, MakeWorker make_worker) {
  constexpr size_t kTermsPerTask = 1 << 18;
  const size_t size = std::max<size_t>(1, kTermsPerTask / (cost + 1));
  run_tasks((batch.outputs + size - 1) / size, threads, [&] {
    return [&batch, size, worker = make_worker()](size_t task) mutable {
      for (size_t t = task * size; t < std::min((task + 1) * size, batch.outputs); ++t) worker(t);
    };
  });
}

}  // namespace fprev
