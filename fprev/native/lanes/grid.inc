// Replaying rows by columns, in tiles, from packed copies of the factors.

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
    const Unaligned<Element>* starts[kWidth];
    for (int i = 0; i < kWidth; ++i) starts[i] = matrix.row<Element>(lines[i]);
    for (size_t k = 0; k < length; ++k)
      for (int i = 0; i < kWidth; ++i)
        values[k].at[i] = static_cast<T>(starts[i][static_cast<int64_t>(k) * matrix.step].value);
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
      values[lane] = static_cast<T>(factor(all.bias.at(rows.lines[r], columns.lines[v * L::kCount + lane]), step, 0));
    return values;
  }

  Values x_scale(int64_t block, int r, int) const {
    return L::all(static_cast<T>(all.x_scales.at(rows.lines[r], block)));
  }
  Values y_scale(int64_t block, int v) const {
    return column_of<T>(all.y_scales, block, columns.lines + v * L::kCount);
  }

  const Panel<T, kRows>& rows;
  const Panel<T, kColumns>& columns;
  const Matrices& all;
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
      : job_(job),
        rows_(rows),
        stripe_(stripe),
        results_(results),
        width_(width),
        machine_(job.program, job.plan),
        settle_(job) {}

  void operator()(size_t task) {
    const size_t stripes = (rows_.size() + stripe_ - 1) / stripe_, first = task % stripes * stripe_;
    if (std::exchange(packed_, task / stripes) != task / stripes)
      columns_.pack(job_, 1, job_.batch.columns, packed_ * GridSource<T>::kColumns);
    for (size_t i = first; i < std::min(first + stripe_, rows_.size()); ++i) {
      const auto& rows = rows_[i];
      machine_.run({rows, columns_, job_.batch});
      for (int r = 0; r < rows.count; ++r)
        for (int c = 0; c < columns_.count; ++c) {
          const size_t row = rows.lines[r], column = columns_.lines[c];
          results_[row * width_ + column] =
              settle_(machine_.root(r, c), machine_.is_marked(r, c), rows.reach[r], columns_.reach[c], row, column);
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

template <class T>
void run_grid(const Job& job, const Threads& threads, double* results, size_t width) {
  RowPanels<T> rows(tasks_of(job.batch.rows.size, GridSource<T>::kRows));
  const size_t packed = 1 + (size_t{1} << 13) / job.length, stripe = 1 + (size_t{1} << 17) / job.length;
  const size_t columns = tasks_of(job.batch.columns.size, GridSource<T>::kColumns),
               tasks = columns * tasks_of(rows.size(), stripe);
  const Threads some = threads.worth(20.0 * rows.size() * columns * job.length);
  const RowPacker<T> packer{job, rows, packed};
  run_tasks_with<RowPacker<T>>(tasks_of(rows.size(), packed), some, packer);
  run_tasks_with<GridWorker<T>>(tasks, some, job, rows, stripe, results, width);
}

void replay_grid(const Program& program, const LanePlan& plan, const Batch& batch, const Threads& threads,
                 double* results, size_t width) {
  (plan.wide ? run_grid<double> : run_grid<float>)(Job(program, plan, batch), threads, results, width);
}
