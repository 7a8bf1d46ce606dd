// Parts come from files, so nothing here trusts them.
#include <algorithm>
#include <stdexcept>

#include "tree/fold.hpp"

namespace fprev {
namespace {

class Unfolder {
 public:
  Unfolder(const std::vector<Part>& parts, int32_t leaves) : parts_(parts), leaves_(leaves), used_(leaves) {}

  Unfolded run() {
    result_.steps.resize(leaves_);
    result_.parents.assign(leaves_, -1);
    pending_.push_back({static_cast<int32_t>(parts_.size()) - 1, 0, -1});
    while (!pending_.empty()) {
      const Pending next = pending_.back();
      pending_.pop_back();
      expand(next);
    }
    if (std::find(used_.begin(), used_.end(), false) != used_.end())
      throw std::invalid_argument("the tree leaves out some terms");
    // Inner nodes were made from the root down.
    const int32_t mirror = leaves_ + static_cast<int32_t>(result_.parents.size()) - 1;
    for (int32_t& parent : result_.parents)
      if (parent >= 0) parent = mirror - parent;
    std::reverse(result_.parents.begin() + leaves_, result_.parents.end());
    std::reverse(result_.steps.begin() + leaves_, result_.steps.end());
    return std::move(result_);
  }

 private:
  struct Pending {
    int32_t part;
    int64_t offset;
    int32_t parent;
  };

  void expand(Pending at) {
    const Part& part = parts_[at.part];
    if (part.items.empty()) {
      if (at.offset < 0 || at.offset >= leaves_ || used_[at.offset])
        throw std::invalid_argument("the tree uses a term twice, or one that does not exist");
      used_[at.offset] = true;
      result_.parents[at.offset] = at.parent;
      result_.steps[at.offset] = part.step;
      return;
    }
    const int32_t lowest = add_nodes(part.items, at);
    push(part.start, {at.part, at.offset, lowest});
  }

  // Makes the items' nodes, last first, and returns the lowest.
  int32_t add_nodes(const std::vector<Item>& items, Pending at) {
    for (auto item = items.rbegin(); item != items.rend(); ++item) {
      if (item->count > 0 && !item->body.empty()) {
        for (int64_t round = item->count; round-- > 0;)
          at.parent = add_nodes(item->body, {at.part, bounded(at.offset + round * item->stride), at.parent});
        continue;
      }
      if (item->terms.empty()) throw std::invalid_argument("an addition or a repeat is empty");
      result_.parents.push_back(at.parent);
      result_.steps.push_back(item->step);
      at.parent = static_cast<int32_t>(result_.parents.size()) - 1;
      for (Placed term : item->terms) {
        if (++promised_leaves_ > leaves_) throw std::invalid_argument("the tree has more terms than its shape");
        push(term, at);
      }
    }
    return at.parent;
  }

  void push(Placed placed, Pending user) {
    if (placed.part < 0 || placed.part >= user.part) throw std::invalid_argument("a part may use only earlier parts");
    pending_.push_back({placed.part, bounded(user.offset + placed.offset), user.parent});
  }

  static int64_t bounded(int64_t offset) {
    if (offset < INT32_MIN || offset > INT32_MAX) throw std::invalid_argument("an offset is out of range");
    return offset;
  }

  const std::vector<Part>& parts_;
  const int32_t leaves_;
  int32_t promised_leaves_ = 1;
  std::vector<bool> used_;
  std::vector<Pending> pending_;
  Unfolded result_;
};

}  // namespace

Unfolded unfold(const std::vector<Part>& parts, int32_t leaves) {
  if (parts.empty() || leaves < 1) throw std::invalid_argument("the tree is empty");
  return Unfolder(parts, leaves).run();
}

}  // namespace fprev
