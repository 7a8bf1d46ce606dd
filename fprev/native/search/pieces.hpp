// The tree under construction. A piece is a set of leaves; once solved, it is a base and the groups that join it.
#pragma once
#include <deque>

#include "search/levels.hpp"

namespace fprev {

// A piece moved along by `shift`, or the single leaf `shift`.
struct Ref {
  static constexpr int32_t kLeaf = -1;
  int32_t piece, shift;
};

struct Piece {
  Indices leaves;  // dropped once solved
  int32_t first, size;
  uint64_t shape;  // equal for sets that are shifted copies
  int32_t outer;   // the pivot that this is a group of
  Closure closure;
  bool suspect;             // holds a leaf at which an earlier guess failed
  int32_t flat_streak = 0;  // pivots in a row that were children of this piece's top node
  Ref base{};
  std::vector<Ref> groups = {};
};

// A solved piece in full: its leaves in depth-first order, and inner nodes numbered from the top.
struct Expanded {
  Indices leaves, leaf_parents, node_parents;
};

class Pieces {
 public:
  explicit Pieces(const Indices& suspects) : suspects_(suspects) {}

  Ref add(Indices leaves, int32_t outer, Closure closure);
  Piece& operator[](int32_t index) { return pieces_[index]; }
  // The pieces added since the last call.
  Indices take_new();

  int32_t first(Ref ref) const { return ref.shift + (ref.piece == Ref::kLeaf ? 0 : pieces_[ref.piece].first); }
  uint64_t shape(Ref ref) const { return ref.piece == Ref::kLeaf ? 0 : pieces_[ref.piece].shape; }
  bool is_suspect(int32_t leaf) const;
  Expanded expand(Ref top) const;

 private:
  const Indices& suspects_;
  std::deque<Piece> pieces_;  // a deque keeps references valid as it grows
  int32_t taken_ = 0;
};

}  // namespace fprev
