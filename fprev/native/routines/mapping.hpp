// A routine over whole arrays: its first results are stored, and any others are added up along some axes.
#pragma once

#include "memory/strided.hpp"
#include "routines/routine.hpp"

namespace fprev {

// Each total is one chain of float64 additions from +0, in the order of the indices. So no layout, thread or vector
// width shows in it, and neither do terms that are zero.
struct Mapping {
  // The totals have size 1 along the axes that are summed. Each is divided by `divisor`.
  Mapping(const Routine& routine, const std::vector<View>& arguments, const std::vector<View>& results,
          const std::vector<View>& totals, double divisor);

  const Routine& routine;
  std::vector<Strided> arguments, results, totals;
  int64_t rows, length;  // a row has the terms of one total; with no totals, `length` is 1
  // Whether the flat order has all rows' first terms, then their second terms, and so on.
  bool goes_across;
  double divisor;
};

}  // namespace fprev
