// A tree as a short program: subtrees that are shifted copies are stated once, and runs become loops.
#pragma once
#include <functional>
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

struct NodeArrays {
  int32_t *parents, *steps;
};

// Fills arrays that `allocate` makes for so many nodes, which it numbers as Topology::canonical_numbers does.
// Throws std::invalid_argument unless the parts use each of `leaves` leaves exactly once.
void unfold(std::vector<Part> parts, int32_t leaves, const std::function<NodeArrays(int32_t)>& allocate);

// Whether it would give these parents, and any steps. That takes no memory.
bool unfolds_to(std::vector<Part> parts, int32_t leaves, int32_t nodes, const int32_t* parents, const int32_t* steps);

}  // namespace fprev
