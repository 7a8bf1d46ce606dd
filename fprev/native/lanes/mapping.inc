// Running a Mapping. A task is some of its rows.

class Mapper {
 public:
  Mapper(const Mapping& mapping, int64_t rows_in_a_task)
      : mapping_(mapping), routine_(mapping.routine), rows_in_a_task_(rows_in_a_task), registers_(routine_) {
    const size_t count = mapping.totals.size();
    sums_.resize(count * kBlock);
    terms_.reset(new double[count * kTerms]);
  }

  void operator()(size_t task) {
    const int64_t first = task * rows_in_a_task_, end = std::min(first + rows_in_a_task_, mapping_.rows);
    const int64_t height = mapping_.goes_across ? kBlock : std::max(rows_in_a_block(), kChains);
    for (int64_t row = first; row < end; row += height) {
      const int64_t count = std::min(height, end - row);
      std::fill(sums_.begin(), sums_.end(), 0.0);
      if (mapping_.goes_across) go_across(row, count);
      else go_along(row, count);
      for (size_t i = 0; i < mapping_.totals.size(); ++i) {
        for (int64_t r = 0; r < count; ++r) sums(i)[r] /= mapping_.divisor;
        write(mapping_.totals[i], row, count, sums(i));
      }
    }
  }

  // One row's additions wait for each other, so this many rows take turns.
  static constexpr int64_t kChains = 8;

 private:
  static constexpr int64_t kTerms = kChains * kBlock;

  double* sums(size_t total) { return &sums_[total * kBlock]; }
  double* terms(size_t total) { return &terms_[total * kTerms]; }
  int64_t rows_in_a_block() const { return std::max<int64_t>(1, kBlock / std::max<int64_t>(1, mapping_.length)); }

  // Runs the routine on some elements of the flat order, and puts their terms at `place`.
  void run_block(int64_t first, int64_t count, int64_t place) {
    for (size_t i = 0; i < mapping_.arguments.size(); ++i) {
      const Slot slot = routine_.inputs[i].result;
      with_type(slot.kind,
                [&](auto zero) { read(mapping_.arguments[i], first, count, registers_.at<decltype(zero)>(slot)); });
    }
    run_routine(routine_, registers_, count);
    const size_t stored = mapping_.results.size();
    for (size_t i = 0; i < routine_.results.size(); ++i)
      with_type(routine_.results[i].kind, [&](auto zero) {
        const auto* values = registers_.at<decltype(zero)>(routine_.results[i]);
        if (i < stored) write(mapping_.results[i], first, count, values);
        else convert(count, terms(i - stored) + place, values);
      });
  }

  void go_across(int64_t row, int64_t count) {
    for (int64_t k = 0; k < mapping_.length; ++k) {
      run_block(k * mapping_.rows + row, count, 0);
      for (size_t i = 0; i < mapping_.totals.size(); ++i) add_one_each(sums(i), terms(i), count);
    }
  }

  void go_along(int64_t row, int64_t count) {
    const int64_t length = mapping_.length, together = rows_in_a_block();
    for (int64_t k = 0; k < length; k += kBlock) {
      const int64_t width = std::min<int64_t>(kBlock, length - k);
      for (int64_t r = 0; r < count; r += together)
        run_block((row + r) * length + k, std::min(together, count - r) * width, r * width);
      for (size_t i = 0; i < mapping_.totals.size(); ++i) {
        int64_t r = 0;
        for (; r + kChains <= count; r += kChains) add_rows<kChains>(sums(i) + r, terms(i) + r * width, width);
        for (; r < count; ++r) add_rows<1>(sums(i) + r, terms(i) + r * width, width);
      }
    }
  }

  static void add_one_each(double* __restrict sums, const double* __restrict terms, int64_t count) {
    for (int64_t r = 0; r < count; ++r) sums[r] += terms[r];
  }

  template <int kRows>
  static void add_rows(double* sums, const double* terms, int64_t width) {
    double own[kRows];
    for (int r = 0; r < kRows; ++r) own[r] = sums[r];
    for (int64_t k = 0; k < width; ++k)
      for (int r = 0; r < kRows; ++r) own[r] += terms[r * width + k];
    for (int r = 0; r < kRows; ++r) sums[r] = own[r];
  }

  const Mapping& mapping_;
  const Routine& routine_;
  const int64_t rows_in_a_task_;
  Registers registers_;
  std::vector<double> sums_;
  std::unique_ptr<double[]> terms_;
};

void run_mapping(const Mapping& mapping, const Threads& threads) {
  constexpr int64_t kElementsInATask = 32 * kBlock;
  const int64_t least = mapping.goes_across ? kBlock : Mapper::kChains;
  const int64_t rows = least * tasks_of(kElementsInATask, least * std::max<int64_t>(1, mapping.length));
  const double cycles = 0.15 * (4 + mapping.routine.body.size()) * mapping.rows * mapping.length;
  run_tasks_with<Mapper>(tasks_of(mapping.rows, rows), threads.worth(cycles), mapping, rows);
}
