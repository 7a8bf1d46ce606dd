#include "lanes/prelude.hpp"

#if defined(__x86_64__)
#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma,avx512f,avx512dq,avx512bw,avx512vl"))), \
                             apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma,avx512f,avx512dq,avx512bw,avx512vl")
#endif

#define FPREV_VECTOR_BYTES 64
#include "lanes/all.inc"

#if defined(__clang__)
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

const fprev::Kernels fprev::kAvx512{"avx512",    replay_list, replay_grid, multiply,
                                    run_network, steer,       run_routine, run_mapping};
#endif
