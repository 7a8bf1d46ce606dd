// Steers kSteeredAtOnce inputs side by side. replay/steering.hpp explains what they are. Each loop over the lanes is
// written so that the compiler makes it a few vector instructions.

#define FPREV_LANES _Pragma("GCC unroll 2") for (int l = 0; l < kSteeredAtOnce; ++l)

template <class T>
struct alignas(std::min<size_t>(sizeof(T) * kSteeredAtOnce, 64)) Each {
  T at[kSteeredAtOnce];
  FPREV_INLINE T& operator[](int lane) { return at[lane]; }
  FPREV_INLINE const T& operator[](int lane) const { return at[lane]; }
};

// A value is coarse * coarse_step + fine, kept apart since a double could not hold both beyond 53 bits.
class Steerer {
 public:
  Steerer(const Program& program, const Steering& steering, uint64_t seed, const Steered& into)
      : program_(program),
        arithmetic_(program.arithmetic),
        steering_(steering),
        into_(into),
        random_(seed),
        unit_(std::ldexp(1, steering.unit_exponent)) {
    int input_precision = kWidestPrecision;
    for (const Rounding& format : arithmetic_.factor_formats)
      input_precision = std::min(input_precision, format.precision);
    // 3 steps stay below 2^precision and 4 do not. The odd 5/16 keeps sums off the edges of binades.
    coarse_step_ = std::ldexp(input_precision >= 5 ? 5.0 / 16 : 0.25, steering.precision + steering.rounds) * unit_;
    leaves_hold_fine_ = input_precision >= steering.precision;
    for (int l = 0; l < kSteeredAtOnce; ++l) keys_[l] = static_cast<uint32_t>(random_.next());
  }

  void run() {
    struct Value {
      Each<double> big, fine;
    };
    std::vector<Value> stack(program_.stack_size + 1);
    if (program_.result.is_leaf()) fill_leaf(program_.result, stack[0].big, stack[0].fine);
    assign_coarse();
    Value* end = stack.data();
    for (const Instruction& instruction : program_.instructions) {
      end -= instruction.inner;
      Value sum{};
      for (int i = 0; i < instruction.inner; ++i) {
        FPREV_LANES sum.big[l] += end[i].big[l], sum.fine[l] += end[i].fine[l];
      }
      for (int i = instruction.inner; i < instruction.operands; ++i) {
        const Each<int32_t> coarse = pop_coarse();
        Each<double> big, fine;
        FPREV_LANES big[l] = coarse[l] * coarse_step_;
        fill_leaf(program_.operands_of(instruction)[i], big, fine);
        FPREV_LANES sum.big[l] += big[l], sum.fine[l] += fine[l], drift_[l] += fine[l];
      }
      *end = sum;
      round_fine(end->big, end->fine, arithmetic_.steps[instruction.step].roundings);
      FPREV_LANES drift_[l] += end->fine[l] - sum.fine[l];
      ++end;
    }
    for (void* rows : {into_.x, into_.y}) {
      if (rows && in_squares()) into_.narrow ? transpose_squares<float>(rows) : transpose_squares<double>(rows);
    }
    std::copy_n(stack[0].fine.at, into_.count, into_.totals);
  }

 private:
  static constexpr int kMostCoarse = 3;

  // A hash of each lane's key and one shared draw.
  FPREV_INLINE Each<uint32_t> draw() {
    const auto shared = static_cast<uint32_t>(random_.next());
    Each<uint32_t> drawn;
    FPREV_LANES {
      uint32_t z = keys_[l] + shared;
      z = (z ^ (z >> 16)) * 0x85EBCA6B;
      z = (z ^ (z >> 13)) * 0xC2B2AE35;
      drawn[l] = z ^ (z >> 16);
    }
    return drawn;
  }

  // Uniform below `bound`, from ten bits of a draw.
  static FPREV_INLINE int32_t below(uint32_t drawn, int field, int32_t bound) {
    return static_cast<int32_t>((drawn >> (10 * field)) & 1023) * bound >> 10;
  }

  // A stack of the leaves' coarse values, four to a word.
  FPREV_INLINE void push_coarse(const Each<int32_t> coarse) {
    Each<uint32_t>& word = leaf_coarse_[stacked_ / 4];
    const int shift = 8 * (stacked_++ % 4);
    FPREV_LANES word[l] |= static_cast<uint32_t>(coarse[l] & 255) << shift;
  }

  FPREV_INLINE Each<int32_t> pop_coarse() {
    const Each<uint32_t>& word = leaf_coarse_[--stacked_ / 4];
    const int shift = 24 - 8 * (stacked_ % 4);
    Each<int32_t> coarse;
    FPREV_LANES coarse[l] = static_cast<int32_t>(word[l] << shift) >> 24;
    return coarse;
  }

  // From the root down, splits each node's coarse value among its operands. The leaves' are left in reverse order.
  void assign_coarse() {
    std::vector<Each<int32_t>> stack(program_.stack_size + 1);
    leaf_coarse_.resize((program_.operands.size() - program_.instructions.size()) / 4 + 1);
    // A node narrower than the level under test hides what is below it unless it is small; but the nodes above
    // it need coarse values from somewhere.
    const Each<uint32_t> moods = draw();
    FPREV_LANES narrow_stays_small_[l] = below(moods[l], 0, 4);
    size_t size = 1;
    for (size_t i = program_.instructions.size(); i-- > 0;) {
      const Instruction& instruction = program_.instructions[i];
      split(instruction, stack[--size]);
      for (int k = 0; k < instruction.inner; ++k) stack[size++] = shares_[k];
      for (int k = instruction.operands; k-- > instruction.inner;) push_coarse(shares_[k]);
    }
  }

  // One operand in each lane goes last, and takes what the others have left.
  FPREV_INLINE void split(const Instruction& instruction, Each<int32_t> left) {
    const Operand* operands = program_.operands_of(instruction);
    const int32_t count = instruction.operands, may_be_large = count == 2 && is_roomy_product(operands[1]);
    if (shares_.size() < static_cast<size_t>(count)) shares_.resize(count), stays_small_.resize(count);
    const Each<uint32_t> choices = draw();
    Each<int32_t> last, reach, last_stays_small{};
    FPREV_LANES {
      const int32_t large = may_be_large & below(choices[l], 0, 2);
      last[l] = large ? 1 : below(choices[l], 1, count);
      reach[l] = kMostCoarse << large;
    }
    for (int k = 0; k < count && has_small_operands(); ++k) {
      stays_small_[k] = prefers_small(operands[k]);
      FPREV_LANES last_stays_small[l] |= stays_small_[k][l] & (last[l] == k);
    }
    for (int k = 0; k < count; ++k) {
      // Of two operands only one draws in each lane, so the node's own draw will do.
      const Each<uint32_t> drawn = count == 2 ? choices : draw();
      const Each<int32_t> small = stays_small_[k];
      Each<int32_t> share;
      FPREV_LANES {
        const int32_t low = std::max(int32_t{-kMostCoarse}, left[l] - reach[l]),
                      high = std::min(int32_t{kMostCoarse}, left[l] + reach[l]);
        const int32_t free = low + below(drawn[l], 2, high - low + 1), all = left[l];
        share[l] = (last_stays_small[l] ? all : free) & -(last[l] != k) & (small[l] - 1);
        left[l] -= share[l];
      }
      shares_[k] = share;
    }
    for (int k = 0; k < count; ++k) {
      Each<int32_t>& share = shares_[k];
      FPREV_LANES share[l] += left[l] & -(last[l] == k);
    }
  }

  bool has_small_operands() const { return !leaves_hold_fine_ || has_narrow_nodes_; }

  bool is_narrow(const Step& step) const {
    return !step.roundings.empty() && step.roundings.back().precision < steering_.precision;
  }

  bool any_narrow() const {
    for (const Step& step : arithmetic_.steps)
      if (is_narrow(step)) return true;
    return false;
  }

  // A product larger than its node has a rounding error that the node cannot hide, and may overflow if stored.
  bool is_roomy_product(Operand operand) const {
    if (!operand.is_leaf() || !steering_.rounds || arithmetic_.factor_formats.size() < 2) return false;
    const std::vector<Rounding>& roundings = arithmetic_.steps[operand.step].roundings;
    return operand.source != program_.bias_leaf &&
           (roundings.empty() || exponent_of(2 * kMostCoarse * coarse_step_) <= roundings.back().max_exponent);
  }

  FPREV_INLINE Each<int32_t> prefers_small(Operand operand) {
    Each<int32_t> small{};
    if (operand.is_leaf() ? leaves_hold_fine_
                          : !is_narrow(arithmetic_.steps[program_.instructions[~operand.source].step]))
      return small;
    const Each<uint32_t> drawn = draw();
    if (operand.is_leaf()) {
      FPREV_LANES small[l] = below(drawn[l], 0, 5) < 2;
    } else {
      FPREV_LANES small[l] = below(drawn[l], 0, 3) < narrow_stays_small_[l];
    }
    return small;
  }

  // Adding this, and taking it away again, rounds a value to the last bit that `whole` has in the format.
  static FPREV_INLINE double shifter_for(double whole, const Rounding& format) {
    const int64_t field = static_cast<int64_t>(bits_of(whole) >> 52 & 0x7FF),
                  least = std::max(format.min_exponent + 1023, 0);
    const int64_t shifted = (field > least ? field : least) + 53 - format.precision;
    return from_bits(static_cast<uint64_t>(shifted < 0      ? 0
                                           : shifted > 2045 ? 2045
                                                            : shifted)
                         << 52 |
                     uint64_t{1} << 51);
  }

  static FPREV_INLINE void round_fine(const Each<double>& big, Each<double>& fine,
                                      const std::vector<Rounding>& roundings) {
    for (const Rounding format : roundings) {
      FPREV_LANES {
        const double value = fine[l], shifter = shifter_for(big[l] + value, format),
                     rounded = (value + shifter) - shifter;
        fine[l] = 4 * std::abs(value) < shifter ? rounded : value;
      }
    }
  }

  static FPREV_INLINE void keep_to(Each<double>& values, const Rounding format) {
    if (is_native(format, false) && format.flush == Flush::kNever) {
      FPREV_LANES values[l] = static_cast<float>(values[l]);
      return;
    }
    const double beyond = 2 * power_of_two(std::min(format.max_exponent, 1023));
    const double least = format.flush == Flush::kNever ? 0 : power_of_two(std::max(format.min_exponent, -1022));
    FPREV_LANES {
      const double shifter = shifter_for(values[l], format), rounded = (values[l] + shifter) - shifter;
      values[l] = std::abs(rounded) < least ? 0 : std::abs(rounded) < beyond ? rounded : rounded * INFINITY;
    }
  }

  FPREV_INLINE void make_representable(Each<double>& values, Operand leaf, size_t which) const {
    const Rounding& own =
        leaf.source == program_.bias_leaf ? *arithmetic_.bias_format : arithmetic_.factor_formats[which];
    const std::vector<Rounding>& factors = arithmetic_.steps[leaf.step].factors;
    if (own.precision < 52) keep_to(values, own);
    if (which < factors.size() && factors[which].precision < 52) keep_to(values, factors[which]);
  }

  // A store to each row would touch a cache line in each. So with all the rows at hand, a leaf's values go side by side
  // in the square of rows and leaves that holds it, and the squares are transposed at the end.
  bool in_squares() const { return into_.count == kSteeredAtOnce && !program_.is_partial; }

  template <class Element>
  FPREV_INLINE void store(void* rows, int32_t leaf, const Each<double>& values) const {
    Each<Element> narrowed;
    FPREV_LANES narrowed[l] = static_cast<Element>(values[l]);
    Element* first = static_cast<Element*>(rows);
    const uint32_t row = static_cast<uint32_t>(leaf) % kSteeredAtOnce;
    if (in_squares()) std::memcpy(first + row * into_.row_stride + (leaf - row), &narrowed, sizeof narrowed);
    else
      for (int l = 0; l < into_.count; ++l) first[l * into_.row_stride + leaf] = narrowed[l];
  }

  // Four perfect shuffles of a square's 256 elements transpose it.
  template <class Element>
  void transpose_squares(void* rows) const {
    constexpr int kHalf = kSteeredAtOnce * kSteeredAtOnce / 2;
    for (int32_t leaf = 0; leaf < program_.leaves; leaf += kSteeredAtOnce) {
      Element* corner = static_cast<Element*>(rows) + leaf;
      alignas(64) Element square[2 * kHalf], shuffled[2 * kHalf];
      for (int row = 0; row < kSteeredAtOnce; ++row)
        std::memcpy(square + row * kSteeredAtOnce, corner + row * into_.row_stride, sizeof(Each<Element>));
      for (int turn = 0; turn < 2; ++turn) {
        for (int i = 0; i < kHalf; ++i) shuffled[2 * i] = square[i], shuffled[2 * i + 1] = square[kHalf + i];
        for (int i = 0; i < kHalf; ++i) square[2 * i] = shuffled[i], square[2 * i + 1] = shuffled[kHalf + i];
      }
      for (int row = 0; row < kSteeredAtOnce; ++row)
        std::memcpy(corner + row * into_.row_stride, square + row * kSteeredAtOnce, sizeof(Each<Element>));
    }
  }

  FPREV_INLINE void store(void* rows, int32_t leaf, const Each<double>& values) const {
    if (into_.narrow) store<float>(rows, leaf, values);
    else store<double>(rows, leaf, values);
  }

  // Sets the leaf as near as it can to `big` and a few units, less the drift. Gives the fine part that it really has.
  FPREV_INLINE void fill_leaf(Operand leaf, const Each<double>& big, Each<double>& fine) {
    const Each<uint32_t> drawn = draw();
    const int32_t fractions = steering_.rounds ? 63 : 56;  // eighths, if the format under test is to round them
    const double limit = coarse_step_ / 2, unit = unit_;
    Each<double> x;
    FPREV_LANES {
      const double small = ((static_cast<int32_t>(drawn[l]) & fractions) - 32) * 0.125 * unit, drift = drift_[l];
      x[l] = big[l] + (small - (drift < -limit ? -limit : drift > limit ? limit : drift));
    }
    if (into_.y && leaf.source != program_.bias_leaf) {
      const Each<double> y = second_factor(leaf, big, drawn);
      FPREV_LANES x[l] /= y[l];
      make_representable(x, leaf, 0);
      FPREV_LANES fine[l] = x[l] * y[l] - big[l];
      if (steering_.full_products && !into_.narrow) {
        FPREV_LANES fine[l] = std::fma(x[l], y[l], -big[l]);
      }
      store(into_.y, leaf.source, y);
    } else {
      make_representable(x, leaf, 0);
      FPREV_LANES fine[l] = x[l] - big[l];
    }
    store(into_.x, leaf.source, x);
    round_fine(big, fine, arithmetic_.steps[leaf.step].roundings);
  }

  FPREV_INLINE Each<double> second_factor(Operand leaf, const Each<double>& big, const Each<uint32_t>& drawn) {
    const double coarse = power_of_two(steering_.coarse_y_exponent), fine = power_of_two(steering_.fine_y_exponent);
    Each<double> y;
    FPREV_LANES y[l] = big[l] != 0 ? coarse : fine;
    if (steering_.full_products) {
      const Each<uint32_t> more = draw();
      FPREV_LANES y[l] *= from_bits(bits_of(1.0) | uint64_t{more[l]} << 20 | drawn[l] >> 12);
      make_representable(y, leaf, 1);
    }
    return y;
  }

  const Program& program_;
  const Arithmetic& arithmetic_;
  const Steering steering_;
  const Steered into_;
  Random random_;
  const double unit_;
  const bool has_narrow_nodes_ = any_narrow();
  double coarse_step_;
  bool leaves_hold_fine_;
  Each<uint32_t> keys_;
  Each<int32_t> narrow_stays_small_;
  Each<double> drift_{};  // the fine parts of all finished subtrees together, which later leaves cancel
  std::vector<Each<int32_t>> shares_, stays_small_;
  std::vector<Each<uint32_t>> leaf_coarse_;
  size_t stacked_ = 0;
};

void steer(const Program& program, const Steering& steering, uint64_t seed, const Steered& into) {
  Steerer(program, steering, seed, into).run();
}
