#include "sums/network.hpp"

#include <numeric>
#include <tuple>

namespace fprev {
namespace {

// The place of a term; or ~i, for the sum of chain i.
using Value = int32_t;
constexpr Value kNothing = INT32_MIN;

// One running sum. It takes either terms that are evenly spaced, or one other sum.
struct Chain {
  Value start, first;
  int32_t stride, count;
  int32_t level;  // above that of each sum that it takes
  bool is_fused;
};

// Follows a plan for one output after another.
class Chains {
 public:
  Chains(const PlainPlan& plan, size_t shared_places) : plan_(plan), taker_of_term_(shared_places, kNothing) {}

  // A later output can reuse what an earlier one has added, but not a part of it. So the shortest should come first.
  Value follow(const int32_t* places) {
    closed_ = static_cast<int32_t>(all.size());
    const auto term = [&](int64_t leaf) {
      return !places ? static_cast<Value>(leaf) : places[leaf] < 0 ? kNothing : places[leaf];
    };
    stack_.clear();
    for (const PlainOp& op : plan_.ops) {
      if (op.kind == PlainOp::kStart) {
        stack_.push_back(term(op.first));
      } else if (op.kind == PlainOp::kAdd) {
        const Value upper = stack_.back();
        stack_.pop_back();
        stack_.back() = add(stack_.back(), upper, false);
      } else {
        for (int64_t i = 0; i < op.count; ++i)
          stack_.back() = add(stack_.back(), term(op.first + i * op.stride), op.kind == PlainOp::kFused);
      }
    }
    const Value total = stack_.back();
    return total < 0 ? total : begin({total, total, 0, 0, 0, false});
  }

  std::vector<Chain> all;

 private:
  Value add(Value sum, Value addend, bool is_fused) {
    if (sum == kNothing || addend == kNothing) return sum == kNothing ? addend : sum;
    if (sum < 0 && ~sum >= closed_ && extend(all[~sum], addend, is_fused)) return sum;
    const Chain chain{sum, addend, 0, 1, std::max(level_above(sum), level_above(addend)), is_fused};
    if (taker_of_term_.empty()) return begin(chain);
    if (const Value known = taker_of(addend); is_same(known, chain)) return known;
    const Value begun = begin(chain);
    return taker_of(addend) = begun;
  }

  static bool extend(Chain& chain, Value addend, bool is_fused) {
    if (addend < 0 || chain.first < 0 || chain.is_fused != is_fused) return false;
    if (chain.count == 1) chain.stride = addend - chain.first;
    if (chain.first + int64_t{chain.count} * chain.stride != addend) return false;
    ++chain.count;
    return true;
  }

  // A chain of the output in hand may still grow, and so cannot be shared.
  bool is_same(Value known, const Chain& chain) const {
    if (known == kNothing || ~known >= closed_) return false;
    const Chain& other = all[~known];
    return other.count == 1 && other.start == chain.start && other.is_fused == chain.is_fused;
  }

  Value begin(const Chain& chain) {
    all.push_back(chain);
    if (!taker_of_term_.empty()) taker_of_sum_.push_back(kNothing);
    return ~static_cast<Value>(all.size() - 1);
  }

  int32_t level_above(Value value) const { return value < 0 ? all[~value].level + 1 : 0; }
  // The last chain that took this addend first.
  Value& taker_of(Value addend) { return addend < 0 ? taker_of_sum_[~addend] : taker_of_term_[addend]; }

  const PlainPlan& plan_;
  std::vector<Value> stack_, taker_of_term_, taker_of_sum_;
  int32_t closed_ = 0;  // the chains of earlier outputs
};

auto shape_of(const Bundle& bundle) { return std::tie(bundle.start_kind, bundle.kind, bundle.count, bundle.stride); }

// Whether one more sum, which has the next slot, can go in the bundle. If so, it is put there.
bool widen(Bundle& bundle, const Bundle& sum, bool is_followed_closely) {
  if (shape_of(bundle) != shape_of(sum)) return false;
  Bundle wider = bundle;
  if (bundle.width == 1) {
    wider.start_apart = sum.start - bundle.start;
    wider.apart = sum.first - bundle.first;
    if (wider.apart != 1 && is_followed_closely) return false;  // it had better lead a bundle of its own
  }
  const bool is_in_step = bundle.start + int64_t{bundle.width} * wider.start_apart == sum.start &&
                          bundle.first + int64_t{bundle.width} * wider.apart == sum.first;
  const bool starts_within = sum.start_kind == Addend::kSlot && sum.start >= bundle.slot;
  const bool takes_within = sum.kind == Addend::kSlot && sum.first >= bundle.slot;
  if (!is_in_step || takes_within || (starts_within && !wider.is_scan())) return false;
  ++wider.width;
  bundle = wider;
  return true;
}

// Gives each chain a slot, level by level, so that chains that can go side by side have neighbouring ones.
Indices bundle(const std::vector<Chain>& chains, Network& network) {
  Indices order(chains.size()), slot_of(chains.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int32_t a, int32_t b) { return chains[a].level < chains[b].level; });
  const auto alone = [&](int32_t number) {
    const Chain& chain = chains[number];
    const Addend term = chain.is_fused ? Addend::kFusedTerm : Addend::kTerm;
    return Bundle{chain.start < 0 ? Addend::kSlot : Addend::kTerm,
                  chain.first < 0 ? Addend::kSlot : term,
                  chain.start < 0 ? slot_of[~chain.start] : chain.start,
                  chain.first < 0 ? slot_of[~chain.first] : chain.first,
                  chain.count > 1 ? chain.stride : 0,
                  chain.count,
                  number};
  };
  std::vector<Bundle> level;
  for (auto next = order.begin(); next != order.end();) {
    level.clear();
    for (const int32_t wanted = chains[*next].level; next != order.end() && chains[*next].level == wanted; ++next)
      level.push_back(alone(*next));
    std::stable_sort(level.begin(), level.end(), [](const Bundle& a, const Bundle& b) {
      return shape_of(a) != shape_of(b) ? shape_of(a) < shape_of(b) : a.first < b.first;
    });
    for (size_t i = 0; i < level.size(); ++i) {
      Bundle& sum = level[i];
      slot_of[sum.slot] = network.slots;
      sum.slot = network.slots++;
      network.additions += sum.count;
      const bool is_followed_closely = i + 1 < level.size() && level[i + 1].first == sum.first + 1;
      if (network.bundles.empty() || !widen(network.bundles.back(), sum, is_followed_closely))
        network.bundles.push_back(sum);
    }
  }
  return slot_of;
}

}  // namespace

Network network_of(const PlainPlan& plan, const int32_t* places, size_t outputs) {
  Network network{plan.wide, {}, 1, Indices(outputs), static_cast<int32_t>(plan.length)};
  const auto line = [&](size_t output) { return places ? places + output * plan.length : nullptr; };
  Indices order(outputs), terms(outputs);
  std::iota(order.begin(), order.end(), 0);
  if (places) {
    network.reach = 1 + std::accumulate(line(0), line(outputs), -1, [](int a, int b) { return std::max(a, b); });
    for (size_t output = 0; output < outputs; ++output)
      terms[output] = std::count_if(line(output), line(output + 1), [](int32_t place) { return place >= 0; });
    std::stable_sort(order.begin(), order.end(), [&](int32_t a, int32_t b) { return terms[a] < terms[b]; });
  }
  Chains chains(plan, outputs > 1 ? network.reach : 0);
  for (int32_t output : order) network.outputs[output] = chains.follow(line(output));
  const Indices slot_of = bundle(chains.all, network);
  for (int32_t& output : network.outputs) output = output == kNothing ? Network::kEmptySlot : slot_of[~output];
  return network;
}

}  // namespace fprev
