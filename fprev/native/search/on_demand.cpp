#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_map>

#include "search/search.hpp"
#include "search/shortcuts.hpp"

namespace fprev {
namespace {

constexpr size_t kLeastCapacityForGuesses = 60;  // samples any smaller say too little
constexpr int32_t kFlatStreak = 6;

class Search {
 public:
  Search(Oracle& oracle, int32_t leaves, uint64_t seed, bool may_guess, const Indices& suspects)
      : oracle_(oracle),
        leaves_(leaves),
        may_guess_(may_guess && oracle.capacity >= kLeastCapacityForGuesses),
        random_(seed),
        pieces_(suspects),
        shortcuts_(oracle, random_, pieces_, suspects, leaves) {}

  Found run() {
    Indices all(leaves_);
    std::iota(all.begin(), all.end(), 0);
    const Ref top = pieces_.add(std::move(all), -1, Closure::kWhole);
    solve_new_pieces();
    // Smallest first: by then, everything under a copy's source is solved.
    while (!copies_.empty()) {
      const auto [index, source] = copies_.begin()->second;
      copies_.erase(copies_.begin());
      resolve_copy(index, source);
      solve_new_pieces();
    }
    return {to_parents(pieces_.expand(top)), guessed_};
  }

 private:
  void solve_new_pieces() {
    for (Indices fresh; !(fresh = pieces_.take_new()).empty();) {
      fresh.erase(std::remove_if(fresh.begin(), fresh.end(), [&](int32_t index) { return defer_as_copy(index); }),
                  fresh.end());
      solve(fresh);
    }
    find_closures();
  }

  bool reuse_pays() const { return refuted_copies_ <= 1 + accepted_copies_ / 2; }

  bool defer_as_copy(int32_t index) {
    const Piece& piece = pieces_[index];
    const size_t least_size = std::max<size_t>(12, oracle_.width);
    if (!may_guess_ || piece.suspect || static_cast<size_t>(piece.size) <= least_size || !reuse_pays()) return false;
    const auto [source, is_first] = sources_.emplace(piece.shape, index);
    if (!is_first) copies_.emplace(piece.size, std::pair{index, source->second});
    return !is_first;
  }

  void resolve_copy(int32_t index, int32_t source) {
    Piece& piece = pieces_[index];
    if (!reuse_pays() || !shortcuts_.looks_like(piece, source)) {
      ++refuted_copies_;
      return solve({index});
    }
    ++accepted_copies_;
    guessed_ = true;
    const int32_t shift = piece.first - pieces_[source].first;
    piece.base = pieces_[source].base;
    piece.groups = pieces_[source].groups;
    piece.base.shift += shift;
    for (Ref& group : piece.groups) group.shift += shift;
    mark_solved(index);
  }

  void solve(const Indices& indices) {
    Indices measured;
    std::vector<LevelQuestion> questions;
    for (int32_t index : indices) {
      Piece& piece = pieces_[index];
      if (may_guess_ && piece.leaves.size() > shortcuts_.small_size()) {
        guessed_ = true;
        shortcuts_.partition(piece);
        mark_solved(index);
        continue;
      }
      const auto pivot = piece.leaves.begin() + random_.below(piece.leaves.size());
      piece.base = {Ref::kLeaf, *pivot};
      piece.leaves.erase(pivot);
      questions.push_back(
          {piece.base.shift, std::move(piece.leaves), piece.closure == Closure::kUnknown ? piece.outer : -1});
      measured.push_back(index);
    }
    std::vector<Levels> answers = find_levels(oracle_, random_, std::move(questions));
    for (size_t i = 0; i < measured.size(); ++i) {
      Piece& piece = pieces_[measured[i]];
      if (piece.closure == Closure::kUnknown) piece.closure = answers[i].closure;
      for (Indices& group : answers[i].groups)
        piece.groups.push_back(pieces_.add(std::move(group), piece.base.shift, Closure::kUnknown));
      mark_solved(measured[i]);
    }
  }

  void mark_solved(int32_t index) {
    Piece& piece = pieces_[index];
    piece.leaves = Indices();
    if (piece.closure == Closure::kUnknown) unclosed_.push_back(index);
    if (piece.base.piece != Ref::kLeaf || piece.groups.size() > 1 || piece.size <= kWidestNode) return;
    if (piece.flat_streak >= kFlatStreak)
      throw Contradiction("hundreds of terms meet in one step, as if they were sorted or scaled together");
    pieces_[piece.groups[0].piece].flat_streak = piece.flat_streak + 1;
  }

  void find_closures() {
    std::vector<Probe> probes;
    for (int32_t index : unclosed_) {
      const Piece& piece = pieces_[index];
      probes.push_back({{pieces_.first(piece.base), pieces_.first(piece.groups.back())}, make_live({piece.outer})});
    }
    const Indices outside = oracle_.ask(probes);
    for (size_t i = 0; i < unclosed_.size(); ++i)
      pieces_[unclosed_[i]].closure = outside[i] ? Closure::kWhole : Closure::kSiblings;
    unclosed_.clear();
  }

  Indices to_parents(const Expanded& tree) const {
    const int32_t root = leaves_ + static_cast<int32_t>(tree.node_parents.size()) - 1;
    auto renumber = [&](int32_t node) { return node < 0 ? -1 : root - node; };
    Indices parents(root + 1, -1);
    for (size_t i = 0; i < tree.leaves.size(); ++i) parents.at(tree.leaves[i]) = renumber(tree.leaf_parents[i]);
    for (size_t node = 0; node < tree.node_parents.size(); ++node)
      parents[root - node] = renumber(tree.node_parents[node]);
    return parents;
  }

  Oracle& oracle_;
  const int32_t leaves_;
  const bool may_guess_;
  Random random_;
  Pieces pieces_;
  Shortcuts shortcuts_;
  bool guessed_ = false;
  int accepted_copies_ = 0, refuted_copies_ = 0;
  std::unordered_map<uint64_t, int32_t> sources_;               // by shape
  std::multimap<int32_t, std::pair<int32_t, int32_t>> copies_;  // by size: a piece and its likely source
  Indices unclosed_;
};

}  // namespace

Found search_on_demand(Oracle& oracle, int32_t leaves, uint64_t seed, bool may_guess, const Indices& suspects) {
  return Search(oracle, leaves, seed, may_guess, suspects).run();
}

}  // namespace fprev
