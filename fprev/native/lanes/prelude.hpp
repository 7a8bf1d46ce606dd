// All that the kernels use. It is included before any target is set, so that the linker can never choose a copy of
// some shared inline function that needs instructions the processor lacks.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <memory>
#include <type_traits>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "lanes/kernels.hpp"
#include "random.hpp"
#include "replay/evaluator.hpp"
#include "replay/terms.hpp"
