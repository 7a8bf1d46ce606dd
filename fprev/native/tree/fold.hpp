// A tree as a short program: subtrees that are shifted copies are stated once, and runs become loops.
#pragma once
#include <vector>

#include "tree/topology.hpp"

namespace fprev {

struct Placed {
  int32_t part, offset;
};

// One addition to the running sum (count == 0), or `count` rounds of `body`, each `stride` further along.
struct Item {
  int32_t step = 0;
  std::vector<Placed> terms;
  int32_t count = 0, stride = 0;
  std::vector<Item> body;
};

// A leaf (no items), or a running sum that begins with `start`. A part uses only earlier parts.
struct Part {
  int32_t step = 0;
  Placed start{0, 0};
  std::vector<Item> items;
};

// For each node, the first node whose subtree is a shifted copy of its own, steps included.
Indices find_originals(const Topology& tree, const Indices& steps);

// `steps` labels each node. The last part is the whole tree.
std::vector<Part> fold(const Topology& tree, const Indices& steps);

struct Unfolded {
  Indices parents, steps;
};

// Throws std::invalid_argument unless the parts use each of `leaves` leaves exactly once.
Unfolded unfold(const std::vector<Part>& parts, int32_t leaves);

}  // namespace fprev
