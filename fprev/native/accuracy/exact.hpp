// Sums of products without any rounding.
#pragma once

#include "replay/arithmetic.hpp"

namespace fprev {

struct ExactSum {
  double high, low;  // their sum is the scaled total, to 106 bits. With a term that is not finite, `low` is NaN
  double magnitude;  // the scaled sum of the terms' magnitudes
};

// Of `length` terms and the bias, times `multiplier` over `divisor`. Needs a DefaultEnvironment.
ExactSum sum_exactly(const Terms& terms, size_t length, double multiplier, double divisor);

}  // namespace fprev
