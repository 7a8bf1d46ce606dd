// A program as operations on vectors of outputs, where the host's floats or doubles can do its arithmetic.
//
// Lanes are fast because they leave the rare cases out. An output that meets one is marked, and is then computed again
// by the Evaluator, which defines the result.
#pragma once

#include <climits>

#include "replay/program.hpp"

namespace fprev {

// Past this, a tile's packed factors fit no cache, and outputs are replayed as a list.
constexpr int32_t kMostLeavesInAGrid = 1 << 18;

struct LaneOp {
  enum Kind : uint8_t {
    kBias,   // pushes the bias
    kStart,  // pushes leaf `first`
    kChain,  // adds `count` leaves to the top, `stride` apart
    kLoad,   // pushes the running sum in slot `first`
    kAdd,    // adds the top two
    kFuse,   // gives `stride` values from the top, and `count` of the plan's `products` from `first`, to a unit
    kScale,  // multiplies the top by each rounded scale of `step`, those of the block that has leaf `first`
    // Adds the top two, one of them times the last scale of `leaf_step`, in an FMA. It is the upper if `stride` is 1.
    kAddScaled,
  };
  Kind kind;
  int32_t step, leaf_step, first, stride, count;
};

// A stretch of a running sum that is worked out ahead of the ops.
struct Stretch {
  int32_t slot;
  LaneOp op;  // kStart or kChain
};

struct LanePlan {
  bool wide;  // doubles, not floats
  // In a long sum, strided chains take turns, a stretch at a time, so that each line of the operands is fetched only
  // once.
  std::vector<Stretch> stretches;
  size_t slots = 0;
  std::vector<LaneOp> ops;
  Indices products;
  // Each leaf's step, if any of them rounds its factors.
  Indices leaf_steps;
  size_t stack_size;
  bool has_units = false;
  // Lanes neither flush nor know the range of an unrounded product. That does no harm if every term is a multiple of
  // 2^least_grain, and every product is below 2^most_top.
  int least_grain = INT_MIN, most_top = INT_MAX;
  // Lanes do not add +0. Only a root of zero can show that.
  bool loses_zero_sign = false;

  bool checks_range() const { return least_grain != INT_MIN; }
};

// Nothing, if lanes cannot run the program.
std::optional<LanePlan> plan_lanes(const Program& program);

// Gives a long sum its stretches.
void interleave_strided_chains(const Program& program, LanePlan& plan);

// Whether the host's own operations round in this way.
inline bool is_native(const Rounding& to, bool wide) {
  return to.mode == Mode::kNearestEven && to.precision == (wide ? 53 : 24) && to.max_exponent == (wide ? 1023 : 127) &&
         to.min_exponent == 1 - to.max_exponent;
}

// A unit's aligned products are summed in 32-bit integers, this many at a time.
inline int products_at_once(const Unit& unit) { return 1 << (29 - unit.alignment); }

}  // namespace fprev
