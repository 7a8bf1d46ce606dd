#include <algorithm>
#include <map>
#include <numeric>

#include "search/membership.hpp"
#include "search/search.hpp"

namespace fprev {
namespace {

std::map<int32_t, std::vector<Pair>> pairs_by_lca_size(Oracle& oracle, int32_t leaves) {
  Indices all(leaves);
  std::iota(all.begin(), all.end(), 0);
  const std::vector<LivePtr> lives = chunks(all, oracle.capacity);
  std::map<int32_t, std::vector<Pair>> by_size;
  for (int32_t i = 0; i + 1 < leaves; ++i) {
    std::vector<Probe> probes;
    for (const LivePtr& live : lives)
      for (int32_t j = i + 1; j < leaves; ++j) probes.push_back({{i, j}, live});
    const Indices outside = oracle.ask(probes);
    Indices sizes(leaves - i - 1, leaves);
    for (size_t k = 0; k < outside.size(); ++k) sizes[k % sizes.size()] -= outside[k];
    for (int32_t j = i + 1; j < leaves; ++j) by_size[sizes[j - i - 1]].push_back({i, j});
  }
  return by_size;
}

struct Components {
  explicit Components(int32_t count) : link(count) { std::iota(link.begin(), link.end(), 0); }
  int32_t find(int32_t item) {
    while (link[item] != item) item = link[item] = link[link[item]];
    return item;
  }
  Indices link;
};

}  // namespace

Found search_all_pairs(Oracle& oracle, int32_t leaves) {
  Indices parents(leaves, -1), sizes(leaves, 1), top(leaves);
  std::iota(top.begin(), top.end(), 0);
  const Contradiction misfit("the counts of masked inputs fit no tree");
  for (const auto& [size, pairs] : pairs_by_lca_size(oracle, leaves)) {
    Components joined(static_cast<int32_t>(parents.size()));
    for (Pair pair : pairs) {
      if (top[pair.plus] == top[pair.minus]) throw misfit;
      joined.link[joined.find(top[pair.plus])] = joined.find(top[pair.minus]);
    }
    std::map<int32_t, int32_t> new_nodes;  // by component
    for (Pair pair : pairs)
      for (int32_t child : {top[pair.plus], top[pair.minus]}) {
        if (parents[child] >= 0) continue;
        const auto [entry, is_new] = new_nodes.emplace(joined.find(child), static_cast<int32_t>(parents.size()));
        if (is_new) parents.push_back(-1), sizes.push_back(0);
        parents[child] = entry->second;
        sizes[entry->second] += sizes[child];
      }
    for (const auto& entry : new_nodes)
      if (sizes[entry.second] != size) throw misfit;
    for (int32_t& node : top)
      if (parents[node] >= 0) node = parents[node];
  }
  return {std::move(parents), false};
}

}  // namespace fprev
