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

#include "lanes/elements.inc"

#include "lanes/routine.inc"

#include "lanes/mapping.inc"

#include "lanes/product_rows.inc"

#include "lanes/packing.inc"
#include "lanes/product_thin.inc"
#include "lanes/product_tiles.inc"

#include "lanes/product.inc"

#include "lanes/network.inc"

}  // namespace
}  // namespace fprev
