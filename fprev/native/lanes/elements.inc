// Reading elements of any type into floats, doubles or integers, and writing them back. Writing rounds to nearest.

template <class To, class From>
FPREV_INLINE To same_bits(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
FPREV_INLINE T loaded(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
FPREV_INLINE void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

// NaN, and whatever else an integer cannot hold, becomes the least integer.
template <class To, class From>
FPREV_INLINE To converted(From value) {
  if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    const From least = static_cast<From>(std::numeric_limits<To>::min());
    return static_cast<To>((value > least) & (value < -least) ? value : least);
  } else {
    return static_cast<To>(value);
  }
}

template <class T>
struct Whole {
  using Stored = T;
  using Value = T;
  static FPREV_INLINE T value(T stored) { return stored; }
  static FPREV_INLINE T stored(T value) { return value; }
};

struct Bfloat16 {
  using Stored = uint16_t;
  using Value = float;
  static FPREV_INLINE float value(uint16_t stored) { return same_bits<float>(uint32_t{stored} << 16); }
  static FPREV_INLINE uint16_t stored(float value) {
    const uint32_t bits = same_bits<uint32_t>(value);
    return static_cast<uint16_t>((value == value ? bits + 0x7FFF + ((bits >> 16) & 1) : 0x7FC00000) >> 16);
  }
};

struct Float16 {
  using Stored = uint16_t;
  using Value = float;
  static constexpr uint32_t kRebias = (127 - 15) << 23;

  static FPREV_INLINE float value(uint16_t stored) {
    const uint32_t size = stored & 0x7FFFu, moved = (size << 13) + (size >= 0x7C00 ? 2 * kRebias : kRebias);
    const uint32_t subnormal = same_bits<uint32_t>(static_cast<float>(static_cast<int32_t>(size)) * 0x1p-24f);
    return same_bits<float>((size < 0x400 ? subnormal : moved) | (stored & 0x8000u) << 16);
  }

  static FPREV_INLINE uint16_t stored(float value) {
    const float size = std::abs(value);
    const uint32_t bits = same_bits<uint32_t>(size), normal = (bits - kRebias + 0xFFF + ((bits >> 13) & 1)) >> 13;
    // The last bit of one half is float16's least subnormal.
    const uint32_t subnormal = same_bits<uint32_t>(size + 0.5f) - same_bits<uint32_t>(0.5f);
    const uint32_t finite = size < 0x1p-14f ? subnormal : normal < 0x7C00 ? normal : 0x7C00;
    return static_cast<uint16_t>(value == value ? finite | (same_bits<uint32_t>(value) >> 16 & 0x8000) : 0x7E00);
  }
};

template <class Format, class T>
void read_as(const Slice& from, T* __restrict into) {
  using Stored = typename Format::Stored;
  const char* __restrict data = from.data;
  const int64_t count = from.count, stride = from.stride;
  if (stride == sizeof(Stored)) {
    for (int64_t i = 0; i < count; ++i) into[i] = converted<T>(Format::value(loaded<Stored>(data + i * sizeof(Stored))));
  } else if (stride == 0) {
    const T value = converted<T>(Format::value(loaded<Stored>(data)));
    for (int64_t i = 0; i < count; ++i) into[i] = value;
  } else {
    _Pragma("GCC unroll 1") for (int64_t i = 0; i < count; ++i)
      into[i] = converted<T>(Format::value(loaded<Stored>(data + i * stride)));
  }
}

template <class Format, class T>
void write_as(const Slice& to, const T* __restrict from) {
  using Value = typename Format::Value;
  constexpr int64_t kSize = sizeof(typename Format::Stored);
  char* __restrict data = to.data;
  const int64_t count = to.count, stride = to.stride;
  if (stride == kSize)
    for (int64_t i = 0; i < count; ++i) store(data + i * kSize, Format::stored(converted<Value>(from[i])));
  else
    for (int64_t i = 0; i < count; ++i) store(data + i * stride, Format::stored(converted<Value>(from[i])));
}

template <class T>
constexpr Element kElementOf = std::is_integral_v<T> ? (sizeof(T) == 4 ? Element::kInt32 : Element::kInt64)
                                                     : (sizeof(T) == 4 ? Element::kFloat32 : Element::kFloat64);

template <class T>
void read(const Slice& from, T* into) {
  if (from.element == kElementOf<T>) return read_as<Whole<T>>(from, into);
  if constexpr (std::is_floating_point_v<T>) {
    switch (from.element) {
      case Element::kFloat32: return read_as<Whole<float>>(from, into);
      case Element::kFloat64: return read_as<Whole<double>>(from, into);
      case Element::kInt32: return read_as<Whole<int32_t>>(from, into);
      case Element::kInt64: return read_as<Whole<int64_t>>(from, into);
      case Element::kBfloat16: return read_as<Bfloat16>(from, into);
      case Element::kFloat16: return read_as<Float16>(from, into);
    }
  }
  throw std::invalid_argument("an array has the wrong dtype");
}

// A double goes to 16 bits by way of float32.
template <class T>
void write(const Slice& to, const T* from) {
  if (to.element == kElementOf<T>) return write_as<Whole<T>>(to, from);
  if constexpr (std::is_floating_point_v<T>) {
    switch (to.element) {
      case Element::kFloat32: return write_as<Whole<float>>(to, from);
      case Element::kFloat64: return write_as<Whole<double>>(to, from);
      case Element::kBfloat16: return write_as<Bfloat16>(to, from);
      case Element::kFloat16: return write_as<Float16>(to, from);
      default: break;
    }
  }
  throw std::invalid_argument("an array has the wrong dtype");
}

// The elements as Ts side by side: where they lie if they are that already, and otherwise in `buffer`.
template <class T>
FPREV_INLINE const char* side_by_side(const Slice& from, T* buffer) {
  if (from.element == kElementOf<T> && from.stride == sizeof(T)) return from.data;
  read(from, buffer);
  return reinterpret_cast<const char*>(buffer);
}

template <class T>
void read(const Strided& from, int64_t first, int64_t count, T* into) {
  for (int64_t done = 0; done < count;) {
    const Slice slice = from.slice(first + done, count - done);
    read(slice, into + done);
    done += slice.count;
  }
}

template <class T>
void write(const Strided& to, int64_t first, int64_t count, const T* from) {
  for (int64_t done = 0; done < count;) {
    const Slice slice = to.slice(first + done, count - done);
    write(slice, from + done);
    done += slice.count;
  }
}
