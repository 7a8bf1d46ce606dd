// From NumPy's arrays to a batch, for the bindings that take one.
#pragma once

#include <nanobind/stl/optional.h>

#include "bindings.hpp"
#include "replay/batch.hpp"
#include "replay/program.hpp"

namespace fprev {

// Reads a fprev.model.replay.Cells, and keeps its arrays alive. Throws unless they fit each other.
class GivenBatch {
 public:
  explicit GivenBatch(nb::handle record);
  // Throws unless the program can read the batch.
  const Batch& fitting(const Program& program) const;

  Batch batch;

 private:
  Input<double, 2> x_;
  std::optional<Input<double, 2>> y_, x_scales_, y_scales_;
  std::optional<Input<double>> bias_;
  Input<int64_t> rows_, columns_;
};

}  // namespace fprev
