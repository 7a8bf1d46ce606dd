// An array where it lies, whether NumPy or another library owns it.
#pragma once

#include <cstdint>
#include <vector>

namespace fprev {

// In the order of ELEMENTS, in model/system/core.py.
enum class Element { kFloat32, kFloat64, kInt32, kInt64, kBfloat16, kFloat16 };

inline int64_t size_of(Element element) {
  constexpr int64_t kSizes[] = {4, 8, 4, 8, 2, 2};
  return kSizes[static_cast<int>(element)];
}

struct Axis {
  int64_t size, stride;  // the stride is in bytes
};

struct View {
  char* data = nullptr;
  Element element = Element::kFloat64;
  std::vector<Axis> axes;

  // Axes are matched from the last, and one of size 1 is repeated, as in NumPy.
  Axis from_the_end(size_t place) const {
    const Axis own = place < axes.size() ? axes[axes.size() - 1 - place] : Axis{1, 0};
    return own.size == 1 ? Axis{1, 0} : own;
  }
};

// Elements that are equally far apart. They may start at any byte, as a weight does that is mapped from a file.
struct Slice {
  char* data;
  Element element;
  int64_t stride, count;
};

}  // namespace fprev
