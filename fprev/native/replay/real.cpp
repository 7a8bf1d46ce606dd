#include "replay/real.hpp"

#include <algorithm>
#include <cstring>

namespace fprev {
namespace {

constexpr int kTopBit = 125;  // leaves room for a carry

int bit_length(Wide value) {
  const uint64_t high = static_cast<uint64_t>(value >> 64);
  return high ? 128 - __builtin_clzll(high) : 64 - __builtin_clzll(static_cast<uint64_t>(value));
}

int binade(const Real& value) { return value.exponent + bit_length(value.significand) - 1; }

Real special(Real::Kind kind, bool negative) { return {0, 0, negative, kind}; }

Real normalised(Real value) {
  const int shift = kTopBit + 1 - bit_length(value.significand);
  value.significand <<= shift;
  value.exponent -= shift;
  return value;
}

bool directed_away(Mode mode, bool negative) { return mode == (negative ? Mode::kDown : Mode::kUp); }

// To a multiple of 2^exponent.
Real quantise(Real value, int exponent, Mode mode) {
  const int shift = exponent - value.exponent;
  if (shift <= 0) return value;
  const Wide half = Wide{1} << std::min(shift - 1, 127);
  const Wide kept = shift < 128 ? value.significand >> shift : 0;
  const Wide lost = shift < 128 ? value.significand & (2 * half - 1) : 1;
  bool away = lost && directed_away(mode, value.negative);
  if (mode == Mode::kNearestEven) away = lost > half || (lost == half && (kept & 1));
  if (mode == Mode::kNearestAway) away = lost >= half;
  return {kept + away, exponent, value.negative, kept || away ? Real::kFinite : Real::kZero};
}

}  // namespace

Real to_real(double value) {
  uint64_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  const bool negative = bits >> 63;
  const int field = (bits >> 52) & 0x7FF;
  const uint64_t fraction = bits & ((uint64_t{1} << 52) - 1);
  if (field == 0x7FF) return special(fraction ? Real::kNan : Real::kInfinite, negative);
  if (field == 0) return {fraction, -1074, negative, fraction ? Real::kFinite : Real::kZero};
  return {fraction | (uint64_t{1} << 52), field - 1075, negative, Real::kFinite};
}

double to_double(const Real& given) {
  const Real value = round(given, kDouble);
  uint64_t bits = 0;
  if (value.kind == Real::kNan) bits = uint64_t{0xFFF} << 51;
  if (value.kind == Real::kInfinite) bits = uint64_t{0x7FF} << 52;
  if (value.kind == Real::kFinite) {
    const int top = std::max(binade(value), -1022), shift = value.exponent - (top - 52);
    const Wide aligned = shift >= 0 ? value.significand << shift : value.significand >> -shift;
    bits = (static_cast<uint64_t>(top + 1022) << 52) + static_cast<uint64_t>(aligned);
  }
  if (value.negative && value.kind != Real::kNan) bits |= uint64_t{1} << 63;
  double result;
  std::memcpy(&result, &bits, sizeof result);
  return result;
}

Real multiply(const Real& a, const Real& b) {
  const bool negative = a.negative != b.negative;
  const bool zero = a.kind == Real::kZero || b.kind == Real::kZero;
  if (a.kind == Real::kNan || b.kind == Real::kNan) return special(Real::kNan, false);
  if (a.kind == Real::kInfinite || b.kind == Real::kInfinite)
    return special(zero ? Real::kNan : Real::kInfinite, negative);
  if (zero) return special(Real::kZero, negative);
  const int excess = std::max(0, bit_length(a.significand) + bit_length(b.significand) - kTopBit - 1);
  const Wide low = (a.significand & ((Wide{1} << excess) - 1)) * b.significand;
  const Wide product = (a.significand >> excess) * b.significand + (low >> excess);
  const bool sticky = low & ((Wide{1} << excess) - 1);
  return {product | sticky, a.exponent + b.exponent + excess, negative, Real::kFinite};
}

Real add(Real a, Real b, Mode mode) {
  const Real cancelled = special(Real::kZero, mode == Mode::kDown);
  if (a.kind < b.kind) std::swap(a, b);
  if (a.kind == Real::kInfinite && b.kind == Real::kInfinite && a.negative != b.negative)
    return special(Real::kNan, false);
  if (a.kind == Real::kZero) return a.negative == b.negative ? a : cancelled;
  if (a.kind != Real::kFinite || b.kind == Real::kZero) return a;

  a = normalised(a);
  b = normalised(b);
  if (a.exponent < b.exponent || (a.exponent == b.exponent && a.significand < b.significand)) std::swap(a, b);
  const int shift = std::min(a.exponent - b.exponent, 127);
  const Wide smaller = (b.significand >> shift) | ((b.significand & ((Wide{1} << shift) - 1)) != 0);
  a.significand = a.negative == b.negative ? a.significand + smaller : a.significand - smaller;
  return a.significand ? a : cancelled;
}

Real divide(const Real& a, const Real& positive) {
  if (a.kind != Real::kFinite) return a;
  const Real top = normalised(a);
  // Two rounds of long division, since one leaves fewer bits than the widest format has.
  const Wide high = top.significand / positive.significand;
  const int shift = std::min(kTopBit + 1 - bit_length(high), 64);
  const Wide remainder = (top.significand % positive.significand) << shift;
  const Wide quotient = (high << shift) | (remainder / positive.significand) | (remainder % positive.significand != 0);
  return {quotient, top.exponent - shift - positive.exponent, a.negative, Real::kFinite};
}

Real round(Real value, const Rounding& to) {
  if (value.kind == Real::kInfinite && to.padded) return special(Real::kNan, false);
  if (value.kind == Real::kZero && to.plus_zero) return Real();
  if (value.kind != Real::kFinite) return value;
  const int top = binade(value);
  if (top < to.min_exponent && to.flush != Flush::kNever) {
    const bool reaches_normal = to.flush == Flush::kAfterRounding &&
                                binade(quantise(value, top - to.precision + 1, to.mode)) >= to.min_exponent;
    if (!reaches_normal) return special(Real::kZero, value.negative);
  }
  value = quantise(value, std::max(top, to.min_exponent) - to.precision + 1, to.mode);
  if (value.kind == Real::kZero || binade(value) <= to.max_exponent) return value;
  if (to.mode == Mode::kNearestEven || to.mode == Mode::kNearestAway || directed_away(to.mode, value.negative))
    return special(Real::kInfinite, value.negative);
  return {(Wide{1} << to.precision) - 1, to.max_exponent - to.precision + 1, value.negative, Real::kFinite};
}

}  // namespace fprev
