// Runs the steps of a fold, such as Welford's method, on a block of rows at a time.
#pragma once

#include <algorithm>
#include <vector>

#include "routines/routine.hpp"

namespace fprev {

struct Fold {
  std::vector<const Routine*> routines;
  const int32_t* steps;  // a routine, an accumulator and a source for each
  size_t step_count;
  void (*run_routine)(const Routine&, Registers&, size_t);
};

template <class T>
struct FoldedRows {
  const T* values;
  size_t count, columns;
  int64_t row_stride, column_stride;
};

// One thread's accumulators.
template <class T>
class Folder {
 public:
  Folder(const Fold& fold, const FoldedRows<T>& rows)
      : fold_(fold), rows_(rows), parts_(fold.routines[0]->results.size()), height_(std::min(kBlock, rows.count)) {
    for (const Routine* routine : fold.routines) registers_.emplace_back(*routine);
    int32_t last = 0;
    for (const int32_t* step = fold.steps; step < fold.steps + 3 * fold.step_count; step += 3)
      last = std::max({last, step[1], takes_element(*fold.routines[step[0]]) ? 0 : step[2]});
    accumulators_.resize((last + 1) * parts_ * height_);
    tile_.resize(kTileColumns * height_);
  }

  // Folds the block that starts at this row, into an array with a line for each part.
  void run(size_t first_row, T* results) {
    const size_t count = std::min(kBlock, rows_.count - first_row);
    std::fill(accumulators_.begin(), accumulators_.end(), T{});
    tile_start_ = rows_.columns;
    for (const int32_t* step = fold_.steps; step < fold_.steps + 3 * fold_.step_count; step += 3) {
      const Routine& routine = *fold_.routines[step[0]];
      Registers& registers = registers_[step[0]];
      const auto input = [&](size_t number) { return registers.at<T>(routine.inputs[number].result); };
      for (size_t i = 0; i < parts_; ++i) std::copy_n(part(step[1], i), count, input(i));
      if (takes_element(routine)) {
        std::copy_n(column(step[2], first_row, count), count, input(parts_));
      } else {
        for (size_t i = 0; i < parts_; ++i) std::copy_n(part(step[2], i), count, input(parts_ + i));
        std::fill_n(part(step[2], 0), parts_ * height_, T{});
      }
      fold_.run_routine(routine, registers, count);
      for (size_t i = 0; i < parts_; ++i) std::copy_n(registers.at<T>(routine.results[i]), count, part(step[1], i));
    }
    for (size_t i = 0; i < parts_; ++i) std::copy_n(part(0, i), count, results + i * rows_.count + first_row);
  }

 private:
  // A cache line of each row is read at once, since rows that are a power of two apart evict each other.
  static constexpr size_t kTileColumns = 64 / sizeof(T);

  bool takes_element(const Routine& routine) const { return routine.inputs.size() == parts_ + 1; }

  T* part(size_t accumulator, size_t number) { return &accumulators_[(accumulator * parts_ + number) * height_]; }

  const T* column(size_t number, size_t first_row, size_t count) {
    const size_t start = number - number % kTileColumns;
    if (start != tile_start_) {
      const int64_t width = std::min(kTileColumns, rows_.columns - start);
      for (size_t row = 0; row < count; ++row) {
        const T* from = rows_.values + static_cast<int64_t>(first_row + row) * rows_.row_stride +
                        static_cast<int64_t>(start) * rows_.column_stride;
        for (int64_t i = 0; i < width; ++i) tile_[i * height_ + row] = from[i * rows_.column_stride];
      }
      tile_start_ = start;
    }
    return &tile_[(number - start) * height_];
  }

  const Fold& fold_;
  const FoldedRows<T> rows_;
  const size_t parts_, height_;
  std::vector<Registers> registers_;
  std::vector<T> accumulators_, tile_;
  size_t tile_start_ = 0;
};

}  // namespace fprev
