#include <cmath>

#include "accuracy/bound.hpp"
#include "accuracy/exact.hpp"
#include "replay/batch_bindings.hpp"
#include "replay/evaluator.hpp"

namespace fprev {
namespace {

Output<double> error_bounds(const Program& program, nb::handle cells, double scale_doubt, int threads) {
  const GivenBatch given(cells);
  const Batch& batch = given.fitting(program);
  Evaluator{program};  // throws unless it is valid
  std::vector<double> bounds(batch.outputs);
  {
    const nb::gil_scoped_release unlocked;
    for_each_output(batch, 4 * program.operands.size(), interruptible(threads), [&] {
      return [&, bound = Bounder(program, scale_doubt)](size_t t) mutable { bounds[t] = bound(batch[t]); };
    });
  }
  return to_array(std::move(bounds));
}

nb::tuple exact_sums(nb::handle cells, double multiplier, double divisor, int threads) {
  if (!(multiplier > 0 && divisor > 0 && std::isfinite(multiplier + divisor))) throw std::invalid_argument("bad scale");
  const GivenBatch given(cells);
  const Batch& batch = given.batch;
  std::vector<double> high(batch.outputs), low(batch.outputs), magnitude(batch.outputs);
  {
    const nb::gil_scoped_release unlocked;
    for_each_output(batch, batch.length + 64, interruptible(threads), [&] {
      return [&](size_t t) {
        const ExactSum sum = sum_exactly(batch[t], batch.length, multiplier, divisor);
        high[t] = sum.high, low[t] = sum.low, magnitude[t] = sum.magnitude;
      };
    });
  }
  return nb::make_tuple(to_array(std::move(high)), to_array(std::move(low)), to_array(std::move(magnitude)));
}

}  // namespace

void bind_accuracy(nb::module_& module) {
  module.def("error_bounds", error_bounds);
  module.def("exact_sums", exact_sums);
}

}  // namespace fprev
