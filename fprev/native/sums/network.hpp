// Plain sums as bundles of running sums that advance side by side, reading their terms where they lie.
//
// A library's own lanes become bundles, so even a lone sum fills the vectors. Outputs that begin alike, as in a scan,
// share those additions.
#pragma once

#include "products/product.hpp"

namespace fprev {

// What a running sum takes. A term is an element of x, times any of y.
enum class Addend : uint8_t { kSlot, kTerm, kFusedTerm };

// `width` running sums. Sum i begins as the addend at `start + i * start_apart`, takes `count` more, `stride` apart
// from `first + i * apart`, and is left in `slot + i`.
struct Bundle {
  Addend start_kind, kind;
  int32_t start, first, stride, count;
  int32_t slot = 0, width = 1, start_apart = 0, apart = 0;

  // Each sum then begins as the one before it.
  bool is_scan() const { return start_kind == Addend::kSlot && start == slot - 1 && start_apart == 1; }
};

struct Network {
  // Slot 0 holds -0, the sum of no terms.
  static constexpr int32_t kEmptySlot = 0;

  bool wide;  // it adds doubles, not floats
  std::vector<Bundle> bundles;
  int32_t slots = 1;
  Indices outputs;    // their slots
  int32_t reach = 0;  // no term lies this far on
  double additions = 0;
};

// `places` has a line for each output, with the place of each of its leaves, or a negative number if it lacks one.
// With none, there is one output, and each leaf's place is its number. The plan must have no bias.
Network network_of(const PlainPlan& plan, const int32_t* places = nullptr, size_t outputs = 1);

}  // namespace fprev
