// The most that one output of a program can lie from the exact result.
//
// Each node holds its exact partial sum, and a radius around it within which the computed one lies. A rounding widens
// the radius by its worst error anywhere in that interval, unless the value is known and needs no rounding.
#pragma once

#include "replay/program.hpp"

namespace fprev {

struct Ball {
  double value = 0, doubt = 0;     // the exact sum lies within `doubt` of `value`
  double radius = 0;               // the computed sum, less any carry, lies within this of the exact one
  double carry = 0;                // the most that a compensated sum's carry can be
  const Rounding* held = nullptr;  // the format that the computed sum is in, if any
};

// Holds scratch space, so each thread needs its own, and a DefaultEnvironment. The program must be valid.
class Bounder {
 public:
  // `scale_doubt` is the relative error of the program's final constant.
  Bounder(const Program& program, double scale_doubt) : program_(program), scale_doubt_(scale_doubt) {}
  // Infinite if an overflow is possible, or a term is not finite.
  double operator()(const Terms& terms);

 private:
  Ball leaf(Operand operand, const Terms& terms) const;
  double cut_error(const Instruction& instruction, const Ball* operands, const Terms& terms) const;

  const Program& program_;
  const double scale_doubt_;
  std::vector<Ball> stack_;
};

}  // namespace fprev
