// The step of the on-demand algorithm: sort leaves by how high they join a pivot. Nothing here is guessed.
#pragma once
#include "search/membership.hpp"

namespace fprev {

// A group is either one whole subtree, or several children of a multiway node that also holds the pivot.
enum class Closure : uint8_t { kUnknown, kWhole, kSiblings };

struct LevelQuestion {
  int32_t pivot;
  Indices leaves;      // ascending, without the pivot
  int32_t outer = -1;  // the pivot that these leaves and `pivot` were a group of, if their closure is wanted
};

struct Levels {
  std::vector<Indices> groups;  // lowest first
  Closure closure = Closure::kUnknown;
};

// Answers all the questions together, so that their probes share calls.
std::vector<Levels> find_levels(Oracle& oracle, Random& random, std::vector<LevelQuestion> questions);

}  // namespace fprev
