// A view that is broadcast to some shape, and read as if it were flat.
#pragma once

#include <algorithm>
#include <stdexcept>

#include "memory/view.hpp"

namespace fprev {

// The axes to go through, outermost first.
struct Loop {
  size_t place;  // from the last axis
  int64_t size;
};

class Strided {
 public:
  Strided(const View& view, const std::vector<Loop>& loops) : data_(view.data), element_(view.element) {
    for (const Loop& loop : loops) {
      const Axis own = view.from_the_end(loop.place), next{loop.size, own.stride};
      if (own.size != 1 && own.size != loop.size) throw std::invalid_argument("the shapes do not fit each other");
      if (next.size == 1) continue;
      // Axes that run on into each other are one, so that each slice is as long as can be.
      if (!axes_.empty() && axes_.back().stride == next.size * next.stride)
        axes_.back() = {axes_.back().size * next.size, next.stride};
      else axes_.push_back(next);
    }
    if (axes_.empty()) axes_.push_back({1, 0});
  }

  // The longest that starts at this element, up to `most`.
  Slice slice(int64_t first, int64_t most) const {
    const Axis last = axes_.back();
    if (axes_.size() == 1) return {data_ + first * last.stride, element_, last.stride, most};
    return {address(first), element_, last.stride, std::min(most, last.size - first % last.size)};
  }

  char* address(int64_t element) const {
    int64_t offset = 0;
    for (size_t axis = axes_.size() - 1; axis > 0; element /= axes_[axis--].size)
      offset += element % axes_[axis].size * axes_[axis].stride;
    return data_ + offset + element * axes_[0].stride;
  }

 private:
  char* data_;
  Element element_;
  std::vector<Axis> axes_;
};

inline int64_t steps_in(const std::vector<Loop>& loops) {
  int64_t steps = 1;
  for (const Loop& loop : loops) steps *= loop.size;
  return steps;
}

}  // namespace fprev
