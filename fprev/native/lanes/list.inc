// Replaying any list of outputs, a vector at a time.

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
      for (int which = 0; which < 2; ++which)
        starts_[which][lane] = job.matrix(which).template row<Element>(lines_[which][lane]);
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

  Values x_scale(int64_t block, int, int) const { return column_of<T>(job_.batch.x_scales, block, lines_[0]); }
  Values y_scale(int64_t block, int) const { return column_of<T>(job_.batch.y_scales, block, lines_[1]); }

 private:
  template <size_t... kLanes>
  static FPREV_INLINE Values gather(const Unaligned<Element>* const* starts, int64_t offset,
                                    std::index_sequence<kLanes...>) {
    return Values{static_cast<T>(starts[kLanes][offset].value)...};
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
  const Unaligned<Element>* starts_[2][L::kCount];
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
        results_[t] = settle_(machine_.root(0, lane), machine_.is_marked(0, lane), job_.reach(0, row),
                              job_.reach(1, column), row, column);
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

template <class T, class Element>
void run_list(const Job& job, const Threads& threads, double* results) {
  const size_t size = Lanes<T>::kCount * (1 + (size_t{1} << 16) / (job.length + 1));
  run_tasks_with<ListWorker<T, Element>>(tasks_of(job.batch.rows.size, size), threads, job, size, results);
}

void replay_list(const Program& program, const LanePlan& plan, const Batch& batch, const Threads& threads,
                 double* results) {
  const Job job(program, plan, batch);
  if (plan.wide) (batch.x.narrow ? run_list<double, float> : run_list<double, double>)(job, threads, results);
  else (batch.x.narrow ? run_list<float, float> : run_list<float, double>)(job, threads, results);
}
