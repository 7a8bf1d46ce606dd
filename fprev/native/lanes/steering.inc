// Steers kSteeredAtOnce inputs side by side. replay/steering.hpp explains what they are.

#define FPREV_PARTS _Pragma("GCC unroll 4") for (int part = 0; part < kParts; ++part)

// A value is big + fine, kept apart since no T could hold both beyond its own precision.
template <class T, class Element>
class Steerer {
  using L = Lanes<T>;
  using Values = typename L::Values;
  using Ints = typename L::Ints;
  using Int = typename L::Int;
  static constexpr int kParts = kSteeredAtOnce / L::kCount;

  struct Value {
    Values big, fine;
  };

 public:
  Steerer(const Program& program, const Steering& steering, uint64_t seed, const Steered& into)
      : program_(program), arithmetic_(program.arithmetic), steering_(steering), into_(into), random_(seed) {
    int input_precision = kWidestPrecision;
    for (const Rounding& format : arithmetic_.factor_formats)
      input_precision = std::min(input_precision, format.precision);
    has_narrow_factors_ = input_precision < L::kPrecision || arithmetic_.bias_format;
    for (const Step& step : arithmetic_.steps) has_narrow_factors_ |= !step.factors.empty();
    const double unit = std::ldexp(1, steering.unit_exponent);
    // 3 steps stay below 2^precision and 4 do not. The odd 5/16 keeps sums off the edges of binades.
    const double step = std::ldexp(input_precision >= 5 ? 5.0 / 16 : 0.25, steering.precision + steering.rounds) * unit;
    coarse_step_ = static_cast<T>(step);
    coarse_ = CoarseSplitter(program, steering, step, input_precision >= steering.precision, random_).run();
    const int fractions = steering.rounds ? 63 : 56;  // eighths, if the format under test is to round them
    for (size_t i = 0; i < smalls_.size(); ++i) {
      const uint64_t drawn = random_.next();
      smalls_[i] = static_cast<T>(((static_cast<int>(drawn & fractions)) - 32) * 0.125 * unit);
      significands_[i] = static_cast<T>(from_bits(bits_of(1.0) | drawn >> 12));
    }
  }

  void run() {
    struct alignas(64) Row {
      Value at[kParts];
    };
    std::vector<Row> stack(program_.stack_size + 1);
    if (program_.result.is_leaf()) add_leaf(program_.result, Coarse{}, stack[0].at);
    Row* end = stack.data();
    const Coarse* coarse = coarse_.data();
    for (const Instruction& instruction : program_.instructions) {
      fetch_ahead(instruction);
      end -= instruction.inner;
      Value sum[kParts];
      FPREV_PARTS sum[part] = {Values{}, Values{}};
      for (int i = 0; i < instruction.inner; ++i) {
        FPREV_PARTS sum[part].big += end[i].at[part].big, sum[part].fine += end[i].at[part].fine;
      }
      for (int i = instruction.inner; i < instruction.operands; ++i)
        add_leaf(program_.operands_of(instruction)[i], *coarse++, sum);
      FPREV_PARTS {
        const Values fine = rounded_fine(sum[part], arithmetic_.steps[instruction.step]);
        drift_[part] += fine - sum[part].fine;
        end->at[part].big = sum[part].big, end->at[part].fine = fine;
      }
      ++end;
    }
    for (void* rows : {into_.x, into_.y})
      if (rows && in_squares()) transpose_squares(rows);
    for (int l = 0; l < into_.count; ++l) into_.totals[l] = stack[0].at[l / L::kCount].fine[l % L::kCount];
  }

 private:
  // A leaf takes its random numbers from anywhere in a table, a run of one for each input.
  static constexpr size_t kRuns = 1024;
  using Table = std::array<T, kRuns + kSteeredAtOnce>;

  static FPREV_INLINE Values load(const T* from, int part) {
    Values values;
    std::memcpy(&values, from + part * L::kCount, sizeof values);
    return values;
  }

  static FPREV_INLINE Values magnitude(Values values) { return (Values)L::magnitude(values); }
  static FPREV_INLINE Values power(int exponent) { return L::all(static_cast<T>(power_of_two(exponent))); }

  // Adding this, and taking it away again, rounds a value to the last bit that `whole` has in the format.
  static FPREV_INLINE Values shifter_for(Values whole, const Rounding& format) {
    constexpr int kShift = L::kPrecision - 1;
    constexpr Int kHighest = 2 * L::kBias - 1;
    const Ints least = Ints{} + std::max(format.min_exponent + L::kBias, 0);
    const Ints field = (Ints)((typename L::Bits)L::magnitude(whole) >> kShift);
    const Ints shifted = L::larger(L::larger(field, least) + (L::kPrecision - format.precision), Ints{});
    return (Values)((shifted > kHighest ? Ints{} + kHighest : shifted) << kShift | Int{1} << (kShift - 1));
  }

  static FPREV_INLINE Values rounded_fine(const Value& value, const Step& step) {
    Values fine = value.fine;
    for (const Rounding& format : step.roundings) {
      const Values shifter = shifter_for(value.big + fine, format);
      fine = 4 * magnitude(fine) < shifter ? (fine + shifter) - shifter : fine;
    }
    return fine;
  }

  static FPREV_INLINE Values kept_to(Values values, const Rounding& format) {
    if (format.precision + 2 > L::kPrecision) return values;
    if (is_native(format, false) && format.flush == Flush::kNever) return L::from_floats(L::to_floats(values));
    const Values beyond = 2 * power(std::min(format.max_exponent, L::kBias));
    const Values least = format.flush == Flush::kNever ? Values{} : power(std::max(format.min_exponent, 1 - L::kBias));
    const Values shifter = shifter_for(values, format), rounded = (values + shifter) - shifter;
    const Values size = magnitude(rounded);
    return size < least ? Values{} : size < beyond ? rounded : rounded * std::numeric_limits<T>::infinity();
  }

  FPREV_INLINE Values representable(Values values, Operand leaf, size_t which) const {
    if (!has_narrow_factors_) return values;
    const std::vector<Rounding>& factors = arithmetic_.steps[leaf.step].factors;
    values = kept_to(values,
                     leaf.source == program_.bias_leaf ? *arithmetic_.bias_format : arithmetic_.factor_formats[which]);
    return which < factors.size() ? kept_to(values, factors[which]) : values;
  }

  // A store to each row would touch a cache line in each. So with all the rows at hand, a leaf's values go side by side
  // in the square of rows and leaves that holds it, and the squares are transposed at the end.
  bool in_squares() const { return into_.count == kSteeredAtOnce && !program_.is_partial; }

  FPREV_INLINE Element* place_in_a_square(void* rows, int32_t leaf) const {
    const uint32_t row = static_cast<uint32_t>(leaf) % kSteeredAtOnce;
    return static_cast<Element*>(rows) + row * into_.row_stride + (leaf - row);
  }

  // The leaves of a lane lie far apart, and a long sum's rows are in no cache.
  FPREV_INLINE void fetch_ahead(const Instruction& instruction) const {
    constexpr size_t kAhead = 49;
    const size_t later = instruction.first_operand + kAhead;
    if (later >= program_.operands.size() || !program_.operands[later].is_leaf() || !in_squares()) return;
    for (void* rows : {into_.x, into_.y})
      if (rows) __builtin_prefetch(place_in_a_square(rows, program_.operands[later].source), 1);
  }

  FPREV_INLINE void store(void* rows, int32_t leaf, const Values* values) const {
    Element* first = static_cast<Element*>(rows);
    if (!in_squares()) {
      FPREV_PARTS {
        const Values own = values[part];
        for (int lane = 0, l = part * L::kCount; lane < L::kCount && l < into_.count; ++lane, ++l)
          first[l * into_.row_stride + leaf] = static_cast<Element>(own[lane]);
      }
      return;
    }
    using Elements = std::conditional_t<std::is_same_v<Element, T>, Values, typename L::Floats>;
    Element* place = place_in_a_square(rows, leaf);
    FPREV_PARTS {
      const Elements elements = __builtin_convertvector(values[part], Elements);
      std::memcpy(place + part * L::kCount, &elements, sizeof elements);
    }
  }

  // Four perfect shuffles of a square's 256 elements transpose it.
  void transpose_squares(void* rows) const {
    constexpr int kHalf = kSteeredAtOnce * kSteeredAtOnce / 2;
    constexpr size_t kRowBytes = kSteeredAtOnce * sizeof(Element);
    for (int32_t leaf = 0; leaf < program_.leaves; leaf += kSteeredAtOnce) {
      Element* corner = static_cast<Element*>(rows) + leaf;
      alignas(64) Element square[2 * kHalf], shuffled[2 * kHalf];
      for (int row = 0; row < kSteeredAtOnce; ++row)
        std::memcpy(square + row * kSteeredAtOnce, corner + row * into_.row_stride, kRowBytes);
      for (int turn = 0; turn < 2; ++turn) {
        for (int i = 0; i < kHalf; ++i) shuffled[2 * i] = square[i], shuffled[2 * i + 1] = square[kHalf + i];
        for (int i = 0; i < kHalf; ++i) square[2 * i] = shuffled[i], square[2 * i + 1] = shuffled[kHalf + i];
      }
      for (int row = 0; row < kSteeredAtOnce; ++row)
        std::memcpy(corner + row * into_.row_stride, square + row * kSteeredAtOnce, kRowBytes);
    }
  }

  // Sets the leaf as near as it can to its coarse value and a few units, less the drift, and adds what it really has.
  FPREV_INLINE void add_leaf(Operand leaf, Coarse coarse, Value* sum) {
    const uint64_t drawn = random_.next();
    const T *smalls = &smalls_[drawn % kRuns], *significands = &significands_[drawn / kRuns % kRuns];
    const Values limit = L::all(coarse_step_ / 2);
    const bool is_product = into_.y && leaf.source != program_.bias_leaf;
    const Step& step = arithmetic_.steps[leaf.step];
    Values xs[kParts], ys[kParts];
    FPREV_PARTS {
      const Values big = L::from_bytes(reinterpret_cast<const int8_t*>(&coarse) + part * L::kCount) * coarse_step_;
      const Values drift = drift_[part] < -limit ? -limit : drift_[part] > limit ? limit : drift_[part];
      Values x = big + (load(smalls, part) - drift), y{}, fine;
      if (is_product) {
        y = big != 0 ? power(steering_.coarse_y_exponent) : power(steering_.fine_y_exponent);
        if (steering_.full_products) y = representable(y * load(significands, part), leaf, 1);
        x = representable(x / y, leaf, 0);
        fine = steering_.full_products ? L::fma(x, y, -big) : x * y - big;
      } else {
        x = representable(x, leaf, 0);
        fine = x - big;
      }
      xs[part] = x, ys[part] = y;
      fine = rounded_fine({big, fine}, step);
      sum[part].big += big, sum[part].fine += fine, drift_[part] += fine;
    }
    store(into_.x, leaf.source, xs);
    if (is_product) store(into_.y, leaf.source, ys);
  }

  const Program& program_;
  const Arithmetic& arithmetic_;
  const Steering steering_;
  const Steered into_;
  Random random_;
  bool has_narrow_factors_;  // than T
  T coarse_step_;
  std::vector<Coarse> coarse_;
  Table smalls_, significands_;
  Values drift_[kParts] = {};  // the fine parts of all finished subtrees together, which later leaves cancel
};

void steer(const Program& program, const Steering& steering, uint64_t seed, const Steered& into) {
  // Floats are twice as fast, and will do this far from the ends of their range.
  constexpr int kReach = 90;
  const bool is_moderate = steering.unit_exponent >= -kReach && steering.unit_exponent + steering.precision <= kReach;
  if (!into.narrow) Steerer<double, double>(program, steering, seed, into).run();
  else if (is_moderate) Steerer<float, float>(program, steering, seed, into).run();
  else Steerer<double, float>(program, steering, seed, into).run();
}
