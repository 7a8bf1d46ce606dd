// Floating-point arithmetic in integers: any format, any rounding, and no dependence on the host's settings.
#pragma once
#include <cstdint>

namespace fprev {

enum class Mode : uint8_t { kNearestEven, kNearestAway, kTowardZero, kUp, kDown };

// x86 decides that a result is tiny after rounding it to full precision, Arm before.
enum class Flush : uint8_t { kNever, kAfterRounding, kBeforeRounding };

struct Rounding {
  int precision, min_exponent, max_exponent;
  Mode mode;
  Flush flush;
  bool padded = false, plus_zero = false;
};

constexpr Rounding kDouble{53, -1022, 1023, Mode::kNearestEven, Flush::kNever};

constexpr int kWidestPrecision = 113;

__extension__ typedef unsigned __int128 Wide;

// A finite value is significand * 2^exponent.
struct Real {
  enum Kind : uint8_t { kZero, kFinite, kInfinite, kNan };
  Wide significand = 0;
  int exponent = 0;
  bool negative = false;
  Kind kind = kZero;
};

Real to_real(double value);
double to_double(const Real& value);
// These keep a sticky bit far below any format's last, so one `round` of them is correctly rounded.
// The second operand of a product or a quotient is a double, and a product of two doubles is exact.
Real add(Real a, Real b, Mode mode);
Real multiply(const Real& a, const Real& b);
Real divide(const Real& a, const Real& positive);
Real round(Real value, const Rounding& to);

}  // namespace fprev
