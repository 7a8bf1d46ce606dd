// One step of a matrix unit: align the terms to the largest exponent, cut them there, add exactly, round once.
#pragma once
#include "replay/arithmetic.hpp"

namespace fprev {

// Beyond this, an aligned sum might not fit a double.
constexpr int kMostAlignment = 40;

struct FusedTerm {
  double value;
  int exponent;  // as the unit sees it
  int32_t leaf;  // of a product, or -1 for an accumulator
};

// Applies the step's first rounding. May change `terms`. Needs a DefaultEnvironment.
double fuse(const Step& step, FusedTerm* terms, size_t count);

}  // namespace fprev
