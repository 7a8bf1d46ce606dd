// The primitives of a routine. Each is a plain loop, which the compiler turns into vectors.

template <class Result, class Function, class... Arguments>
FPREV_INLINE void for_each_element(size_t count, Result* __restrict result, Function function,
                                   const Arguments* __restrict... arguments) {
  for (size_t i = 0; i < count; ++i) result[i] = function(arguments[i]...);
}

template <class To, class From>
void convert(size_t count, To* __restrict result, const From* __restrict from) {
  for (size_t i = 0; i < count; ++i) result[i] = converted<To>(from[i]);
}

// A chain of FMAs by Horner's rule, whose values stay in registers. It may fill more of a block than `count`.
template <class T>
void run_polynomial(const RoutineStep& step, Registers& registers, size_t count) {
  using L = Lanes<T>;
  using Values = typename L::Values;
  constexpr int kAtOnce = FPREV_VECTOR_BYTES == 64 ? 8 : 4;
  T* result = registers.at<T>(step.result);
  const T *a = registers.at<T>(step.a), *b = registers.at<T>(step.b), *c = registers.at<T>(step.c);
  for (size_t first = 0; first < count; first += kAtOnce * L::kCount) {
    Values totals[kAtOnce], bases[kAtOnce];
    _Pragma("GCC unroll 8") for (int i = 0; i < kAtOnce; ++i) {
      const size_t at = first + i * L::kCount;
      bases[i] = loaded<Values>(b + at);
      totals[i] = L::fma(loaded<Values>(a + at), bases[i], loaded<Values>(c + at));
    }
    for (Slot constant : step.coefficients) {
      const Values coefficient = loaded<Values>(registers.at<T>(constant));
      _Pragma("GCC unroll 8") for (int i = 0; i < kAtOnce; ++i) totals[i] = L::fma(totals[i], bases[i], coefficient);
    }
    _Pragma("GCC unroll 8") for (int i = 0; i < kAtOnce; ++i) store(result + first + i * L::kCount, totals[i]);
  }
}

template <class T>
void run_on_floats(const RoutineStep& step, Registers& registers, size_t count) {
  T* result = registers.at<T>(step.result);
  const T *a = registers.at<T>(step.a), *b = registers.at<T>(step.b), *c = registers.at<T>(step.c);
  switch (step.primitive) {
    case Primitive::kAdd: return for_each_element(count, result, [](T x, T y) { return x + y; }, a, b);
    case Primitive::kSubtract: return for_each_element(count, result, [](T x, T y) { return x - y; }, a, b);
    case Primitive::kMultiply: return for_each_element(count, result, [](T x, T y) { return x * y; }, a, b);
    case Primitive::kDivide: return for_each_element(count, result, [](T x, T y) { return x / y; }, a, b);
    case Primitive::kFma:
      if (!step.coefficients.empty()) return run_polynomial<T>(step, registers, count);
      return for_each_element(count, result, [](T x, T y, T z) { return std::fma(x, y, z); }, a, b, c);
    case Primitive::kSqrt: return for_each_element(count, result, [](T x) { return std::sqrt(x); }, a);
    case Primitive::kNegate: return for_each_element(count, result, [](T x) { return -x; }, a);
    case Primitive::kAbs: return for_each_element(count, result, [](T x) { return std::abs(x); }, a);
    case Primitive::kRint: return for_each_element(count, result, [](T x) { return std::rint(x); }, a);
    case Primitive::kFloor: return for_each_element(count, result, [](T x) { return std::floor(x); }, a);
    default: return;
  }
}

// Unsigned arithmetic wraps around.
template <class T, class U = std::make_unsigned_t<T>>
void run_on_integers(const RoutineStep& step, Registers& registers, size_t count) {
  constexpr T kLastBit = 8 * sizeof(T) - 1;
  T* result = registers.at<T>(step.result);
  const T *a = registers.at<T>(step.a), *b = registers.at<T>(step.b);
  switch (step.primitive) {
    case Primitive::kAdd: return for_each_element(count, result, [](U x, U y) { return T(x + y); }, a, b);
    case Primitive::kSubtract: return for_each_element(count, result, [](U x, U y) { return T(x - y); }, a, b);
    case Primitive::kMultiply: return for_each_element(count, result, [](U x, U y) { return T(x * y); }, a, b);
    case Primitive::kAnd: return for_each_element(count, result, [](T x, T y) { return x & y; }, a, b);
    case Primitive::kOr: return for_each_element(count, result, [](T x, T y) { return x | y; }, a, b);
    case Primitive::kXor: return for_each_element(count, result, [](T x, T y) { return x ^ y; }, a, b);
    case Primitive::kShiftLeft:
      return for_each_element(count, result, [](U x, T y) { return T(x << (y & kLastBit)); }, a, b);
    case Primitive::kShiftRight:
      return for_each_element(count, result, [](T x, T y) { return x >> (y & kLastBit); }, a, b);
    default: return;
  }
}

template <class T>
void compare(const RoutineStep& step, Registers& registers, size_t count) {
  int32_t* result = registers.at<int32_t>(step.result);
  const T *a = registers.at<T>(step.a), *b = registers.at<T>(step.b);
  switch (step.primitive) {
    case Primitive::kLess: return for_each_element(count, result, [](T x, T y) { return x < y; }, a, b);
    case Primitive::kLessEqual: return for_each_element(count, result, [](T x, T y) { return x <= y; }, a, b);
    default: return for_each_element(count, result, [](T x, T y) { return x == y; }, a, b);
  }
}

template <class T>
void look_up(size_t count, T* __restrict result, const int32_t* __restrict index, const T* table, int32_t last) {
  for (size_t i = 0; i < count; ++i) result[i] = table[index[i] < 0 ? 0 : index[i] > last ? last : index[i]];
}

// For a result of type T, and a first argument of type A.
template <class T, class A>
void run_instruction(const RoutineStep& step, Registers& registers, size_t count) {
  T* result = registers.at<T>(step.result);
  const A* a = registers.at<A>(step.a);
  switch (step.primitive) {
    case Primitive::kConvert: return convert(count, result, a);
    case Primitive::kReinterpret: return void(std::memcpy(result, a, count * std::min(sizeof(T), sizeof(A))));
    case Primitive::kLess:
    case Primitive::kLessEqual:
    case Primitive::kEqual: return compare<A>(step, registers, count);
    case Primitive::kLookup:
      return look_up(count, result, registers.at<int32_t>(step.a), static_cast<const T*>(step.table),
                     step.table_size - 1);
    case Primitive::kSelect:
      return for_each_element(
          count, result, [](int32_t is_first, T x, T y) { return is_first ? x : y; }, registers.at<int32_t>(step.a),
          registers.at<T>(step.b), registers.at<T>(step.c));
    default:
      if constexpr (std::is_integral_v<T>) return run_on_integers<T>(step, registers, count);
      else return run_on_floats<T>(step, registers, count);
  }
}

// Computes the results for the first `count` elements of the inputs' slots.
void run_routine(const Routine& routine, Registers& registers, size_t count) {
  for (const RoutineStep& step : routine.body)
    with_type(step.result.kind, [&](auto result) {
      with_type(step.a.kind,
                [&](auto first) { run_instruction<decltype(result), decltype(first)>(step, registers, count); });
    });
}
