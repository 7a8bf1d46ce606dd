// Parts come from files, so nothing here trusts them.
#include <algorithm>
#include <stdexcept>

#include "tree/fold.hpp"

namespace fprev {
namespace {

constexpr const char* kBadTerm = "the tree uses a term twice, or one that does not exist";

int64_t checked_offset(int64_t offset) {
  if (offset < INT32_MIN || offset > INT32_MAX) throw std::invalid_argument("an offset is out of range");
  return offset;
}

// Calls `visit(addition, offset)` for each, in turn.
template <class Visit>
void for_each_addition(const std::vector<Item>& items, int64_t offset, Visit& visit) {
  for (const Item& item : items) {
    if (item.count <= 0 || item.body.empty()) {
      visit(item, offset);
    } else if (item.body.size() == 1 && !item.body[0].count) {
      for (int64_t round = 0; round < item.count; ++round) visit(item.body[0], offset + round * item.stride);
    } else {
      for (int64_t round = 0; round < item.count; ++round)
        for_each_addition(item.body, checked_offset(offset + round * item.stride), visit);
    }
  }
}

// Numbers the nodes as a canonical tree has them: in post-order, with children in the order of their lowest leaves.
class Unfolder {
 public:
  Unfolder(std::vector<Part> parts, int32_t leaves) : parts_(std::move(parts)), leaves_(leaves) {
    if (parts_.empty() || leaves < 1) throw std::invalid_argument("the tree is empty");
    extents_.resize(parts_.size());
    extents_.back().is_used = true;
    for (size_t part = parts_.size(); part-- > 0;)
      if (!parts_[part].items.empty()) {
        mark_as_used(parts_[part].start, part);
        mark_as_used(parts_[part].items, part);
      }
    for (size_t part = 0; part < parts_.size(); ++part)
      if (extents_[part].is_used && !parts_[part].items.empty()) measure(parts_[part], extents_[part]);
    if (extents_.back().leaves < leaves) throw std::invalid_argument("the tree leaves out some terms");
  }

  int32_t nodes() const { return leaves_ + extents_.back().inner; }

  // Calls `set(node, parent, step)` for every node.
  template <class Set>
  void run(Set set) {
    put({static_cast<int32_t>(parts_.size()) - 1, 0}, 0, leaves_, -1, set);
    while (!pending_.empty()) {
      const Pending next = pending_.back();
      pending_.pop_back();
      expand(next, set);
    }
  }

 private:
  struct Extent {
    bool is_used = false;
    int64_t lowest = 0, leaves = 1;
    int32_t inner = 0;
    int32_t lead = 0;  // the inner nodes that come before those of its start
  };
  struct Pending {
    int32_t part;
    int64_t offset;
    int32_t first_node, parent;
  };

  int64_t lowest(Placed placed, int64_t offset) const { return offset + placed.offset + extents_[placed.part].lowest; }

  void mark_as_used(Placed placed, size_t user) {
    if (placed.part < 0 || static_cast<size_t>(placed.part) >= user)
      throw std::invalid_argument("a part may use only earlier parts");
    extents_[placed.part].is_used |= extents_[user].is_used;
  }

  void mark_as_used(const std::vector<Item>& items, size_t user) {
    for (const Item& item : items) {
      if (item.count > 0 && !item.body.empty()) {
        mark_as_used(item.body, user);
        continue;
      }
      if (item.terms.empty()) throw std::invalid_argument("an addition or a repeat is empty");
      for (Placed term : item.terms) mark_as_used(term, user);
    }
  }

  void sort_terms(std::vector<Item>& items) const {
    for (Item& item : items) {
      if (item.count > 0 && !item.body.empty()) {
        sort_terms(item.body);
        continue;
      }
      item.count = 0;
      std::sort(item.terms.begin(), item.terms.end(), [&](Placed a, Placed b) { return lowest(a, 0) < lowest(b, 0); });
    }
  }

  void measure(Part& part, Extent& into) {
    sort_terms(part.items);
    Extent extent{true, lowest(part.start, 0), extents_[part.start.part].leaves, extents_[part.start.part].inner};
    auto add = [&](const Item& addition, int64_t offset) {
      for (Placed term : addition.terms) {
        const Extent& own = extents_[term.part];
        extent.leaves += own.leaves;
        if (extent.leaves > leaves_ || ++terms_ >= leaves_)
          throw std::invalid_argument("the tree has more terms than its shape");
        extent.inner += own.inner;
        if (lowest(term, offset) < extent.lowest) extent.lead += own.inner;
      }
      extent.lowest = std::min(extent.lowest, lowest(addition.terms[0], offset));
      ++extent.inner;
    };
    for_each_addition(part.items, 0, add);
    checked_offset(extent.lowest);
    into = extent;
  }

  template <class Set>
  void put(Placed placed, int64_t offset, int32_t first_node, int32_t parent, Set& set) {
    const Part& part = parts_[placed.part];
    offset += placed.offset;
    if (!part.items.empty()) return pending_.push_back({placed.part, checked_offset(offset), first_node, parent});
    if (offset < 0 || offset >= leaves_) throw std::invalid_argument(kBadTerm);
    set(static_cast<int32_t>(offset), parent, part.step);
  }

  // The running sum's nodes lie from `front` to `back`. A term goes before those if its lowest leaf does.
  template <class Set>
  void expand(const Pending& at, Set& set) {
    const Part& part = parts_[at.part];
    const int32_t start = at.first_node + extents_[at.part].lead;
    int32_t front = start, back = start + extents_[part.start.part].inner;
    int32_t running = -1, running_step = 0;
    int64_t least = lowest(part.start, at.offset);
    auto add = [&](const Item& addition, int64_t offset) {
      int32_t node = back;
      for (Placed term : addition.terms) {
        if (lowest(term, offset) < least) front -= extents_[term.part].inner;
        else node += extents_[term.part].inner;
      }
      int32_t before = front;
      for (Placed term : addition.terms) {
        int32_t& next = lowest(term, offset) < least ? before : back;
        put(term, offset, next, node, set);
        next += extents_[term.part].inner;
      }
      if (running < 0) put(part.start, at.offset, start, node, set);
      else set(running, node, running_step);
      least = std::min(least, lowest(addition.terms[0], offset));
      running = back++;
      running_step = addition.step;
    };
    for_each_addition(part.items, at.offset, add);
    set(running, at.parent, running_step);
  }

  std::vector<Part> parts_;
  const int32_t leaves_;
  int64_t terms_ = 0;  // of each part once. They are all in the tree, so that bounds the work
  std::vector<Extent> extents_;
  std::vector<Pending> pending_;
};

}  // namespace

void unfold(std::vector<Part> parts, int32_t leaves, const std::function<NodeArrays(int32_t)>& allocate) {
  constexpr int32_t kUnused = -2;
  Unfolder unfolder(std::move(parts), leaves);
  const NodeArrays arrays = allocate(unfolder.nodes());
  std::fill_n(arrays.parents, leaves, kUnused);
  unfolder.run([=](int32_t node, int32_t parent, int32_t step) {
    if (node < leaves && arrays.parents[node] != kUnused) throw std::invalid_argument(kBadTerm);
    arrays.parents[node] = parent;
    arrays.steps[node] = step;
  });
}

bool unfolds_to(std::vector<Part> parts, int32_t leaves, int32_t nodes, const int32_t* parents, const int32_t* steps) {
  struct Differs {};
  Unfolder unfolder(std::move(parts), leaves);
  if (unfolder.nodes() != nodes) return false;
  try {
    unfolder.run([=](int32_t node, int32_t parent, int32_t step) {
      if (parents[node] != parent || (steps && steps[node] != step)) throw Differs{};
    });
  } catch (const Differs&) {
    return false;
  }
  return true;
}

}  // namespace fprev
