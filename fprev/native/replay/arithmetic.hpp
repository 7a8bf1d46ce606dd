// The native mirror of fprev.model.arithmetic, which documents each field.
#pragma once
#include <optional>
#include <vector>

#include "replay/real.hpp"

namespace fprev {

struct Step {
  std::vector<Rounding> factors, roundings;
  bool plus_zero = false;
};

enum class Scaling : uint8_t { kNone, kMultiply, kDivide };

struct Finish {
  bool plus_zero = false;
  Scaling scaling = Scaling::kNone;
  double constant = 1;
  std::vector<Rounding> roundings;
};

struct Arithmetic {
  std::vector<Rounding> factor_formats;  // one for a sum, two for products
  std::optional<Rounding> bias_format;   // the last leaf is an accumulator or bias
  std::vector<Step> steps;
  Finish finish;
};

// The inputs of one output.
struct Terms {
  const double *x, *y;
  double bias;
};

}  // namespace fprev
