#include "search/oracle.hpp"

#include <algorithm>

namespace fprev {
namespace {

constexpr size_t kLongestSeries = 64, kMostWrites = 1 << 18;

int32_t weight(const Live& live, size_t position) { return live.binary_weights ? 1 << position : 1; }

int32_t code_at(const Probe& probe, int32_t leaf) {
  if (leaf == probe.masks.plus) return kPlusMask;
  if (leaf == probe.masks.minus) return kMinusMask;
  const Indices& leaves = probe.live->leaves;
  const auto found = std::lower_bound(leaves.begin(), leaves.end(), leaf);
  return found != leaves.end() && *found == leaf ? weight(*probe.live, found - leaves.begin()) : 0;
}

void write_difference(const Probe& before, const Probe& after, int32_t slot, Writes& writes) {
  const int32_t masks[] = {before.masks.plus, before.masks.minus, after.masks.plus, after.masks.minus};
  auto write = [&](int32_t leaf, int32_t code) {
    writes.leaves.push_back(leaf);
    writes.codes.push_back(code);
  };
  for (const int32_t* mask = masks; mask != masks + 4; ++mask)
    if (*mask >= 0 && std::find(masks, mask, *mask) == mask) write(*mask, code_at(after, *mask));
  if (before.live != after.live) {
    const Indices &old_leaves = before.live->leaves, &new_leaves = after.live->leaves;
    for (size_t i = 0, j = 0; i < old_leaves.size() || j < new_leaves.size();) {
      const int32_t old_leaf = i < old_leaves.size() ? old_leaves[i] : INT32_MAX;
      const int32_t new_leaf = j < new_leaves.size() ? new_leaves[j] : INT32_MAX;
      const int32_t leaf = std::min(old_leaf, new_leaf);
      const int32_t old_code = old_leaf == leaf ? weight(*before.live, i++) : 0;
      const int32_t new_code = new_leaf == leaf ? weight(*after.live, j++) : 0;
      if (old_code != new_code && std::find(masks, masks + 4, leaf) == masks + 4) write(leaf, new_code);
    }
  }
  writes.slots.resize(writes.leaves.size(), slot);
}

}  // namespace

Indices Oracle::ask(const std::vector<Probe>& probes) {
  Indices answers;
  answers.reserve(probes.size());
  while (answers.size() < probes.size()) {
    Writes writes;
    size_t end = answers.size();
    while (end < probes.size() && writes.ends.size() < kLongestSeries && writes.leaves.size() < kMostWrites) {
      const size_t used = std::min(width, probes.size() - end);
      if (in_slot_.size() < used) in_slot_.resize(used, Probe{{-1, -1}, make_live({})});
      for (size_t slot = 0; slot < used; ++slot, ++end) {
        write_difference(in_slot_[slot], probes[end], static_cast<int32_t>(slot), writes);
        in_slot_[slot] = probes[end];
      }
      writes.ends.push_back(static_cast<int32_t>(writes.leaves.size()));
    }
    const Indices counts = call_(std::move(writes), end - answers.size());
    if (counts.size() != end - answers.size())
      throw std::invalid_argument("the oracle returned the wrong number of counts");
    for (int32_t count : counts) {
      const Live& live = *probes[answers.size()].live;
      const size_t units = live.binary_weights ? (size_t{1} << live.leaves.size()) - 1 : live.leaves.size();
      if (count < 0 || static_cast<size_t>(count) > units)
        throw Contradiction("a masked input gave a result that is not a count of its terms");
      answers.push_back(count);
    }
  }
  return answers;
}

}  // namespace fprev
