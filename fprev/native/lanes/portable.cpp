#include "lanes/prelude.hpp"

#define FPREV_VECTOR_BYTES 16
#include "lanes/all.inc"

const fprev::Kernels fprev::kPortable{"portable",  replay_list, replay_grid, multiply,
                                      run_network, steer,       run_routine, run_mapping};
