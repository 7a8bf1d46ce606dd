#include "bindings.hpp"

#include <nanobind/stl/optional.h>

#include "replay/doubles.hpp"
#include "replay/environment.hpp"
#include "replay/evaluator.hpp"
#include "replay/replay.hpp"
#include "replay/steering.hpp"

namespace fprev {
namespace {

template <class T>
T field(nb::handle record, const char* name) {
  return nb::cast<T>(record.attr(name));
}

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

void check_rows(const Input<int64_t>& indices, size_t outputs, size_t rows) {
  if (indices.size() != outputs) throw std::invalid_argument("each output needs a row and a column");
  for (size_t t = 0; t < outputs; ++t)
    if (static_cast<size_t>(indices.data()[t]) >= rows) throw std::out_of_range("no such row");
}

Output<double> run(const Program& program, Input<double, 2> x, std::optional<Input<double, 2>> y,
                   std::optional<Input<double>> bias, std::optional<Input<double, 2>> x_scales,
                   std::optional<Input<double, 2>> y_scales, Input<int64_t> rows, Input<int64_t> columns, int threads) {
  const size_t length = x.shape(1), outputs = rows.size();
  const bool has_bias = program.bias_leaf >= 0;
  if (length + has_bias < static_cast<size_t>(program.leaves) || has_bias != bias.has_value() ||
      y.has_value() != (program.arithmetic.factor_formats.size() == 2) || (y && y->shape(1) != length) ||
      (bias && bias->size() != outputs))
    throw std::invalid_argument("the operands do not fit the program");
  const size_t block = program.arithmetic.block, blocks = block ? (program.leaves - has_bias + block - 1) / block : 0;
  if (block && !(y && x_scales && y_scales && x_scales->shape(0) == x.shape(0) && y_scales->shape(0) == y->shape(0) &&
                 x_scales->shape(1) == blocks && y_scales->shape(1) == blocks))
    throw std::invalid_argument("the scales do not fit the operands");
  check_rows(rows, outputs, x.shape(0));
  if (y) check_rows(columns, outputs, y->shape(0));

  std::vector<double> results(outputs);
  {
    const nb::gil_scoped_release unlocked;
    const Batch batch{x.data(), y ? y->data() : nullptr, bias ? bias->data() : nullptr,
                      block ? x_scales->data() : nullptr, block ? y_scales->data() : nullptr, rows.data(),
                      columns.data(), length, blocks, outputs, results.data()};
    replay(program, batch, threads, [] {
      const nb::gil_scoped_acquire locked;
      if (PyErr_CheckSignals()) throw nb::python_error();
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
      .def("run", run, "x"_a, "y"_a.none(), "bias"_a.none(), "x_scales"_a.none(), "y_scales"_a.none(), "rows"_a, "columns"_a, "threads"_a)
      .def("validate", [](const Program& program) { Evaluator{program}; })
      .def("steer", steer_once);
  module.def("round_values", round_values);
  module.def("call_in_default_environment", call_in_default_environment);
}

}  // namespace fprev
