// Check inputs whose power does not fade with n.
//
// In a random input, partial sums grow and their rounding buries a small difference made further down. Here each
// node is instead steered to a coarse value near 2^precision plus a few units, and the root to a few units. Every
// rounding then happens at the same scale, so a difference made at any node reaches the result with fixed odds.
#pragma once
#include "replay/program.hpp"

namespace fprev {

struct Steering {
  int precision;                           // the format under test
  bool rounds;                             // whether nodes exceed 2^precision; if not, the claimed order alone is exact
  bool full_products;                      // whether y has random significands
  int unit_exponent;                       // the unit is 2^unit_exponent
  int coarse_y_exponent, fine_y_exponent;  // y takes these powers of two where x alone lacks the range
};

constexpr int kSteeredAtOnce = 16;

// Where up to kSteeredAtOnce inputs go: a row of floats or doubles for each, written at the program's leaves.
struct Steered {
  void *x, *y;         // a bias goes in x, and a sum has no y
  bool narrow;         // floats, which must hold the program's inputs
  int64_t row_stride;  // leaves room to round the leaves up to a multiple of kSteeredAtOnce
  int count;
  double* totals;  // exact when nothing rounds
};

}  // namespace fprev
