#include "replay/evaluator.hpp"

#include <algorithm>
#include <stdexcept>

#include "replay/doubles.hpp"

namespace fprev {
namespace {

Real round_in_turn(Real value, const std::vector<Rounding>& roundings) {
  for (const Rounding& rounding : roundings) value = round(value, rounding);
  return value;
}

Real finish_step(Real exact, const Step& step) {
  if (step.plus_zero && exact.kind == Real::kZero) exact.negative = false;
  return round_in_turn(exact, step.roundings);
}

bool is_nearest_double(const Rounding& rounding) {
  return rounding.precision == 53 && rounding.mode == Mode::kNearestEven;
}

}  // namespace

Evaluator::Evaluator(const Program& program)
    : program_(program), doubles_(program.stack_size), reals_(program.stack_size) {
  const Arithmetic& arithmetic = program.arithmetic;
  for (const Instruction& instruction : program.instructions)
    if (instruction.operands > 2) throw std::invalid_argument("a plain addition has two operands");
  in_doubles_ = std::all_of(arithmetic.steps.begin(), arithmetic.steps.end(), [](const Step& step) {
    return std::all_of(step.roundings.begin(), step.roundings.end(), fits_double);
  });
  const std::vector<Rounding>& formats = arithmetic.factor_formats;
  exact_products_ = formats.size() == 1 || std::all_of(formats.begin(), formats.end(), [](const Rounding& format) {
                      return format.precision <= 26 && format.max_exponent < 400;
                    });
}

inline double Evaluator::factor(double value, const Step& step, size_t which) const {
  return which < step.factors.size() ? round_double(value, step.factors[which]) : value;
}

Real Evaluator::leaf_real(Operand leaf, const Terms& terms) const {
  const Step& step = program_.arithmetic.steps[leaf.step];
  if (leaf.source == program_.bias_leaf) return finish_step(to_real(factor(terms.bias, step, 0)), step);
  const Real x = to_real(factor(terms.x[leaf.source], step, 0));
  return finish_step(terms.y ? multiply(x, to_real(factor(terms.y[leaf.source], step, 1))) : x, step);
}

inline bool Evaluator::needs_real(Operand operand) const {
  return operand.is_leaf() && operand.source != program_.bias_leaf &&
         program_.arithmetic.steps[operand.step].roundings.empty();
}

inline double Evaluator::leaf_double(Operand leaf, const Terms& terms) const {
  const Step& step = program_.arithmetic.steps[leaf.step];
  const bool is_bias = leaf.source == program_.bias_leaf;
  double value = factor(is_bias ? terms.bias : terms.x[leaf.source], step, 0);
  if (terms.y && !is_bias) {
    value *= factor(terms.y[leaf.source], step, 1);
    if (!exact_products_ && !(is_nearest_double(step.roundings[0]) && well_inside(value, step.roundings[0])))
      return to_double(leaf_real(leaf, terms));
  }
  if (step.plus_zero) value += 0.0;
  for (const Rounding& rounding : step.roundings) value = round_double(value, rounding);
  return value;
}

// The first rounding of an addition that takes an unrounded product too wide for a double.
double Evaluator::add_wide_products(const Instruction& instruction, const double* inner, const Terms& terms) const {
  const Step& step = program_.arithmetic.steps[instruction.step];
  const Rounding& to = step.roundings[0];
  const Operand* operands = program_.operands_of(instruction);
  if (instruction.operands == 2 && is_nearest_double(to) && needs_real(operands[0]) != needs_real(operands[1])) {
    const Operand product = operands[needs_real(operands[1])], other = operands[needs_real(operands[0])];
    const Step& leaf = program_.arithmetic.steps[product.step];
    const double sum = std::fma(factor(terms.x[product.source], leaf, 0), factor(terms.y[product.source], leaf, 1),
                                other.is_leaf() ? leaf_double(other, terms) : *inner);
    if (well_inside(sum, to)) return sum;
  }
  auto value = [&](int i) { return operands[i].is_leaf() ? leaf_real(operands[i], terms) : to_real(*inner); };
  Real sum = instruction.operands == 2 ? add(value(0), value(1), to.mode) : value(0);
  if (step.plus_zero && sum.kind == Real::kZero) sum.negative = false;
  return to_double(round(sum, to));
}

double Evaluator::run_doubles(const Terms& terms) {
  if (program_.result.is_leaf()) return run_reals(terms);
  double* top = doubles_.data();
  for (const Instruction& instruction : program_.instructions) {
    const Step& step = program_.arithmetic.steps[instruction.step];
    const Operand first = program_.operands_of(instruction)[0];
    const Operand last = program_.operands_of(instruction)[instruction.operands - 1];
    const bool binary = instruction.operands == 2;
    top -= !first.is_leaf() + (binary && !last.is_leaf());
    double value;
    if (!exact_products_ && (needs_real(first) || needs_real(last))) {
      value = add_wide_products(instruction, top, terms);
    } else {
      double a = first.is_leaf() ? leaf_double(first, terms) : top[0];
      const double b = !binary ? 0 : last.is_leaf() ? leaf_double(last, terms) : top[1];
      if (step.plus_zero) a += 0.0;
      value = add_doubles(a, b, step.roundings[0]);
    }
    for (size_t i = 1; i < step.roundings.size(); ++i) value = round_double(value, step.roundings[i]);
    *top++ = value;
  }
  return finish(to_real(doubles_[0]));
}

double Evaluator::run_reals(const Terms& terms) {
  Real* top = reals_.data();
  for (const Instruction& instruction : program_.instructions) {
    const Step& step = program_.arithmetic.steps[instruction.step];
    const Operand* operands = program_.operands_of(instruction);
    auto take = [&](int i) { return operands[i].is_leaf() ? leaf_real(operands[i], terms) : *--top; };
    Real sum = take(0);
    if (instruction.operands == 2) sum = add(sum, take(1), step.roundings[0].mode);
    *top++ = finish_step(sum, step);
  }
  return finish(program_.result.is_leaf() ? leaf_real(program_.result, terms) : reals_[0]);
}

double Evaluator::finish(Real total) const {
  const Finish& last = program_.arithmetic.finish;
  if (last.plus_zero && total.kind == Real::kZero) total.negative = false;
  if (last.scaling == Scaling::kDivide) total = divide(total, to_real(last.constant));
  if (last.scaling == Scaling::kMultiply) total = multiply(total, to_real(last.constant));
  return to_double(round_in_turn(total, last.roundings));
}

}  // namespace fprev
