// The kernels, private to each file that sets a target and FPREV_VECTOR_BYTES.
namespace fprev {
namespace {

#include "lanes/vectors.inc"

#include "lanes/machine.inc"

#include "lanes/job.inc"

#include "lanes/grid.inc"
#include "lanes/list.inc"

#include "lanes/coarse.inc"
#include "lanes/steering.inc"

#include "lanes/routine.inc"

}  // namespace
}  // namespace fprev
