// Correct rounding with the host's doubles in the common cases; everything else goes to Real.
// These need a DefaultEnvironment.
#pragma once
#include <cmath>
#include <cstring>

#include "replay/real.hpp"

namespace fprev {

inline uint64_t bits_of(double value) {
  uint64_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

inline double from_bits(uint64_t bits) {
  double value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// floor(log2 |value|) of a normal double.
inline int exponent_of(double value) { return static_cast<int>((bits_of(value) >> 52) & 0x7FF) - 1023; }

inline double power_of_two(int exponent) { return from_bits(static_cast<uint64_t>(exponent + 1023) << 52); }

inline bool fits_double(const Rounding& format) {
  return format.precision <= 53 && format.min_exponent >= -1022 && format.max_exponent <= 1023;
}

// Whether rounding `value` can meet neither end of the format's range.
inline bool well_inside(double value, const Rounding& format) {
  return exponent_of(value) > format.min_exponent && exponent_of(value) < format.max_exponent;
}

inline double round_double(double value, const Rounding& to) {
  if (well_inside(value, to) && (to.mode == Mode::kNearestEven || to.mode == Mode::kTowardZero)) {
    if (to.precision >= 53) return value;
    const int lost = 53 - to.precision;
    const uint64_t bits = bits_of(value), low = (uint64_t{1} << lost) - 1;
    return from_bits((to.mode == Mode::kTowardZero ? bits : bits + (low >> 1) + ((bits >> lost) & 1)) & ~low);
  }
  if (value == 0) return to.plus_zero ? 0.0 : value;
  return to_double(round(to_real(value), to));
}

inline double add_doubles(double a, double b, const Rounding& to) {
  const double sum = a + b;
  if (to.mode == Mode::kNearestEven && (sum == 0 || well_inside(sum, to))) {
    const double b_part = sum - a;
    const bool exact = (a - (sum - b_part)) + (b - b_part) == 0;
    // An inexact sum misleads a second rounding only if it has landed on one of its ties.
    if (exact || to.precision == 53 || (to.precision < 52 && bits_of(sum) << (to.precision + 12) != 0))
      return round_double(sum, to);
  }
  return to_double(round(add(to_real(a), to_real(b), to.mode), to));
}

}  // namespace fprev
