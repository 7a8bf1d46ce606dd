#include "search/oracle.hpp"

#include <algorithm>

namespace fprev {
namespace {

constexpr size_t kLongestSeries = 64, kMostWrites = 1 << 18;
constexpr int kMostRounds = 64;  // of residues for one count, which a dozen settle at the worst blur

int32_t weight(const Probe& probe, size_t position) {
  return probe.live->binary_weights ? probe.unit_size << position : probe.unit_size;
}

int32_t units_in(const Live& live) {
  const auto leaves = static_cast<int32_t>(live.leaves.size());
  return live.binary_weights ? (1 << leaves) - 1 : leaves;
}

int32_t code_at(const Probe& probe, int32_t leaf) {
  if (leaf == probe.masks.plus) return kPlusMask;
  if (leaf == probe.masks.minus) return kMinusMask;
  const Indices& leaves = probe.live->leaves;
  const auto found = std::lower_bound(leaves.begin(), leaves.end(), leaf);
  return found != leaves.end() && *found == leaf ? weight(probe, found - leaves.begin()) : 0;
}

void write_difference(const Probe& before, const Probe& after, int32_t slot, Writes& writes) {
  const int32_t masks[] = {before.masks.plus, before.masks.minus, after.masks.plus, after.masks.minus};
  auto write = [&](int32_t leaf, int32_t code) {
    writes.leaves.push_back(leaf);
    writes.codes.push_back(code);
  };
  for (const int32_t* mask = masks; mask != masks + 4; ++mask)
    if (*mask >= 0 && std::find(masks, mask, *mask) == mask) write(*mask, code_at(after, *mask));
  if (before.live != after.live || before.unit_size != after.unit_size) {
    const Indices &old_leaves = before.live->leaves, &new_leaves = after.live->leaves;
    const bool are_weighed_alike =
        before.unit_size == after.unit_size && !before.live->binary_weights && !after.live->binary_weights;
    for (size_t i = 0, j = 0; i < old_leaves.size() || j < new_leaves.size();) {
      // Most leaves mostly stay as they were.
      if (are_weighed_alike && i < old_leaves.size() && j < new_leaves.size() && old_leaves[i] == new_leaves[j]) {
        const auto unlike =
            std::mismatch(&old_leaves[i], &old_leaves.back() + 1, &new_leaves[j], &new_leaves.back() + 1);
        i = unlike.first - old_leaves.data();
        j = unlike.second - new_leaves.data();
        continue;
      }
      const int32_t old_leaf = i < old_leaves.size() ? old_leaves[i] : INT32_MAX;
      const int32_t new_leaf = j < new_leaves.size() ? new_leaves[j] : INT32_MAX;
      const int32_t leaf = std::min(old_leaf, new_leaf);
      const int32_t old_code = old_leaf == leaf ? weight(before, i++) : 0;
      const int32_t new_code = new_leaf == leaf ? weight(after, j++) : 0;
      if (old_code != new_code && std::find(masks, masks + 4, leaf) == masks + 4) write(leaf, new_code);
    }
  }
  writes.slots.resize(writes.leaves.size(), slot);
}

}  // namespace

// Stops early, with -1 for all the rest, at a result that is no count.
Indices Oracle::read(const std::vector<Probe>& probes) {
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
    answers.insert(answers.end(), counts.begin(), counts.end());
    if (*std::min_element(counts.begin(), counts.end()) < 0) answers.resize(probes.size(), -1);
  }
  return answers;
}

// Gives -1 for a probe that no count fits, and nothing at all once an `expected` count is ruled out.
Indices Oracle::count_by_residues(const std::vector<Probe>& probes, const int32_t* expected) {
  Indices counts;
  const size_t batch = width * kLongestSeries;
  for (size_t start = 0; start < probes.size(); start += batch) {
    std::vector<PossibleCounts> possible;
    for (size_t i = start; i < std::min(start + batch, probes.size()); ++i)
      possible.emplace_back(blur_, units_in(*probes[i].live), capacity);
    for (int round = 0; round < kMostRounds; ++round) {
      std::vector<size_t> open;
      std::vector<Probe> sized;
      for (size_t i = 0; i < possible.size(); ++i) {
        if (possible[i].left().size() <= 1) continue;
        open.push_back(i);
        sized.push_back({probes[start + i].masks, probes[start + i].live, possible[i].telling_size(random_)});
      }
      if (open.empty()) break;
      const Indices steps = read(sized);
      for (size_t k = 0; k < open.size(); ++k) {
        PossibleCounts& own = possible[open[k]];
        own.narrow(sized[k].unit_size, steps[k]);
        if (expected && !own.has(expected[start + open[k]])) return {};
      }
    }
    for (const PossibleCounts& each : possible) counts.push_back(each.left().size() == 1 ? each.left()[0] : -1);
  }
  return counts;
}

Indices Oracle::ask(const std::vector<Probe>& probes) {
  const Indices counts = blur_.step ? count_by_residues(probes, nullptr) : read(probes);
  for (size_t i = 0; i < probes.size(); ++i)
    if (counts[i] < 0 || counts[i] > units_in(*probes[i].live))
      throw Contradiction("a masked input gave a result that is not a count of its terms");
  return counts;
}

bool Oracle::gives(const std::vector<Probe>& probes, const Indices& counts) {
  // Most wrong claims show in the first call. The rest go as one series, for the sake of a device.
  const size_t first = std::min(width, probes.size());
  for (const auto& [from, to] : {std::pair{size_t{0}, first}, std::pair{first, probes.size()}}) {
    const std::vector<Probe> part(probes.begin() + from, probes.begin() + to);
    const Indices expected(counts.begin() + from, counts.begin() + to);
    if ((blur_.step ? count_by_residues(part, expected.data()) : ask(part)) != expected) return false;
  }
  return true;
}

}  // namespace fprev
