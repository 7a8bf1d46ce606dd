// A tree given by parents: leaves come first, every parent follows its children, and the root is last.
#pragma once
#include <cstddef>
#include <cstdint>
#include <vector>

namespace fprev {

using Indices = std::vector<int32_t>;

struct Span {
  const int32_t *from, *to;
  const int32_t* begin() const { return from; }
  const int32_t* end() const { return to; }
  size_t size() const { return static_cast<size_t>(to - from); }
  int32_t operator[](size_t i) const { return from[i]; }
};

class Topology {
 public:
  // Throws std::invalid_argument unless `parents` is such a tree, with at least two children at each inner node.
  explicit Topology(Indices parents);

  int32_t nodes() const { return static_cast<int32_t>(parents.size()); }
  int32_t root() const { return nodes() - 1; }
  // Of an inner node, by their lowest leaf.
  Span children(int32_t node) const {
    return {child_list.data() + child_start[node - leaves], child_list.data() + child_start[node - leaves + 1]};
  }
  // The child that acts as the running sum: the largest, or the lowest of equals.
  int32_t heaviest_child(int32_t node) const;
  // Each node's number when inner nodes are numbered in post-order. Equal trees then have equal arrays.
  Indices canonical_numbers() const;
  int32_t height() const;
  // Equal for nodes, of any trees, that have the same leaves.
  std::vector<uint64_t> leaf_set_hashes() const;
  // From an inner `node` down its heaviest children to a leaf, both included.
  Indices spine(int32_t node) const;
  // From `node` up to the root, both included.
  Indices path(int32_t node) const;
  // For each node, the nearest node above it that is marked, or -1.
  Indices nearest_marked(const bool* is_marked) const;

  int32_t leaves;
  Indices parents, sizes, first_leaf, last_leaf, child_start, child_list;
};

}  // namespace fprev
