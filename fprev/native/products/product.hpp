// A matrix product whose order needs nothing but the host's own operations. Most kernels of a CPU are such.
#pragma once

#include <optional>

#include "lanes/plan.hpp"
#include "memory/view.hpp"
#include "replay/batch.hpp"

namespace fprev {

struct PlainOp {
  enum Kind : uint8_t {
    kStart,    // pushes the product of leaf `first`
    kFused,    // adds `count` products to the top, `stride` apart, each in an FMA
    kRounded,  // the same, but each product is rounded first
    kAdd,      // adds the top two
    kBias,     // pushes the bias
  };
  Kind kind;
  int64_t first = 0, stride = 0, count = 0;
};

struct PlainPlan {
  bool wide = false;  // doubles, not floats
  std::vector<PlainOp> ops;
  int64_t length = 0;  // its products
  size_t stack_size = 0;
  // If it is not 0, the ops are those of interleaved_plan.
  int lanes = 0;
};

// Nothing, if the program rounds in some other way.
std::optional<PlainPlan> plain_plan(const Program& program, const std::optional<LanePlan>& plan);

// Product k goes to lane k mod `lanes`, a power of two. Each lane is one chain of FMAs. The upper half of the lanes is
// then added to the lower half until one is left, and +0 is added. Last comes any bias, after the total has been
// rounded to the result's type.
PlainPlan interleaved_plan(int64_t length, int lanes, bool wide);

// One matrix. A factor has a line for each row or column of the result, and its terms along the second axis.
struct Sheet {
  char* data = nullptr;
  Element element = Element::kFloat64;
  int64_t strides[2] = {};  // in bytes

  Slice slice(size_t line, int64_t first, int64_t count) const {
    return {data + static_cast<int64_t>(line) * strides[0] + first * strides[1], element, strides[1], count};
  }
  Sheet transposed() const { return {data, element, {strides[1], strides[0]}}; }
};

struct Sheets {
  Sheet x, y, bias, results;
};

// A batch of products of one shape and one layout, of which these rows and columns are wanted.
struct Product {
  std::vector<Sheets> batch;
  Lines rows, columns;

  Product transposed() const;
};

}  // namespace fprev
