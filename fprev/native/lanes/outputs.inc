// Sharing a list or a grid of outputs among tiles and threads.

// Of one row of a factor: every value is a multiple of 2^grain, and every finite one is below 2^top.
struct Reach {
  int grain = 0, top = 0;
};

template <class Element>
Reach reach_of(const Element* row, int64_t step, size_t length, int precision) {
  using Int = typename Lanes<Element>::Int;
  constexpr Int kAll = std::numeric_limits<Int>::max();
  constexpr int kShift = Lanes<Element>::kPrecision - 1, kBias = Lanes<Element>::kBias;
  Int least = kAll, most = 0;
  for (size_t k = 0; k < length; ++k) {
    Int bits;
    std::memcpy(&bits, row + static_cast<int64_t>(k) * step, sizeof bits);
    least = std::min<Int>(least, ((bits & kAll) - 1) & kAll);  // zero wraps round to the top
    most = std::max<Int>(most, bits & kAll);
  }
  const int low = static_cast<int>(least >> kShift);
  // Rounding a factor may carry into one more binade.
  return {low - kBias - (low ? precision : kShift), static_cast<int>(most >> kShift) - kBias + 2};
}

// What tiles of both kinds share: reading factors, and settling each output.
class Job {
 public:
  Job(const Program& given_program, const LanePlan& given_plan, const Batch& given_batch)
      : program(given_program), plan(given_plan), batch(given_batch), length(program.leaves - (program.bias_leaf >= 0)) {
    for (const Step& step : program.arithmetic.steps) {
      rounds_factors |= step.factors.size() == program.arithmetic.factor_formats.size();
      normalises_subnormals_ |= step.unit && step.unit->normalises_subnormals;
    }
  }

  const Matrix& matrix(size_t which) const { return which ? batch.y : batch.x; }

  double rounded(double value, size_t leaf, size_t which) const { return factor(value, step_of(leaf), which); }

  int least_exponent(size_t leaf, size_t which) const {
    const std::vector<Rounding>& factors = step_of(leaf).factors;
    if (normalises_subnormals_) return kZeroExponent;
    return (which < factors.size() ? factors : program.arithmetic.factor_formats)[which].min_exponent;
  }

  // As a unit sees it.
  static FPREV_INLINE int exponent(float value, int least) {
    const int own = exponent_of(value);
    return value == 0 ? kZeroExponent : own > 127 ? kSpecialExponent : own > least ? own : least;
  }

  Reach reach(size_t which, size_t row) const {
    const Matrix& from = matrix(which);
    if (!plan.checks_range() || !from) return {};
    const int precision = program.arithmetic.factor_formats[which].precision;
    return from.narrow ? reach_of(from.row<float>(row), from.step, length, precision)
                       : reach_of(from.row<double>(row), from.step, length, precision);
  }

  bool is_in_range(Reach x, Reach y, size_t row, size_t column) const {
    if (!plan.checks_range()) return true;
    const double bias = batch.bias ? batch.bias.at(row, column) : 0;
    return x.grain + y.grain >= plan.least_grain && x.top + y.top <= plan.most_top &&
           (bias == 0 || exponent_of(bias) - program.arithmetic.bias_format->precision >= plan.least_grain);
  }

  const Program& program;
  const LanePlan& plan;
  const Batch& batch;
  const size_t length;
  bool rounds_factors = false;

 private:
  const Step& step_of(size_t leaf) const { return program.arithmetic.steps[plan.leaf_steps[leaf]]; }

  bool normalises_subnormals_ = false;
};

// Each thread needs its own.
class Settler {
 public:
  explicit Settler(const Job& job) : job_(job), finish_(job.program.arithmetic.finish), read_(job.batch) {}

  FPREV_INLINE double operator()(double root, bool marked, Reach x, Reach y, size_t row, size_t column) {
    if (marked || (root == 0 && job_.plan.loses_zero_sign && !finish_.plus_zero) || !job_.is_in_range(x, y, row, column))
      return evaluate(row, column);
    return finished(root, finish_);
  }

 private:
  double evaluate(size_t row, size_t column) {
    if (!evaluator_) evaluator_.emplace(job_.program);
    return (*evaluator_)(read_(row, column));
  }

  const Job& job_;
  const Finish& finish_;
  Reader read_;
  std::optional<Evaluator> evaluator_;
};

// One vector of outputs that share nothing, read from where they lie.
template <class T, class Element>
class ListSource {
 public:
  using L = Lanes<T>;
  using Values = typename L::Values;
  static constexpr int kRows = 1, kVectors = 1;

  ListSource(const Job& job, size_t first) : job_(job), steps_{job.batch.x.step, job.batch.y.step} {
    for (int lane = 0; lane < L::kCount; ++lane) {
      const size_t t = std::min(first + lane, job.batch.rows.size - 1);
      lines_[0][lane] = job.batch.rows[t], lines_[1][lane] = job.batch.columns[t];
      for (int which = 0; which < 2; ++which) starts_[which][lane] = job.matrix(which).template row<Element>(lines_[which][lane]);
    }
  }

  FPREV_INLINE Values x(int64_t k, int, int) const { return read(0, k); }
  FPREV_INLINE Values y(int64_t k, int) const { return read(1, k); }
  typename L::Ints x_exponent(int64_t k, int, int) const { return exponents(0, k); }
  typename L::Ints y_exponent(int64_t k, int) const { return exponents(1, k); }

  Values bias(const Step& step, int, int) const {
    Values values{};
    for (int lane = 0; lane < L::kCount; ++lane)
      values[lane] = static_cast<T>(factor(job_.batch.bias.at(lines_[0][lane], lines_[1][lane]), step, 0));
    return values;
  }

 private:
  template <size_t... kLanes>
  static FPREV_INLINE Values gather(const Element* const* starts, int64_t offset, std::index_sequence<kLanes...>) {
    return Values{static_cast<T>(starts[kLanes][offset])...};
  }

  Values with_rounding(Values values, int which, int64_t k) const {
    for (int lane = 0; lane < L::kCount; ++lane) values[lane] = static_cast<T>(job_.rounded(values[lane], k, which));
    return values;
  }

  FPREV_INLINE Values read(int which, int64_t k) const {
    const Values values = gather(starts_[which], k * steps_[which], std::make_index_sequence<L::kCount>());
    return job_.rounds_factors ? with_rounding(values, which, k) : values;
  }

  typename L::Ints exponents(int which, int64_t k) const {
    const Values values = read(which, k);
    const int least = job_.least_exponent(k, which);
    typename L::Ints found{};
    for (int lane = 0; lane < L::kCount; ++lane) found[lane] = Job::exponent(static_cast<float>(values[lane]), least);
    return found;
  }

  const Job& job_;
  const int64_t steps_[2];
  size_t lines_[2][L::kCount];
  const Element* starts_[2][L::kCount];
};

template <class T, class Element>
class ListWorker {
 public:
  static constexpr size_t kWidth = Lanes<T>::kCount;

  ListWorker(const Job& job, size_t outputs_per_task, double* results)
      : job_(job), size_(outputs_per_task), results_(results), machine_(job.program, job.plan), settle_(job) {}

  void operator()(size_t task) {
    const Batch& batch = job_.batch;
    for (size_t first = task * size_; first < std::min((task + 1) * size_, batch.rows.size); first += kWidth) {
      machine_.run(ListSource<T, Element>(job_, first));
      for (size_t t = first; t < std::min(first + kWidth, batch.rows.size); ++t) {
        const size_t row = batch.rows[t], column = batch.columns[t];
        const int lane = static_cast<int>(t - first);
        results_[t] = settle_(machine_.root(0, lane), machine_.is_marked(0, lane), job_.reach(0, row), job_.reach(1, column), row, column);
      }
    }
  }

 private:
  const Job& job_;
  const size_t size_;
  double* results_;
  Machine<T, ListSource<T, Element>> machine_;
  Settler settle_;
};

// kWidth rows of a factor, side by side for each leaf. The last row fills any that are missing.
template <class T, int kWidth>
class Panel {
 public:
  void pack(const Job& job, size_t which, Lines all, size_t first) {
    count = static_cast<int>(std::min<size_t>(kWidth, all.size - first));
    for (int i = 0; i < kWidth; ++i) lines[i] = all[first + std::min(i, count - 1)];
    for (int i = 0; i < count; ++i) reach[i] = job.reach(which, lines[i]);
    if (!values) values.reset(new Row<T>[job.length]);
    if (!exponents && job.plan.has_units) exponents.reset(new Row<int32_t>[job.length]);
    const Matrix& matrix = job.matrix(which);
    if (matrix.narrow) copy<float>(matrix, job.length);
    else copy<double>(matrix, job.length);
    for (size_t k = 0; k < job.length && job.rounds_factors; ++k)
      for (T& value : values[k].at) value = static_cast<T>(job.rounded(value, k, which));
    for (size_t k = 0; k < job.length && exponents; ++k) {
      const int least = job.least_exponent(k, which);
      for (int i = 0; i < kWidth; ++i) exponents[k].at[i] = Job::exponent(static_cast<float>(values[k].at[i]), least);
    }
  }

  template <class Element>
  struct alignas(std::min<size_t>(kWidth * sizeof(Element), FPREV_VECTOR_BYTES)) Row {
    Element at[kWidth];
  };

  int count;
  size_t lines[kWidth];
  Reach reach[kWidth];
  std::unique_ptr<Row<T>[]> values;
  std::unique_ptr<Row<int32_t>[]> exponents;

 private:
  template <class Element>
  void copy(const Matrix& matrix, size_t length) {
    const Element* starts[kWidth];
    for (int i = 0; i < kWidth; ++i) starts[i] = matrix.row<Element>(lines[i]);
    for (size_t k = 0; k < length; ++k)
      for (int i = 0; i < kWidth; ++i) values[k].at[i] = static_cast<T>(starts[i][static_cast<int64_t>(k) * matrix.step]);
  }
};

// Rows by columns: each x goes to all lanes, and each vector of y to all rows.
template <class T>
struct GridSource {
  using L = Lanes<T>;
  using Values = typename L::Values;
  using Ints = typename L::Ints;
  // Half of the registers hold sums.
  static constexpr int kRows = FPREV_VECTOR_BYTES == 64 ? 8 : 4, kVectors = 2, kColumns = kVectors * L::kCount;

  template <class Vector>
  static FPREV_INLINE Vector load(const void* from) {
    Vector vector;
    std::memcpy(&vector, from, sizeof vector);
    return vector;
  }

  FPREV_INLINE Values x(int64_t k, int r, int) const { return L::all(rows.values[k].at[r]); }
  FPREV_INLINE Values y(int64_t k, int v) const { return load<Values>(columns.values[k].at + v * L::kCount); }
  FPREV_INLINE Ints x_exponent(int64_t k, int r, int) const { return Ints{} + rows.exponents[k].at[r]; }
  FPREV_INLINE Ints y_exponent(int64_t k, int v) const { return load<Ints>(columns.exponents[k].at + v * L::kCount); }

  Values bias(const Step& step, int r, int v) const {
    Values values{};
    for (int lane = 0; lane < L::kCount; ++lane)
      values[lane] = static_cast<T>(factor(biases.at(rows.lines[r], columns.lines[v * L::kCount + lane]), step, 0));
    return values;
  }

  const Panel<T, kRows>& rows;
  const Panel<T, kColumns>& columns;
  const Matrix& biases;
};

template <class T>
using RowPanels = std::vector<Panel<T, GridSource<T>::kRows>>;

template <class T>
struct RowPacker {
  void operator()(size_t task) const {
    for (size_t i = task * size; i < std::min((task + 1) * size, panels.size()); ++i)
      panels[i].pack(job, 0, job.batch.rows, i * GridSource<T>::kRows);
  }

  const Job& job;
  RowPanels<T>& panels;
  size_t size;
};

// A task is one panel of columns, which stays in the cache, against a stripe of the row panels.
template <class T>
class GridWorker {
 public:
  GridWorker(const Job& job, const RowPanels<T>& rows, size_t stripe, double* results, size_t width)
      : job_(job), rows_(rows), stripe_(stripe), results_(results), width_(width), machine_(job.program, job.plan), settle_(job) {}

  void operator()(size_t task) {
    const size_t stripes = (rows_.size() + stripe_ - 1) / stripe_, first = task % stripes * stripe_;
    if (std::exchange(packed_, task / stripes) != task / stripes) columns_.pack(job_, 1, job_.batch.columns, packed_ * GridSource<T>::kColumns);
    for (size_t i = first; i < std::min(first + stripe_, rows_.size()); ++i) {
      const auto& rows = rows_[i];
      machine_.run({rows, columns_, job_.batch.bias});
      for (int r = 0; r < rows.count; ++r)
        for (int c = 0; c < columns_.count; ++c) {
          const size_t row = rows.lines[r], column = columns_.lines[c];
          results_[row * width_ + column] = settle_(machine_.root(r, c), machine_.is_marked(r, c), rows.reach[r], columns_.reach[c], row, column);
        }
    }
  }

 private:
  const Job& job_;
  const RowPanels<T>& rows_;
  const size_t stripe_;
  double* results_;
  const size_t width_;
  size_t packed_ = SIZE_MAX;
  Panel<T, GridSource<T>::kColumns> columns_;
  Machine<T, GridSource<T>> machine_;
  Settler settle_;
};

size_t tasks_of(size_t items, size_t size) { return (items + size - 1) / size; }

template <class T, class Element>
void run_list(const Job& job, const Threads& threads, double* results) {
  const size_t size = Lanes<T>::kCount * (1 + (size_t{1} << 16) / (job.length + 1));
  run_tasks_with<ListWorker<T, Element>>(tasks_of(job.batch.rows.size, size), threads, job, size, results);
}

template <class T>
void run_grid(const Job& job, const Threads& threads, double* results, size_t width) {
  RowPanels<T> rows(tasks_of(job.batch.rows.size, GridSource<T>::kRows));
  const size_t packed = 1 + (size_t{1} << 13) / job.length, stripe = 1 + (size_t{1} << 17) / job.length;
  const size_t columns = tasks_of(job.batch.columns.size, GridSource<T>::kColumns), tasks = columns * tasks_of(rows.size(), stripe);
  // Starting a thread takes as long as a small product.
  const Threads some{rows.size() * columns * job.length < 1 << 14 ? 1 : threads.count, threads.poll};
  const RowPacker<T> packer{job, rows, packed};
  run_tasks_with<RowPacker<T>>(tasks_of(rows.size(), packed), some, packer);
  run_tasks_with<GridWorker<T>>(tasks, some, job, rows, stripe, results, width);
}

void replay_list(const Program& program, const LanePlan& plan, const Batch& batch, const Threads& threads, double* results) {
  const Job job(program, plan, batch);
  if (plan.wide) (batch.x.narrow ? run_list<double, float> : run_list<double, double>)(job, threads, results);
  else (batch.x.narrow ? run_list<float, float> : run_list<float, double>)(job, threads, results);
}

void replay_grid(const Program& program, const LanePlan& plan, const Batch& batch, const Threads& threads, double* results, size_t width) {
  (plan.wide ? run_grid<double> : run_grid<float>)(Job(program, plan, batch), threads, results, width);
}
