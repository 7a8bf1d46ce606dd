// SplitMix64. The standard distributions differ between libraries, and a seed must mean one thing everywhere.
#pragma once
#include <cstddef>
#include <cstdint>

namespace fprev {

inline uint64_t mix(uint64_t z) {
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ull;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EBull;
  return z ^ (z >> 31);
}

inline uint64_t combine(uint64_t hash, int64_t value) {
  return mix(hash + 0x9E3779B97F4A7C15ull + static_cast<uint64_t>(value));
}

class Random {
 public:
  explicit Random(uint64_t seed) : state_(mix(seed)) {}
  uint64_t next() { return mix(state_ += 0x9E3779B97F4A7C15ull); }
  // Uniform below `bound`, which is at most 2^32.
  size_t below(size_t bound) { return static_cast<size_t>(((next() >> 32) * bound) >> 32); }
  template <class Items>
  auto pick(const Items& items) {
    return items[below(items.size())];
  }

 private:
  uint64_t state_;
};

}  // namespace fprev
