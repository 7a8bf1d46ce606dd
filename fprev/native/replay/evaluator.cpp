#include "replay/evaluator.hpp"

#include <algorithm>
#include <stdexcept>
#include <type_traits>

#include "replay/terms.hpp"

namespace fprev {
namespace {

Real as_real(double value) { return to_real(value); }
Real as_real(const Real& value) { return value; }
double as_double(double value) { return value; }
double as_double(const Real& value) { return to_double(value); }

template <class Value, class Given>
Value as(const Given& given) {
  if constexpr (std::is_same_v<Value, double>) return as_double(given);
  else return as_real(given);
}

Real negated(Real value) {
  value.negative = !value.negative;
  return value;
}

Real round_in_turn(Real value, const std::vector<Rounding>& roundings) {
  for (const Rounding& rounding : roundings) value = round(value, rounding);
  return value;
}

double round_further(double value, const Step& step) {
  for (size_t i = 1; i < step.roundings.size(); ++i) value = round_double(value, step.roundings[i]);
  return value;
}

Real with_zero(Real exact, bool plus_zero) {
  if (plus_zero && exact.kind == Real::kZero) exact.negative = false;
  return exact;
}

// Whether a product of -0 becomes +0.
inline bool adds_plus_zero(const Step& step, Operand leaf, const Terms& terms) {
  auto pads = [&](size_t which, const double* values) {
    return step.factors[which].padded && !std::signbit(values[leaf.source]);
  };
  return step.plus_zero || (step.factors.size() == 2 && (pads(0, terms.x) || pads(1, terms.y)));
}

bool is_nearest_double(const Rounding& rounding) {
  return rounding.precision == 53 && rounding.mode == Mode::kNearestEven;
}

}  // namespace

Evaluator::Evaluator(const Program& program)
    : program_(program),
      arithmetic_(program.arithmetic),
      has_scales_(arithmetic_.has_scales()),
      doubles_(program.stack_size),
      reals_(program.stack_size),
      carries_(program.stack_size) {
  in_doubles_ = std::all_of(arithmetic_.steps.begin(), arithmetic_.steps.end(), [](const Step& step) {
    return std::all_of(step.roundings.begin(), step.roundings.end(), fits_double);
  });
  auto is_narrow = [](const Rounding& format) { return format.precision <= 26 && format.max_exponent < 400; };
  bool narrow = std::all_of(arithmetic_.factor_formats.begin(), arithmetic_.factor_formats.end(), is_narrow);
  for (const Step& step : arithmetic_.steps) {
    for (const std::vector<Scale>& scales : step.factor_scales)
      for (const Scale& scale : scales) {
        if (scale.roundings.empty()) throw std::invalid_argument("a scaled factor needs a rounding");
        narrow &= is_narrow(scale.roundings.back());
      }
    if (step.scales.empty() || !step.scales.back().roundings.empty()) continue;
    // A fused scaling is exact in a double if both of its sides are narrow.
    const std::vector<Rounding>& before = step.scales.size() > 1 ? step.scales.end()[-2].roundings : step.roundings;
    const double constant = step.scales.back().constant;
    in_doubles_ &= is_narrow(before.empty() ? arithmetic_.bias_format.value_or(kDouble) : before.back()) &&
                   (!before.empty() || narrow) && round_double(constant, kFloat) == constant;
  }
  exact_products_ = narrow || arithmetic_.factor_formats.size() == 1;
  for (const Step& step : arithmetic_.steps) {
    has_carries_ |= step.carry != Carry::kNone;
    if (step.unit && !(narrow && in_doubles_ && (!arithmetic_.bias_format || is_narrow(*arithmetic_.bias_format))))
      throw std::invalid_argument("a fused unit takes nothing wider than float32");
  }
  for (const Instruction& instruction : program.instructions) {
    if (instruction.operands > 2 && !arithmetic_.steps[instruction.step].unit)
      throw std::invalid_argument("a plain addition has two operands");
    if (fused_terms_.size() < static_cast<size_t>(instruction.operands)) fused_terms_.resize(instruction.operands);
  }
}

Real Evaluator::leaf_real(Operand leaf, const Terms& terms) const {
  const Step& step = arithmetic_.steps[leaf.step];
  const bool is_bias = leaf.source == program_.bias_leaf;
  Real value = to_real(is_bias ? factor(terms.bias, step, 0) : factor(arithmetic_, leaf, 0, terms));
  if (terms.y && !is_bias) value = multiply(value, to_real(factor(arithmetic_, leaf, 1, terms)));
  if (arithmetic_.block && !is_bias) value = multiply(value, to_real(block_scale(arithmetic_, leaf, terms)));
  value = round_in_turn(with_zero(value, adds_plus_zero(step, leaf, terms)), step.roundings);
  return scaled(value, step.scales, arithmetic_, leaf.source, terms);
}

inline bool Evaluator::needs_real(Operand operand) const {
  return operand.is_leaf() && operand.source != program_.bias_leaf && arithmetic_.steps[operand.step].roundings.empty();
}

inline double Evaluator::leaf_double(Operand leaf, const Terms& terms) const {
  const Step& step = arithmetic_.steps[leaf.step];
  const bool is_bias = leaf.source == program_.bias_leaf;
  if (has_scales_ && step.has_scales()) return to_double(leaf_real(leaf, terms));
  double value = factor(is_bias ? terms.bias : terms.x[leaf.source], step, 0);
  if (terms.y && !is_bias) {
    value *= factor(terms.y[leaf.source], step, 1);
    if (arithmetic_.block) value *= block_scale(arithmetic_, leaf, terms);
    if (!exact_products_ && !(is_nearest_double(step.roundings[0]) && well_inside(value, step.roundings[0])))
      return to_double(leaf_real(leaf, terms));
  }
  if (adds_plus_zero(step, leaf, terms)) value += 0.0;
  for (const Rounding& rounding : step.roundings) value = round_double(value, rounding);
  return value;
}

template <class Value>
Real Evaluator::add_exactly(const Instruction& instruction, const Value* inner, const Terms& terms) const {
  const Step& step = arithmetic_.steps[instruction.step];
  const Operand* operands = program_.operands_of(instruction);
  auto value = [&](int i) { return i < instruction.inner ? as_real(inner[i]) : leaf_real(operands[i], terms); };
  const Real sum = instruction.operands == 2 ? add(value(0), value(1), step.roundings[0].mode) : value(0);
  return round_in_turn(with_zero(sum, step.plus_zero), step.roundings);
}

inline double Evaluator::add_plain(const Instruction& instruction, const double* inner, const Terms& terms) const {
  const Step& step = arithmetic_.steps[instruction.step];
  const Rounding& to = step.roundings[0];
  const Operand* operands = program_.operands_of(instruction);
  auto value = [&](int i) { return i < instruction.inner ? inner[i] : leaf_double(operands[i], terms); };
  if (instruction.operands == 2) {
    const bool wide_first = !exact_products_ && needs_real(operands[0]);
    const bool wide_second = !exact_products_ && needs_real(operands[1]);
    if (!wide_first && !wide_second) {
      const double a = value(0), b = value(1);
      return step.plus_zero && a + b == 0 ? 0.0 : round_further(add_doubles(a, b, to), step);
    }
    if (wide_first != wide_second && is_nearest_double(to)) {
      const Operand product = operands[wide_second];
      const double sum =
          std::fma(factor(arithmetic_, product, 0, terms), factor(arithmetic_, product, 1, terms), value(wide_first));
      if (well_inside(sum, to)) return round_further(sum, step);
    }
  }
  return to_double(add_exactly(instruction, inner, terms));
}

template <class Value>
Real Evaluator::add_compensated(const Instruction& instruction, const Value* inner, Real* carries,
                                const Terms& terms) const {
  const Step& step = arithmetic_.steps[instruction.step];
  const Rounding& to = step.roundings[0];
  auto plus = [&](const Real& a, const Real& b) { return round(add(a, b, to.mode), to); };
  Real running, term, carry;
  for (int i = 0; i < instruction.operands; ++i) {
    const bool is_inner = i < instruction.inner;
    (i == instruction.running ? running : term) =
        is_inner ? as_real(inner[i]) : leaf_real(program_.operands_of(instruction)[i], terms);
    if (i == instruction.running && is_inner) carry = carries[i];
  }
  term = plus(term, negated(carry));
  Real sum = round(with_zero(add(running, term, to.mode), step.plus_zero), to);
  carry = plus(plus(sum, negated(running)), negated(term));
  if (carry.kind == Real::kInfinite || carry.kind == Real::kNan) carry = Real();
  carries[0] = step.carry == Carry::kSettled ? Real() : carry;
  return round_in_turn(step.carry == Carry::kSettled ? plus(sum, negated(carry)) : sum, step.roundings);
}

template <class Value>
double Evaluator::add_fused(const Instruction& instruction, const Value* inner, const Terms& terms) {
  const Step& step = arithmetic_.steps[instruction.step];
  const Operand* operands = program_.operands_of(instruction);
  for (int i = 0; i < instruction.operands; ++i) {
    const double value = i < instruction.inner ? as_double(inner[i]) : leaf_double(operands[i], terms);
    if (i < instruction.inner || operands[i].source == program_.bias_leaf)
      fused_terms_[i] = {value, std::max(exponent_of(value), step.roundings[0].min_exponent), -1};
    else if (step.unit->normalises_products && step.unit->run == 1)
      fused_terms_[i] = {value, exponent_of(value), operands[i].source};
    else fused_terms_[i] = {value, product_exponent(arithmetic_, operands[i], *step.unit, terms), operands[i].source};
  }
  return round_further(fuse(step, fused_terms_.data(), instruction.operands), step);
}

template <class Value>
Real Evaluator::run(const Terms& terms, std::vector<Value>& stack) {
  if (program_.result.is_leaf()) return leaf_real(program_.result, terms);
  size_t top = 0;
  for (const Instruction& instruction : program_.instructions) {
    const Step& step = arithmetic_.steps[instruction.step];
    top -= instruction.inner;
    Value* inner = &stack[top];
    if (step.unit) {
      *inner = as<Value>(add_fused(instruction, inner, terms));
    } else if (step.carry != Carry::kNone) {
      *inner = as<Value>(add_compensated(instruction, inner, &carries_[top], terms));
    } else if constexpr (std::is_same_v<Value, double>) {
      *inner = add_plain(instruction, inner, terms);
    } else {
      *inner = add_exactly(instruction, inner, terms);
    }
    if (has_scales_ && !step.scales.empty())
      *inner = as<Value>(scaled(as_real(*inner), step.scales, arithmetic_, instruction.leaf, terms));
    if (has_carries_ && step.carry == Carry::kNone) carries_[top] = Real();
    ++top;
  }
  return as_real(stack[0]);
}

double Evaluator::operator()(const Terms& terms) {
  return finished(in_doubles_ ? run(terms, doubles_) : run(terms, reals_), arithmetic_.finish);
}

double finished(const Real& root, const Finish& finish) {
  Real total = with_zero(root, finish.plus_zero);
  if (finish.scaling == Scaling::kDivide) total = divide(total, to_real(finish.constant));
  if (finish.scaling == Scaling::kMultiply) total = multiply(total, to_real(finish.constant));
  return to_double(round_in_turn(total, finish.roundings));
}

}  // namespace fprev
