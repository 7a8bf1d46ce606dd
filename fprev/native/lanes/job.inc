// What lists and grids of outputs share: reading factors, and settling each output.

size_t tasks_of(size_t items, size_t size) { return (items + size - 1) / size; }

template <class T>
typename Lanes<T>::Values column_of(const Matrix& matrix, int64_t column, const size_t* rows) {
  typename Lanes<T>::Values values{};
  for (int lane = 0; lane < Lanes<T>::kCount; ++lane) values[lane] = static_cast<T>(matrix.at(rows[lane], column));
  return values;
}

// Of one row of a factor: every value is a multiple of 2^grain, and every finite one is below 2^top.
struct Reach {
  int grain = 0, top = 0;
};

template <class Element>
Reach reach_of(const Unaligned<Element>* row, int64_t step, size_t length, int precision) {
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

class Job {
 public:
  Job(const Program& given_program, const LanePlan& given_plan, const Batch& given_batch)
      : program(given_program),
        plan(given_plan),
        batch(given_batch),
        length(program.leaves - (program.bias_leaf >= 0)) {
    for (const Step& step : program.arithmetic.steps) {
      rounds_factors |= step.factors.size() == program.arithmetic.factor_formats.size();
      rounds_factors |= !step.factor_scales[0].empty() || !step.factor_scales[1].empty();
      normalises_subnormals_ |= step.unit && step.unit->normalises_subnormals;
    }
  }

  const Matrix& matrix(size_t which) const { return which ? batch.y : batch.x; }

  double rounded(double value, size_t leaf, size_t which) const {
    const Step& step = step_of(leaf);
    for (const Scale& scale : step.factor_scales[which]) {
      value = scale.divides ? value / scale.constant : value * scale.constant;
      for (const Rounding& to : scale.roundings) value = round_double(value, to);
    }
    return factor(value, step, which);
  }

  int least_exponent(size_t leaf, size_t which) const {
    const Step& step = step_of(leaf);
    if (normalises_subnormals_) return kZeroExponent;
    return (which < step.factors.size() ? step.factors[which] : given_format(program.arithmetic, step, which))
        .min_exponent;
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
    if (marked || (root == 0 && job_.plan.loses_zero_sign && !finish_.plus_zero) ||
        !job_.is_in_range(x, y, row, column))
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
