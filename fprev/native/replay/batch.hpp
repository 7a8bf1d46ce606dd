// The operands of a product as they lie in memory, and a list of its outputs.
#pragma once

#include "replay/arithmetic.hpp"
#include "tasks.hpp"

namespace fprev {

// An element at any address, since a weight that is mapped from a file may start at any byte.
template <class Element>
struct [[gnu::packed, gnu::may_alias]] Unaligned {
  Element value;
};

// Of floats or of doubles, with any strides.
struct Matrix {
  const void* data = nullptr;
  bool narrow = false;
  int64_t row_stride = 0, step = 0;
  size_t rows = 0, columns = 0;

  explicit operator bool() const { return data; }
  template <class Element>
  const Unaligned<Element>* row(size_t index) const {
    return static_cast<const Unaligned<Element>*>(data) + static_cast<int64_t>(index) * row_stride;
  }
  double at(size_t index, int64_t column) const {
    return narrow ? row<float>(index)[column * step].value : row<double>(index)[column * step].value;
  }
};

// An output takes one row of x and its scales, one row of y and its scales, and the bias where the two cross.
struct Matrices {
  Matrix x, y, bias, x_scales, y_scales;
};

struct Lines {
  const int64_t* indices;  // or none, for all the lines in order
  size_t size;
  size_t operator[](size_t i) const { return indices ? static_cast<size_t>(indices[i]) : i; }
};

// Output t is at rows[t] and columns[t]; or in a grid, the outputs are all the rows by all the columns.
struct Batch : Matrices {
  Lines rows, columns;

  // Whether output t of a list is as far from the one before as that is from its own.
  bool is_evenly_spaced_at(size_t t) const {
    return rows[t] + rows[t - 2] == 2 * rows[t - 1] && (!y || columns[t] + columns[t - 2] == 2 * columns[t - 1]);
  }
};

// Gives one output's inputs as doubles in a row, which last until it is next used. Needs a DefaultEnvironment.
class Reader {
 public:
  explicit Reader(const Matrices& matrices) : matrices_(matrices) {}

  Terms operator()(size_t row, size_t column) {
    const Matrices& all = matrices_;
    return {x_.of(all.x, row), y_.of(all.y, column), all.bias ? all.bias.at(row, column) : 0,
            x_scales_.of(all.x_scales, row), y_scales_.of(all.y_scales, column)};
  }

 private:
  struct Copy {
    const double* of(const Matrix& matrix, size_t wanted) {
      if (!matrix) return nullptr;
      if (!matrix.narrow && matrix.step == 1 && reinterpret_cast<uintptr_t>(matrix.data) % alignof(double) == 0)
        return static_cast<const double*>(matrix.data) + static_cast<int64_t>(wanted) * matrix.row_stride;
      if (index != wanted) {
        values.resize(matrix.columns);
        for (size_t k = 0; k < values.size(); ++k) values[k] = matrix.at(wanted, static_cast<int64_t>(k));
        index = wanted;
      }
      return values.data();
    }
    std::vector<double> values;
    size_t index = SIZE_MAX;
  };

  const Matrices& matrices_;
  Copy x_, y_, x_scales_, y_scales_;
};

// Each thread calls `make_worker()` once, and what that returns with each output's number and inputs.
// `cost` is that of one output, in terms.
template <class MakeWorker>
void for_each_output(const Batch& batch, size_t cost, const Threads& threads, MakeWorker make_worker) {
  constexpr size_t kTermsPerTask = 1 << 18;
  const size_t size = std::max<size_t>(1, kTermsPerTask / (cost + 1)), outputs = batch.rows.size;
  run_tasks((outputs + size - 1) / size, threads, [&] {
    return [&batch, size, outputs, read = Reader(batch), worker = make_worker()](size_t task) mutable {
      for (size_t t = task * size; t < std::min((task + 1) * size, outputs); ++t)
        worker(t, read(batch.rows[t], batch.columns[t]));
    };
  });
}

}  // namespace fprev
