// Runs a program on the inputs of one output.
#pragma once
#include "replay/doubles.hpp"
#include "replay/fused.hpp"
#include "replay/program.hpp"

namespace fprev {

// From the root's value to the result.
double finished(const Real& root, const Finish& finish);

// Whether scaling in doubles first changes nothing. Doubles hold a product of floats, and enough of a quotient.
inline bool can_scale_in_doubles(double root, const Finish& finish) {
  if (finish.roundings.empty()) return false;
  const Rounding& to = finish.roundings[0];
  return to.precision <= 24 && to.mode == Mode::kNearestEven && to.flush == Flush::kNever &&
         static_cast<float>(root) == root && static_cast<float>(finish.constant) == finish.constant;
}

inline double finished(double root, const Finish& finish) {
  if (finish.scaling != Scaling::kNone && !can_scale_in_doubles(root, finish)) return finished(to_real(root), finish);
  if (finish.plus_zero) root += 0.0;
  if (finish.scaling == Scaling::kDivide) root /= finish.constant;
  if (finish.scaling == Scaling::kMultiply) root *= finish.constant;
  for (const Rounding& to : finish.roundings) root = round_double(root, to);
  return root;
}

// Holds scratch space, so each thread needs its own, and a DefaultEnvironment.
class Evaluator {
 public:
  // Throws std::invalid_argument if the program has a step that means nothing.
  explicit Evaluator(const Program& program);
  double operator()(const Terms& terms);

 private:
  template <class Value>
  Real run(const Terms& terms, std::vector<Value>& stack);
  // Each takes the instruction's operands that are on the stack, and applies all of its roundings.
  double add_plain(const Instruction& instruction, const double* inner, const Terms& terms) const;
  template <class Value>
  Real add_exactly(const Instruction& instruction, const Value* inner, const Terms& terms) const;
  template <class Value>
  Real add_compensated(const Instruction& instruction, const Value* inner, Real* carries, const Terms& terms) const;
  template <class Value>
  double add_fused(const Instruction& instruction, const Value* inner, const Terms& terms);

  Real leaf_real(Operand leaf, const Terms& terms) const;
  double leaf_double(Operand leaf, const Terms& terms) const;
  bool needs_real(Operand operand) const;

  const Program& program_;
  const Arithmetic& arithmetic_;
  const bool has_scales_;
  bool in_doubles_;      // every node's value is a double
  bool exact_products_;  // and so is every unrounded product
  bool has_carries_ = false;
  std::vector<double> doubles_;
  std::vector<Real> reals_, carries_;
  std::vector<FusedTerm> fused_terms_;
};

}  // namespace fprev
