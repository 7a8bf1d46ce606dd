// Solving a piece without asking about each leaf: by counting, by galloping along runs, and by reuse.
#pragma once
#include <optional>

#include "search/pieces.hpp"

namespace fprev {

class Shortcuts {
 public:
  Shortcuts(Oracle& oracle, Random& random, Pieces& pieces, const Indices& suspects, int32_t leaves)
      : oracle_(oracle), random_(random), pieces_(pieces), locator_(oracle, random, suspects), rank_(leaves, -1) {}

  // Sets of up to this many leaves are cheaper to measure one by one.
  size_t small_size() const { return std::max<size_t>(32, 4 * oracle_.width); }
  // Finds the piece's base and groups.
  void partition(Piece& piece);
  // Whether spot probes agree that `piece` has the tree of the fully solved `source`.
  bool looks_like(const Piece& piece, int32_t source);

 private:
  // Either a leaf below the set's top level, or the closure of a set that is one group.
  struct Verdict {
    int32_t lower_leaf = -1;
    Closure closure = Closure::kUnknown;
  };

  std::optional<Pair> choose_base(const Indices& leaves);
  Verdict judge(int32_t pivot, const Indices& leaves);
  void gallop(int32_t pivot, std::vector<Ref>& groups, Indices& rest);
  size_t find_period(const std::vector<Ref>& groups);
  size_t confirmed_length(int32_t pivot, const Indices& rest, const Indices& firsts);

  Oracle& oracle_;
  Random& random_;
  Pieces& pieces_;
  Locator locator_;
  Indices rank_;  // scratch, by leaf: which predicted group holds it; -1 between uses
};

}  // namespace fprev
