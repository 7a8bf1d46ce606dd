#include "search/levels.hpp"

#include <algorithm>
#include <map>

namespace fprev {
namespace {

// Leaves of one or more consecutive levels.
struct Bucket {
  Indices leaves;
  bool one_level;
  LivePtr live = nullptr;
};

class Sorter {
 public:
  Sorter(Oracle& oracle, Random& random, LevelQuestion question)
      : oracle_(oracle), random_(random), pivot_(question.pivot) {
    outer_ = question.leaves.size() < oracle.capacity ? question.outer : -1;
    const bool settled = question.leaves.size() == 1 && outer_ < 0;
    buckets_.push_back({std::move(question.leaves), settled});
  }

  void add_probes(std::vector<Probe>& probes) {
    for (Bucket& bucket : buckets_) {
      if (bucket.one_level) continue;
      bucket.live = make_live(choose_live(bucket.leaves));
      for (int32_t leaf : bucket.leaves) probes.push_back({{pivot_, leaf}, bucket.live});
    }
  }

  void take_answers(const int32_t*& answer) {
    std::vector<Bucket> next;
    for (Bucket& bucket : buckets_) {
      if (bucket.one_level) {
        next.push_back(std::move(bucket));
        continue;
      }
      std::map<int32_t, Indices, std::greater<>> by_count;
      for (int32_t leaf : bucket.leaves) by_count[*answer++].push_back(leaf);
      if (outer_ >= 0) closure_ = by_count.rbegin()->first ? Closure::kWhole : Closure::kSiblings;
      refine(bucket, by_count, next);
    }
    buckets_ = std::move(next);
  }

  Levels finish() {
    Levels levels{{}, closure_};
    for (Bucket& bucket : buckets_) levels.groups.push_back(std::move(bucket.leaves));
    return levels;
  }

 private:
  Indices choose_live(const Indices& leaves) {
    Indices live(leaves);
    if (outer_ >= 0) live.push_back(outer_);
    if (live.size() > oracle_.capacity) {
      for (size_t i = 0; i < oracle_.capacity; ++i) std::swap(live[i], live[i + random_.below(live.size() - i)]);
      live.resize(oracle_.capacity);
    }
    std::sort(live.begin(), live.end());
    return live;
  }

  void refine(const Bucket& bucket, std::map<int32_t, Indices, std::greater<>>& by_count, std::vector<Bucket>& next) {
    const Indices& live = bucket.live->leaves;
    const bool complete = bucket.leaves.size() <= oracle_.capacity;
    size_t higher = live.size(), groups_left = by_count.size();
    for (auto& [count, leaves] : by_count) {
      int32_t witness = -1;
      for (int32_t leaf : leaves)
        if (std::binary_search(live.begin(), live.end(), leaf)) --higher, witness = leaf;
      if (--groups_left == 0 && closure_ == Closure::kSiblings) --higher;
      if (static_cast<size_t>(count) != higher) throw Contradiction("the counts of masked inputs fit no tree");
      if (complete || leaves.size() == 1) {
        next.push_back({std::move(leaves), true});
      } else if (witness < 0 || leaves.size() <= oracle_.capacity) {
        next.push_back({std::move(leaves), false});
      } else {
        // Every leaf here has the witness under its LCA, so those under the witness's LCA share its level.
        Split split = split_exactly(oracle_, {pivot_, witness}, leaves);
        if (split.inside.empty()) throw Contradiction("a masked term was counted");
        next.push_back({std::move(split.inside), true});
        if (!split.outside.empty()) next.push_back({std::move(split.outside), false});
      }
    }
  }

  Oracle& oracle_;
  Random& random_;
  int32_t pivot_, outer_;
  Closure closure_ = Closure::kUnknown;
  std::vector<Bucket> buckets_;
};

}  // namespace

std::vector<Levels> find_levels(Oracle& oracle, Random& random, std::vector<LevelQuestion> questions) {
  std::vector<Sorter> sorters;
  for (LevelQuestion& question : questions) sorters.emplace_back(oracle, random, std::move(question));
  while (true) {
    std::vector<Probe> probes;
    for (Sorter& sorter : sorters) sorter.add_probes(probes);
    if (probes.empty()) break;
    const Indices answers = oracle.ask(probes);
    const int32_t* answer = answers.data();
    for (Sorter& sorter : sorters) sorter.take_answers(answer);
  }
  std::vector<Levels> result;
  for (Sorter& sorter : sorters) result.push_back(sorter.finish());
  return result;
}

}  // namespace fprev
