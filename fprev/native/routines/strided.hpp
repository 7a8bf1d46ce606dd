// An array of any rank and strides, read as if it were flat and in C order.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace fprev {

class Strided {
 public:
  template <class Array>
  explicit Strided(const Array& array) : data_(array.data()) {
    for (size_t axis = 0; axis < array.ndim(); ++axis) {
      const Axis next{static_cast<int64_t>(array.shape(axis)), array.stride(axis)};
      if (next.size == 1) continue;
      // Axes that run on into each other are one, so that each copy is as long as can be.
      if (!axes_.empty() && axes_.back().stride == next.size * next.stride)
        axes_.back() = {axes_.back().size * next.size, next.stride};
      else axes_.push_back(next);
    }
    if (axes_.empty()) axes_.push_back({1, 0});
  }

  template <class T>
  void read(int64_t first, int64_t count, T* into) const {
    const Axis last = axes_.back();
    while (count > 0) {
      const T* from = static_cast<const T*>(data_) + offset_of(first);
      const int64_t run = std::min(count, last.size - first % last.size);
      if (last.stride == 1) std::copy_n(from, run, into);
      else if (last.stride == 0) std::fill_n(into, run, *from);
      else
        for (int64_t i = 0; i < run; ++i) into[i] = from[i * last.stride];
      first += run;
      into += run;
      count -= run;
    }
  }

 private:
  struct Axis {
    int64_t size, stride;
  };

  int64_t offset_of(int64_t element) const {
    int64_t offset = 0;
    for (auto axis = axes_.rbegin(); axis != axes_.rend(); element /= axis++->size)
      offset += element % axis->size * axis->stride;
    return offset;
  }

  const void* data_;
  std::vector<Axis> axes_;
};

}  // namespace fprev
