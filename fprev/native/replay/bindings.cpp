#include "bindings.hpp"

#include <nanobind/stl/optional.h>

#include "replay/batch_bindings.hpp"
#include "replay/doubles.hpp"
#include "replay/environment.hpp"
#include "replay/evaluator.hpp"
#include "replay/steering.hpp"

namespace fprev {
namespace {

// The Python enumerations list their members in the same order as ours.
template <class Enum>
Enum member(nb::handle record, const char* name) {
  return static_cast<Enum>(field<int>(record.attr(name), "ordinal"));
}

Rounding rounding_from(nb::handle record) {
  const nb::object format = record.attr("format");
  const Rounding rounding{field<int>(format, "precision"), field<int>(format, "min_exponent"),
                          field<int>(format, "max_exponent"), member<Mode>(record, "mode"), member<Flush>(record, "flush"),
                          field<bool>(record, "padded")};
  if (rounding.precision < 1 || rounding.precision > kWidestPrecision) throw std::invalid_argument("bad precision");
  return rounding;
}

std::vector<Rounding> roundings_from(nb::handle sequence) {
  std::vector<Rounding> roundings;
  for (nb::handle record : sequence) roundings.push_back(rounding_from(record));
  return roundings;
}

int bounded(nb::handle record, const char* name, int least, int most) {
  const int value = field<int>(record, name);
  if (value < least || value > most) throw std::invalid_argument(std::string("a unit's ") + name + " is out of range");
  return value;
}

std::optional<int> optional_exponent(nb::handle record, const char* name) {
  return record.attr(name).is_none() ? std::nullopt : std::optional(bounded(record, name, -800, 800));
}

Unit unit_from(nb::handle record) {
  Unit unit{bounded(record, "alignment", 0, kMostAlignment),
            member<Mode>(record, "mode"),
            field<bool>(record, "normalises_products"),
            field<bool>(record, "normalises_subnormals"),
            field<bool>(record, "overflows_to_infinity"),
            optional_exponent(record, "floor"),
            optional_exponent(record, "product_limit"),
            bounded(record, "run", 1, 1024),
            std::nullopt,
            std::nullopt};
  if (!record.attr("odd_even").is_none()) unit.odd_even = member<Mode>(record, "odd_even");
  if (const nb::object late = record.attr("late"); !late.is_none())
    unit.late = Merge{bounded(late, "sum_bits", 0, kMostAlignment), bounded(late, "accumulator_bits", 0, kMostAlignment),
                      member<Mode>(late, "mode"), optional_exponent(late, "drops_beyond")};
  return unit;
}

Step step_from(nb::handle record) {
  const nb::object unit = record.attr("unit");
  return {roundings_from(record.attr("factors")), roundings_from(record.attr("roundings")), field<bool>(record, "plus_zero"),
          member<Carry>(record, "carry"), unit.is_none() ? std::nullopt : std::optional(unit_from(unit))};
}

Finish finish_from(nb::handle record) {
  return {field<bool>(record, "plus_zero"), member<Scaling>(record, "scaling"), field<double>(record, "constant"),
          roundings_from(record.attr("roundings"))};
}

void make_program(Program* self, const Topology& tree, Input<int32_t> step_of_node, nb::sequence steps,
                  nb::handle finish, nb::sequence factor_formats, nb::handle bias_format, int block,
                  int least_scale_exponent, std::optional<Input<int32_t>> given_live) {
  Arithmetic arithmetic{roundings_from(factor_formats), std::nullopt, std::max(block, 0), least_scale_exponent, {}, finish_from(finish)};
  if (!bias_format.is_none()) arithmetic.bias_format = rounding_from(bias_format);
  for (nb::handle step : steps) arithmetic.steps.push_back(step_from(step));
  const Indices live = given_live ? to_indices(*given_live) : Indices();
  new (self) Program(tree, to_indices(step_of_node), std::move(arithmetic), given_live ? &live : nullptr);
}

Output<double> run(const Program& program, nb::handle cells, int threads) {
  const GivenBatch given(cells);
  const Batch& batch = given.fitting(program);
  std::vector<double> results(batch.outputs);
  {
    const nb::gil_scoped_release unlocked;
    for_each_output(batch, program.operands.size(), interruptible(threads), [&] {
      return [&, evaluate = Evaluator(program)](size_t t) mutable { results[t] = evaluate(batch[t]); };
    });
  }
  return to_array(std::move(results));
}

nb::tuple steer_once(const Program& program, nb::handle record, uint64_t seed) {
  const Steering steering{field<int>(record, "precision"),         field<bool>(record, "rounds"),
                          field<bool>(record, "full_products"),    field<int>(record, "unit_exponent"),
                          field<int>(record, "coarse_y_exponent"), field<int>(record, "fine_y_exponent")};
  std::vector<double> x(program.leaves, 0), y(program.leaves, 1);
  double total;
  {
    const nb::gil_scoped_release unlocked;
    total = steer(program, steering, seed, x.data(), y.data());
  }
  return nb::make_tuple(to_array(std::move(x)), to_array(std::move(y)), total);
}

Output<double> round_values(Input<double> values, nb::handle record) {
  const Rounding rounding = rounding_from(record);
  const DefaultEnvironment environment;
  std::vector<double> results(values.size());
  for (size_t i = 0; i < results.size(); ++i) results[i] = round_double(values.data()[i], rounding);
  return to_array(std::move(results));
}

// Lets NumPy convert subnormals while a library under study has told the processor to flush them.
nb::object call_in_default_environment(nb::callable function) {
  const DefaultEnvironment environment;
  return function();
}

}  // namespace

void bind_replay(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Program>(module, "Program")
      .def("__init__", make_program, "tree"_a, "step_of_node"_a, "steps"_a, "finish"_a, "factor_formats"_a,
           "bias_format"_a.none(), "block"_a, "least_scale_exponent"_a, "live"_a.none())
      .def("run", run)
      .def("validate", [](const Program& program) { Evaluator{program}; })
      .def("steer", steer_once);
  module.def("round_values", round_values);
  module.def("call_in_default_environment", call_in_default_environment);
}

}  // namespace fprev
