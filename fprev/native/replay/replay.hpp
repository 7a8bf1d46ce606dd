#pragma once
#include <functional>

#include "replay/program.hpp"

namespace fprev {

// Output t takes row rows[t] of x and its scales, row columns[t] of y and its scales, and bias[t].
struct Batch {
  const double *x, *y, *bias, *x_scales, *y_scales;
  const int64_t *rows, *columns;
  size_t length, blocks, outputs;
  double* results;
};

// Calls `poll` on this thread now and then. It may throw to stop the work.
void replay(const Program& program, const Batch& batch, int threads, const std::function<void()>& poll);

}  // namespace fprev
