// From NumPy's arrays to a batch, for the bindings that take one.
#pragma once

#include "bindings.hpp"
#include "replay/batch.hpp"
#include "replay/program.hpp"

namespace fprev {

// Reads a fprev.model.operands.Operands, which must outlive the batch. Throws unless the parts fit each other.
Batch batch_from(nb::handle operands, const Input<int64_t>& rows, const Input<int64_t>& columns, bool is_grid = false);

// Throws unless the program can read the batch.
void require_fit(const Program& program, const Batch& batch);

}  // namespace fprev
