#include "tree/fold.hpp"

#include <algorithm>

#include "random.hpp"

namespace fprev {
namespace {

constexpr size_t kLongestBody = 64;

int32_t anchor(const Item& item) { return item.count ? anchor(item.body[0]) : item.terms[0].offset; }

bool is_shifted(const Item& a, const Item& b, int32_t shift) {
  return a.step == b.step && a.count == b.count && a.stride == b.stride &&
         std::equal(a.terms.begin(), a.terms.end(), b.terms.begin(), b.terms.end(),
                    [&](Placed x, Placed y) { return x.part == y.part && x.offset + shift == y.offset; }) &&
         std::equal(a.body.begin(), a.body.end(), b.body.begin(), b.body.end(),
                    [&](const Item& x, const Item& y) { return is_shifted(x, y, shift); });
}

// Appends an addition, extending a run as it goes, so that a long chain never exists as a list.
void append(std::vector<Item>& items, const Item& item) {
  const size_t size = items.size();
  if (size && items.back().count) {
    Item& run = items.back();
    if (is_shifted(run.body[0], item, run.count * run.stride)) {
      ++run.count;
      return;
    }
  } else if (size >= 2 && !items[size - 2].count) {
    const int32_t stride = anchor(item) - anchor(items.back());
    if (is_shifted(items.back(), item, stride) && is_shifted(items[size - 2], items.back(), stride)) {
      items.pop_back();
      items.back() = Item{0, {}, 3, stride, {items.back()}};
      return;
    }
  }
  items.push_back(item);
}

// Wraps sequences of items that repeat. Returns whether it found any.
bool wrap_repeats(std::vector<Item>& items) {
  std::vector<Item> result;
  for (size_t at = 0; at < items.size();) {
    size_t best_period = 1, best_count = 1;
    for (size_t period = 1; period <= kLongestBody && at + 2 * period <= items.size(); ++period) {
      const int32_t stride = anchor(items[at + period]) - anchor(items[at]);
      size_t end = at + period;
      while (end < items.size() && is_shifted(items[end - period], items[end], stride)) ++end;
      const size_t count = (end - at) / period;
      const bool shortens = count >= 3 || (count == 2 && (period > 2 || items[at].count));
      if (shortens && count * period > best_count * best_period) best_period = period, best_count = count;
    }
    if (best_count == 1) {
      result.push_back(std::move(items[at]));
    } else {
      const int32_t stride = anchor(items[at + best_period]) - anchor(items[at]);
      result.push_back(Item{
          0, {}, static_cast<int32_t>(best_count), stride, {items.begin() + at, items.begin() + at + best_period}});
    }
    at += best_count * best_period;
  }
  const bool shorter = result.size() < items.size();
  items = std::move(result);
  return shorter;
}

}  // namespace

Indices find_originals(const Topology& tree, const Indices& steps) {
  Indices original(tree.nodes());
  auto offset = [&](int32_t child) { return tree.first_leaf[child] - tree.first_leaf[tree.parents[child]]; };
  auto same = [&](int32_t a, int32_t b) {
    if (steps[a] != steps[b] || tree.sizes[a] != tree.sizes[b]) return false;
    if (a < tree.leaves) return true;
    const Span left = tree.children(a), right = tree.children(b);
    return std::equal(left.begin(), left.end(), right.begin(), right.end(),
                      [&](int32_t x, int32_t y) { return original[x] == original[y] && offset(x) == offset(y); });
  };
  size_t slots = 4;
  while (slots < static_cast<size_t>(tree.nodes()) * 5 / 4 + 1) slots *= 2;
  Indices table(slots, -1);
  for (int32_t node = 0; node < tree.nodes(); ++node) {
    uint64_t hash = mix(steps[node]);
    if (node >= tree.leaves)
      for (int32_t child : tree.children(node)) hash = combine(combine(hash, original[child]), offset(child));
    size_t slot = hash & (slots - 1);
    while (table[slot] >= 0 && !same(table[slot], node)) slot = (slot + 1) & (slots - 1);
    if (table[slot] < 0) table[slot] = node;
    original[node] = table[slot];
  }
  return original;
}

std::vector<Part> fold(const Topology& tree, const Indices& steps) {
  const Indices original = find_originals(tree, steps);
  // A subtree stays inside its parent's part if its only use is as that parent's running sum.
  std::vector<uint8_t> uses(tree.nodes(), 0);
  uses[tree.root()] = 2;
  for (int32_t node = tree.leaves; node < tree.nodes(); ++node) {
    if (original[node] != node) continue;
    const int32_t running = tree.heaviest_child(node);
    for (int32_t child : tree.children(node))
      uses[original[child]] = child == running && child >= tree.leaves && !uses[original[child]] ? 1 : 2;
  }

  std::vector<Part> parts;
  Indices part_of(tree.nodes(), -1), spine;
  for (int32_t top = 0; top < tree.nodes(); ++top) {
    if (uses[top] < 2) continue;
    Part part;
    if (top < tree.leaves) {
      part.step = steps[top];
    } else {
      auto place = [&](int32_t node) {
        return Placed{part_of[original[node]], tree.first_leaf[node] - tree.first_leaf[top]};
      };
      spine.assign(1, top);
      do spine.push_back(tree.heaviest_child(spine.back()));
      while (uses[original[spine.back()]] < 2);
      part.start = place(spine.back());
      Item item;
      for (size_t i = spine.size() - 1; i-- > 0;) {
        item.step = steps[spine[i]];
        item.terms.clear();
        for (int32_t child : tree.children(spine[i]))
          if (child != spine[i + 1]) item.terms.push_back(place(child));
        append(part.items, item);
      }
      while (wrap_repeats(part.items)) {
      }
    }
    part_of[top] = static_cast<int32_t>(parts.size());
    parts.push_back(std::move(part));
  }
  return parts;
}

}  // namespace fprev
