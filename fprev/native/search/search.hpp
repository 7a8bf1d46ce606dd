// Recovering a summation tree from an oracle. Both searches throw Contradiction when no tree fits.
#pragma once
#include "search/oracle.hpp"

namespace fprev {

// A node with k leaves costs k^2/2 probes, and no adder has more than a few dozen inputs.
constexpr int32_t kWidestNode = 256;

struct Found {
  Indices parents;
  bool guessed;  // some part was inferred rather than measured, so the tree must be checked
};

// The on-demand search. No guess is made about a set that holds one of the ascending `suspects`.
Found search_on_demand(Oracle& oracle, int32_t leaves, uint64_t seed, bool may_guess, const Indices& suspects);

// Measures the size of the LCA of every pair, and merges by rising size.
Found search_all_pairs(Oracle& oracle, int32_t leaves);

}  // namespace fprev
