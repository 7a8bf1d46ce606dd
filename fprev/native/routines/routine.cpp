#include "routines/routine.hpp"

#include <algorithm>
#include <cstring>

namespace fprev {

Registers::Registers(const Routine& routine) {
  for (Kind kind : {Kind::kFloat32, Kind::kFloat64, Kind::kInt32, Kind::kInt64})
    with_type(kind, [&](auto zero) {
      std::get<Blocks<decltype(zero)>>(blocks_).resize(routine.slots[static_cast<int>(kind)]);
    });
  for (const RoutineStep& constant : routine.constants)
    with_type(constant.result.kind, [&](auto value) {
      using T = decltype(value);
      const auto bits = static_cast<std::conditional_t<sizeof(T) == 4, int32_t, int64_t>>(constant.immediate);
      std::memcpy(&value, &bits, sizeof(T));
      std::fill_n(at<T>(constant.result), kBlock, value);
    });
}

}  // namespace fprev
