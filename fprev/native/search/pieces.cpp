#include "search/pieces.hpp"

#include <algorithm>

namespace fprev {

Ref Pieces::add(Indices leaves, int32_t outer, Closure closure) {
  if (leaves.empty()) throw Contradiction("a masked term was counted");
  if (leaves.size() == 1) return {Ref::kLeaf, leaves[0]};
  const int32_t first_leaf = leaves[0], size = static_cast<int32_t>(leaves.size());
  uint64_t hash = mix(size);
  for (int32_t leaf : leaves) hash = combine(hash, leaf - first_leaf);
  const bool suspect = std::any_of(suspects_.begin(), suspects_.end(), [&](int32_t leaf) {
    return std::binary_search(leaves.begin(), leaves.end(), leaf);
  });
  pieces_.push_back({std::move(leaves), first_leaf, size, hash, outer, closure, suspect});
  return {static_cast<int32_t>(pieces_.size()) - 1, 0};
}

Indices Pieces::take_new() {
  Indices fresh;
  while (taken_ < static_cast<int32_t>(pieces_.size())) fresh.push_back(taken_++);
  return fresh;
}

bool Pieces::is_suspect(int32_t leaf) const { return std::binary_search(suspects_.begin(), suspects_.end(), leaf); }

Expanded Pieces::expand(Ref top) const {
  Expanded tree;
  std::vector<std::pair<Ref, int32_t>> stack{{top, -1}};
  while (!stack.empty()) {
    auto [ref, parent] = stack.back();
    stack.pop_back();
    if (ref.piece == Ref::kLeaf) {
      tree.leaves.push_back(ref.shift);
      tree.leaf_parents.push_back(parent);
      continue;
    }
    const Piece& piece = pieces_[ref.piece];
    bool shares_parent = piece.closure == Closure::kSiblings && parent >= 0;
    for (auto group = piece.groups.rbegin(); group != piece.groups.rend(); ++group) {
      if (!shares_parent) {
        tree.node_parents.push_back(parent);
        parent = static_cast<int32_t>(tree.node_parents.size()) - 1;
      }
      shares_parent = false;
      stack.push_back({{group->piece, group->shift + ref.shift}, parent});
    }
    stack.push_back({{piece.base.piece, piece.base.shift + ref.shift}, parent});
  }
  return tree;
}

}  // namespace fprev
