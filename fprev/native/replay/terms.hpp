// What a leaf reads from the inputs of one output.
#pragma once

#include <algorithm>

#include "replay/doubles.hpp"
#include "replay/program.hpp"

namespace fprev {

inline double factor(double value, const Step& step, size_t which) {
  return which < step.factors.size() ? round_double(value, step.factors[which]) : value;
}

inline double block_scale(const Arithmetic& arithmetic, Operand leaf, const Terms& terms) {
  const int32_t block = leaf.source / arithmetic.block;
  return terms.x_scales[block] * terms.y_scales[block];
}

// As a unit that does not normalise its products sees it.
inline int product_exponent(const Arithmetic& arithmetic, Operand leaf, const Unit& unit, const Terms& terms) {
  const Step& step = arithmetic.steps[leaf.step];
  int exponent = 0;
  if (arithmetic.block)
    for (const double* scales : {terms.x_scales, terms.y_scales})
      exponent += std::max(exponent_of(scales[leaf.source / arithmetic.block]), arithmetic.least_scale_exponent);
  for (size_t which = 0; which < arithmetic.factor_formats.size() && unit.run == 1; ++which) {
    const Rounding& format = which < step.factors.size() ? step.factors[which] : arithmetic.factor_formats[which];
    const int own = exponent_of(factor((which ? terms.y : terms.x)[leaf.source], step, which));
    exponent += unit.normalises_subnormals ? own : std::max(own, format.min_exponent);
  }
  return exponent;
}

}  // namespace fprev
