// Runs a program on the inputs of one output.
#pragma once
#include "replay/program.hpp"

namespace fprev {

// Holds scratch space, so each thread needs its own, and a DefaultEnvironment.
class Evaluator {
 public:
  explicit Evaluator(const Program& program);
  double operator()(const Terms& terms) { return in_doubles_ ? run_doubles(terms) : run_reals(terms); }

 private:
  double run_doubles(const Terms& terms);
  double run_reals(const Terms& terms);
  double factor(double value, const Step& step, size_t which) const;
  Real leaf_real(Operand leaf, const Terms& terms) const;
  double leaf_double(Operand leaf, const Terms& terms) const;
  bool needs_real(Operand operand) const;
  double add_wide_products(const Instruction& instruction, const double* inner, const Terms& terms) const;
  double finish(Real total) const;

  const Program& program_;
  bool in_doubles_;      // every node's value is a double
  bool exact_products_;  // and so is every unrounded product
  std::vector<double> doubles_;
  std::vector<Real> reals_;
};

}  // namespace fprev
