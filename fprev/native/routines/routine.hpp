// A straight-line program of primitives, which is run on a block of elements at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <vector>

namespace fprev {

// Both are in the order of their namesakes in model/functions/routine.py, which says what each means.
enum class Kind { kFloat32, kFloat64, kInt32, kInt64 };
enum class Primitive {
  kInput,
  kConstant,
  kLookup,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFma,
  kSqrt,
  kNegate,
  kAbs,
  kRint,
  kFloor,
  kLess,
  kLessEqual,
  kEqual,
  kSelect,
  kAnd,
  kOr,
  kXor,
  kShiftLeft,
  kShiftRight,
  kConvert,
  kReinterpret,
};

// Enough elements that choosing an instruction costs little, and few enough that a routine's values stay in cache.
constexpr size_t kBlock = 256;

// Where a value is kept. A slot is used again once its value is dead, but never by the instruction that last reads it.
struct Slot {
  Kind kind = Kind::kFloat32;
  size_t number = 0;

  bool operator==(Slot other) const { return kind == other.kind && number == other.number; }
};

struct RoutineStep {
  Primitive primitive;
  Slot result, a, b, c;
  int64_t immediate = 0;  // an input's number, or a constant's bits
  const void* table = nullptr;
  int32_t table_size = 0;
  // After an FMA: constants, each of which is added to the result times b in one more.
  std::vector<Slot> coefficients;
};

struct Routine {
  std::vector<RoutineStep> inputs, constants, body;
  std::vector<Slot> results;
  size_t slots[4] = {};  // of each kind
};

// Calls `function` with a zero of the kind's type.
template <class Function>
inline __attribute__((always_inline)) void with_type(Kind kind, Function function) {
  switch (kind) {
    case Kind::kFloat32: return function(float{});
    case Kind::kFloat64: return function(double{});
    case Kind::kInt32: return function(int32_t{});
    case Kind::kInt64: return function(int64_t{});
  }
}

// One thread's slots, with the constants filled in.
class Registers {
 public:
  explicit Registers(const Routine& routine);

  template <class T>
  T* at(Slot slot) {
    return std::get<Blocks<T>>(blocks_)[slot.number].values;
  }

 private:
  template <class T>
  struct alignas(64) Block {
    T values[kBlock];
  };
  template <class T>
  using Blocks = std::vector<Block<T>>;

  std::tuple<Blocks<float>, Blocks<double>, Blocks<int32_t>, Blocks<int64_t>> blocks_;
};

}  // namespace fprev
