#include "search/oracle.hpp"

#include <algorithm>

namespace fprev {
namespace {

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
  for (size_t from = 0; from < probes.size(); from += width) {
    const size_t used = std::min(width, probes.size() - from);
    if (in_slot_.size() < used) in_slot_.resize(used, Probe{{-1, -1}, make_live({})});
    Writes writes;
    for (size_t slot = 0; slot < used; ++slot) {
      write_difference(in_slot_[slot], probes[from + slot], static_cast<int32_t>(slot), writes);
      in_slot_[slot] = probes[from + slot];
    }
    const Indices counts = call_(std::move(writes), used);
    if (counts.size() != used) throw std::invalid_argument("the oracle returned the wrong number of counts");
    for (size_t slot = 0; slot < used; ++slot) {
      const Live& live = *in_slot_[slot].live;
      const size_t units = live.binary_weights ? (size_t{1} << live.leaves.size()) - 1 : live.leaves.size();
      if (counts[slot] < 0 || static_cast<size_t>(counts[slot]) > units)
        throw Contradiction("a masked input gave a result that is not a count of its terms");
      answers.push_back(counts[slot]);
    }
  }
  return answers;
}

}  // namespace fprev
