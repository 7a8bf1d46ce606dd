#include "replay/steering.hpp"

#include <algorithm>

#include "random.hpp"
#include "replay/doubles.hpp"
#include "replay/environment.hpp"

namespace fprev {
namespace {

constexpr int kMostCoarse = 3;

// A value is coarse * coarse_step + fine, kept apart since a double could not hold both beyond 53 bits.
class Steerer {
 public:
  Steerer(const Program& program, const Steering& steering, uint64_t seed, double* x, double* y)
      : program_(program), steering_(steering), random_(seed), x_(x), y_(y), unit_(std::ldexp(1, steering.unit_exponent)) {
    int input_precision = kWidestPrecision;
    for (const Rounding& format : program.arithmetic.factor_formats)
      input_precision = std::min(input_precision, format.precision);
    // 3 steps stay below 2^precision and 4 do not. The odd 5/16 keeps sums off the edges of binades.
    coarse_step_ = std::ldexp(input_precision >= 5 ? 5.0 / 16 : 0.25, steering.precision + steering.rounds) * unit_;
    leaves_hold_fine_ = input_precision >= steering.precision;
  }

  double run() {
    if (program_.result.is_leaf()) return fill_leaf(program_.result, 0, small());
    assign_coarse();
    std::vector<double> fines;
    for (size_t i = 0; i < program_.instructions.size(); ++i) {
      const Instruction& instruction = program_.instructions[i];
      double fine = 0;
      for (int32_t k = instruction.first_operand; k < instruction.first_operand + instruction.operands; ++k) {
        const Operand operand = program_.operands[k];
        if (operand.is_leaf()) {
          const double given = fill_leaf(operand, operand_coarse_[k], small() - steerable(drift_));
          drift_ += given;
          fine += given;
        } else {
          fine += fines.back();
          fines.pop_back();
        }
      }
      fines.push_back(round_fine(node_coarse_[i], fine, program_.arithmetic.steps[instruction.step].roundings));
      drift_ += fines.back() - fine;
    }
    return fines[0];
  }

 private:
  // A few units, with fractions if the format under test is to round them.
  double small() {
    const double eighths = static_cast<double>(random_.below(64)) - 32;
    return (steering_.rounds ? eighths / 8 : std::floor(eighths / 8)) * unit_;
  }

  double steerable(double drift) const { return std::clamp(drift, -0.5 * coarse_step_, 0.5 * coarse_step_); }

  int precision_of(Operand operand) const {
    const int32_t step = operand.is_leaf() ? operand.step : program_.instructions[~operand.source].step;
    const std::vector<Rounding>& roundings = program_.arithmetic.steps[step].roundings;
    return roundings.empty() ? kWidestPrecision : roundings.back().precision;
  }

  // From the root down, splits each node's coarse value among its operands.
  void assign_coarse() {
    node_coarse_.assign(program_.instructions.size(), 0);
    operand_coarse_.assign(program_.operands.size(), 0);
    // A node narrower than the level under test hides what is below it unless it is small; but the nodes above
    // it need coarse values from somewhere.
    const size_t narrow_stays_small = random_.below(4);
    for (size_t i = program_.instructions.size(); i-- > 0;) {
      const Instruction& instruction = program_.instructions[i];
      int left = node_coarse_[i];
      const int32_t first = instruction.first_operand;
      const bool large_product = instruction.operands == 2 && may_be_large(program_.operands[first + 1]) && random_.below(2);
      const int32_t last_pick = large_product ? 1 : static_cast<int32_t>(random_.below(instruction.operands));
      const int reach = large_product ? 2 * kMostCoarse : kMostCoarse;
      for (int32_t turn = 1; turn <= instruction.operands; ++turn) {
        const int32_t k = first + (last_pick + turn) % instruction.operands;
        const Operand operand = program_.operands[k];
        int share = left;
        if (turn < instruction.operands) {
          const int low = std::max(-kMostCoarse, left - reach), high = std::min(kMostCoarse, left + reach);
          share = low + static_cast<int>(random_.below(high - low + 1));
          const Operand last = program_.operands[first + last_pick];
          if (prefers_small(operand, narrow_stays_small)) share = 0;
          else if (prefers_small(last, narrow_stays_small)) share = left;
        }
        left -= share;
        operand_coarse_[k] = static_cast<int8_t>(share);
        if (!operand.is_leaf()) node_coarse_[~operand.source] = static_cast<int8_t>(share);
      }
    }
  }

  // A product larger than its node has a rounding error that the node cannot hide, and may overflow if stored.
  bool may_be_large(Operand operand) const {
    if (!operand.is_leaf() || !steering_.rounds || program_.arithmetic.factor_formats.size() < 2) return false;
    const std::vector<Rounding>& roundings = program_.arithmetic.steps[operand.step].roundings;
    return operand.source != program_.bias_leaf &&
           (roundings.empty() || exponent_of(2 * kMostCoarse * coarse_step_) <= roundings.back().max_exponent);
  }

  bool prefers_small(Operand operand, size_t narrow_stays_small) {
    if (operand.is_leaf()) return !leaves_hold_fine_ && random_.below(5) < 2;
    return precision_of(operand) < steering_.precision && random_.below(3) < narrow_stays_small;
  }

  double round_fine(int coarse, double fine, const std::vector<Rounding>& roundings) const {
    for (const Rounding& rounding : roundings) {
      const int top = std::max(exponent_of(coarse * coarse_step_ + fine), rounding.min_exponent);
      const int last_bit = top - rounding.precision + 1;
      if (last_bit < -1000 || exponent_of(fine) - last_bit > 50) continue;
      const double shifter = 1.5 * power_of_two(std::min(last_bit + 52, 1023));
      fine = (fine + shifter) - shifter;
    }
    return fine;
  }

  // Sets the leaf as near as it can to the value, and returns the fine part that it really has.
  double fill_leaf(Operand leaf, int coarse, double fine) {
    const Arithmetic& arithmetic = program_.arithmetic;
    const Step& step = arithmetic.steps[leaf.step];
    const bool is_bias = leaf.source == program_.bias_leaf, is_product = arithmetic.factor_formats.size() == 2 && !is_bias;
    auto representable = [&](double value, size_t which) {
      value = round_double(value, is_bias ? *arithmetic.bias_format : arithmetic.factor_formats[which]);
      return which < step.factors.size() ? round_double(value, step.factors[which]) : value;
    };
    double y = 1;
    if (is_product) {
      y = power_of_two(coarse ? steering_.coarse_y_exponent : steering_.fine_y_exponent);
      if (steering_.full_products) y = representable(y * from_bits(bits_of(1.0) | random_.next() >> 12), 1);
    }
    const double big = coarse * coarse_step_, x = representable((big + fine) / y, 0);
    x_[leaf.source] = x;
    y_[leaf.source] = y;
    return round_fine(coarse, steering_.full_products ? std::fma(x, y, -big) : x * y - big, step.roundings);
  }

  const Program& program_;
  const Steering steering_;
  Random random_;
  double *x_, *y_;
  const double unit_;
  double coarse_step_;
  bool leaves_hold_fine_;
  double drift_ = 0;  // the fine parts of all finished subtrees together, which later leaves cancel
  std::vector<int8_t> node_coarse_, operand_coarse_;
};

}  // namespace

double steer(const Program& program, const Steering& steering, uint64_t seed, double* x, double* y) {
  const DefaultEnvironment environment;
  return Steerer(program, steering, seed, x, y).run();
}

}  // namespace fprev
