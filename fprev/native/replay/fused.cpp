#include "replay/fused.hpp"

#include <algorithm>

#include "replay/doubles.hpp"

namespace fprev {
namespace {

constexpr int kNoExponent = -900;  // below that of any term

struct Aligned {
  double sum = 0;
  int exponent = kNoExponent;
};

// To a multiple of 2^exponent.
double cut(double value, int exponent, Mode mode) {
  const double scaled = value * power_of_two(-exponent), quantum = power_of_two(exponent);
  switch (mode) {
    case Mode::kTowardZero: return static_cast<double>(static_cast<int64_t>(scaled)) * quantum;
    case Mode::kNearestEven: return std::nearbyint(scaled) * quantum;
    case Mode::kNearestAway: return std::round(scaled) * quantum;
    case Mode::kUp: return std::ceil(scaled) * quantum;
    default: return std::floor(scaled) * quantum;
  }
}

template <class Takes>
Aligned align(const Unit& unit, const FusedTerm* terms, size_t count, Takes takes) {
  Aligned result{0, unit.floor.value_or(kNoExponent)};
  for (size_t i = 0; i < count; ++i)
    if (terms[i].value != 0 && takes(terms[i])) result.exponent = std::max(result.exponent, terms[i].exponent);
  for (size_t i = 0; i < count; ++i)
    if (takes(terms[i])) result.sum += cut(terms[i].value, result.exponent - unit.alignment, unit.mode);
  return result;
}

// Products of one run are neighbours, and share their scales and so their exponent.
size_t add_up_runs(int run, FusedTerm* terms, size_t count) {
  size_t kept = 0;
  for (size_t i = 0; i < count; ++i) {
    const bool joins =
        kept && terms[i].leaf >= 0 && terms[kept - 1].leaf >= 0 && terms[kept - 1].leaf / run == terms[i].leaf / run;
    if (joins) terms[kept - 1].value += terms[i].value;
    else terms[kept++] = terms[i];
  }
  return kept;
}

double aligned_sum(const Unit& unit, const FusedTerm* terms, size_t count) {
  auto early = [&](const FusedTerm& term) { return !unit.late || term.leaf >= 0; };
  Aligned first;
  if (unit.odd_even) {
    const Aligned even =
        align(unit, terms, count, [&](const FusedTerm& term) { return early(term) && term.leaf % 2 == 0; });
    const Aligned odd =
        align(unit, terms, count, [&](const FusedTerm& term) { return early(term) && term.leaf % 2 != 0; });
    first.exponent = std::max(even.exponent, odd.exponent);
    for (double sum : {even.sum, odd.sum}) first.sum += cut(sum, first.exponent - unit.alignment, *unit.odd_even);
  } else {
    first = align(unit, terms, count, early);
  }
  if (!unit.late) return first.sum;

  const Merge& merge = *unit.late;
  int exponent = first.exponent;
  for (size_t i = 0; i < count; ++i)
    if (!early(terms[i]) && terms[i].value != 0) exponent = std::max(exponent, terms[i].exponent);
  double sum = cut(first.sum, exponent - merge.sum_bits, merge.mode);
  for (size_t i = 0; i < count; ++i)
    if (!early(terms[i]) && !(merge.drops_beyond && exponent - terms[i].exponent > *merge.drops_beyond))
      sum += cut(terms[i].value, exponent - merge.accumulator_bits, merge.mode);
  return sum;
}

}  // namespace

double fuse(const Step& step, FusedTerm* terms, size_t count) {
  const Unit& unit = *step.unit;
  const Rounding& to = step.roundings[0];
  double plain = -0.0;  // settles infinities, NaN, and a sum of nothing but -0
  for (size_t i = 0; i < count; ++i) {
    if (unit.product_limit && terms[i].leaf >= 0 && exponent_of(terms[i].value) >= *unit.product_limit)
      terms[i].value *= INFINITY;
    plain += terms[i].value;
  }
  if (!std::isfinite(plain)) return plain;
  if (unit.run > 1) count = add_up_runs(unit.run, terms, count);

  const double sum = aligned_sum(unit, terms, count);
  if (sum == 0) return plain == 0 && !step.plus_zero ? plain : 0.0;
  if (unit.overflows_to_infinity && exponent_of(sum) > to.max_exponent) return sum * INFINITY;
  return round_double(sum, to);
}

}  // namespace fprev
