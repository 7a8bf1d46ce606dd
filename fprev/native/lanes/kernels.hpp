// The code that is compiled once for each set of vector instructions. All sets give the same bits.
#pragma once

#include <stdexcept>
#include <string>

#include "lanes/plan.hpp"
#include "products/product.hpp"
#include "replay/batch.hpp"
#include "replay/steering.hpp"
#include "routines/mapping.hpp"
#include "sums/network.hpp"

namespace fprev {

struct Kernels {
  const char* name;
  // results[t] for each output of a list.
  void (*replay_list)(const Program&, const LanePlan&, const Batch&, const Threads&, double* results);
  // results[row * width + column] for each output of a grid.
  void (*replay_grid)(const Program&, const LanePlan&, const Batch&, const Threads&, double* results, size_t width);
  void (*multiply)(const PlainPlan&, const Product&, const Threads&);
  // A result for each of the network's outputs, for each output of a list. Doubles need a wide network.
  void (*run_network)(const Network&, const Finish&, const Batch&, const Threads&, double* results);
  void (*steer)(const Program&, const Steering&, uint64_t seed, const Steered&);
  void (*run_routine)(const Routine&, Registers&, size_t count);
  void (*run_mapping)(const Mapping&, const Threads&);
};

extern const Kernels kPortable, kAvx2, kAvx512;

// Those that this processor can run, fastest first.
inline std::vector<const Kernels*> usable_kernels() {
  std::vector<const Kernels*> usable;
#if defined(__x86_64__)
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
    usable.push_back(&kAvx512);
  if (has_avx2) usable.push_back(&kAvx2);
#endif
  usable.push_back(&kPortable);
  return usable;
}

// "scalar" names none.
inline const Kernels* kernels_named(const std::string& name) {
  static const std::vector<const Kernels*> usable = usable_kernels();
  for (const Kernels* kernels : usable)
    if (name == kernels->name) return kernels;
  if (name != "scalar") throw std::invalid_argument("this processor cannot run " + name);
  return nullptr;
}

}  // namespace fprev
