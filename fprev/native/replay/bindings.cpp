#include "bindings.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "replay/batch_bindings.hpp"
#include "replay/doubles.hpp"
#include "replay/environment.hpp"
#include "replay/evaluator.hpp"
#include "replay/replay.hpp"

namespace fprev {
namespace {

// The Python enumerations list their members in the same order as ours.
template <class Enum>
Enum member(nb::handle record, const char* name) {
  return static_cast<Enum>(field<int>(record.attr(name), "ordinal"));
}

Rounding rounding_from(nb::handle record) {
  const nb::object format = record.attr("format");
  const Rounding rounding{field<int>(format, "precision"),    field<int>(format, "min_exponent"),
                          field<int>(format, "max_exponent"), member<Mode>(record, "mode"),
                          member<Flush>(record, "flush"),     field<bool>(record, "padded"),
                          field<bool>(record, "plus_zero")};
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
    unit.late =
        Merge{bounded(late, "sum_bits", 0, kMostAlignment), bounded(late, "accumulator_bits", 0, kMostAlignment),
              member<Mode>(late, "mode"), optional_exponent(late, "drops_beyond")};
  return unit;
}

Step step_from(nb::handle record) {
  const nb::object unit = record.attr("unit");
  Step step;
  step.factors = roundings_from(record.attr("factors"));
  step.roundings = roundings_from(record.attr("roundings"));
  step.plus_zero = field<bool>(record, "plus_zero");
  step.carry = member<Carry>(record, "carry");
  if (!unit.is_none()) step.unit = unit_from(unit);
  for (nb::handle scale : record.attr("scales")) {
    auto& into = scale.attr("factor").is_none() ? step.scales : step.factor_scales.at(field<size_t>(scale, "factor"));
    into.push_back({roundings_from(scale.attr("roundings")), member<Multiplier>(scale, "by"),
                    field<double>(scale, "constant"), field<bool>(scale, "divides")});
  }
  return step;
}

Finish finish_from(nb::handle record) {
  return {field<bool>(record, "plus_zero"), member<Scaling>(record, "scaling"), field<double>(record, "constant"),
          roundings_from(record.attr("roundings"))};
}

void make_program(Replayer* self, const Topology& tree, Input<int32_t> step_of_node, nb::sequence steps,
                  nb::handle finish, nb::sequence factor_formats, nb::handle bias_format, int block,
                  int least_scale_exponent, int scale_span, std::optional<Input<int32_t>> given_live) {
  Arithmetic arithmetic{roundings_from(factor_formats), std::nullopt, std::max(block, 0),
                        least_scale_exponent,           {},           finish_from(finish)};
  arithmetic.scale_span = std::max(scale_span, 0);
  if (!bias_format.is_none()) arithmetic.bias_format = rounding_from(bias_format);
  for (nb::handle step : steps) arithmetic.steps.push_back(step_from(step));
  const Indices live = given_live ? to_indices(*given_live) : Indices();
  new (self) Replayer(tree, to_indices(step_of_node), std::move(arithmetic), given_live ? &live : nullptr);
}

Output<double> run(const Replayer& self, nb::handle operands, Input<int64_t> rows, Input<int64_t> columns,
                   const std::string& kernels, int threads) {
  const Batch batch = batch_from(operands, rows, columns);
  require_fit(self.program, batch);
  std::vector<double> results(rows.size());
  {
    const nb::gil_scoped_release unlocked;
    self.list(batch, kernels_named(kernels), interruptible(threads), results.data());
  }
  return to_array(std::move(results));
}

// x and y have a row for each input, and a column for each of the `leaves` that are live in the program.
Output<double> run_sparse(const Replayer& self, Input<int32_t> leaves, Input<double, 2> x, Input<double, 2> y) {
  const Program& program = self.program;
  if (program.arithmetic.block || program.arithmetic.scale_span || x.shape(1) != leaves.size() ||
      y.shape(1) != leaves.size() || x.shape(0) != y.shape(0))
    throw std::invalid_argument("the factors do not fit the program");
  for (size_t i = 0; i < leaves.size(); ++i)
    if (leaves(i) < 0 || leaves(i) >= program.leaves) throw std::out_of_range("no such leaf");
  const DefaultEnvironment environment;
  Evaluator evaluate(program);
  std::vector<double> xs(program.leaves), ys(program.arithmetic.factor_formats.size() == 2 ? program.leaves : 0);
  std::vector<double> results(x.shape(0));
  for (size_t row = 0; row < results.size(); ++row) {
    for (size_t i = 0; i < leaves.size(); ++i) {
      xs[leaves(i)] = x(row, i);
      if (!ys.empty()) ys[leaves(i)] = y(row, i);
    }
    results[row] = evaluate({xs.data(), ys.empty() ? nullptr : ys.data(), xs.back(), nullptr, nullptr});
  }
  return to_array(std::move(results));
}

void fill(const Replayer& self, nb::handle operands, Input<int64_t> rows, Input<int64_t> columns,
          const std::string& kernels, int threads,
          nb::ndarray<double, nb::ndim<2>, nb::c_contig, nb::device::cpu> results) {
  const Batch batch = batch_from(operands, rows, columns, true);
  require_fit(self.program, batch);
  if (results.shape(0) != batch.x.rows || results.shape(1) != (batch.y ? batch.y.rows : 1))
    throw std::invalid_argument("the results do not fit the operands");
  const nb::gil_scoped_release unlocked;
  self.grid(batch, kernels_named(kernels), interruptible(threads), results.data(), results.shape(1));
}

// `factors` has x, and then any y, with a row for each input.
Output<double> steer(const Replayer& self, nb::handle record, uint64_t seed, const std::string& kernels,
                     nb::ndarray<nb::ndim<3>, nb::c_contig, nb::device::cpu> factors) {
  const Steering steering{field<int>(record, "precision"),         field<bool>(record, "rounds"),
                          field<bool>(record, "full_products"),    field<int>(record, "unit_exponent"),
                          field<int>(record, "coarse_y_exponent"), field<int>(record, "fine_y_exponent")};
  const bool narrow = factors.dtype() == nb::dtype<float>();
  if (!(narrow || factors.dtype() == nb::dtype<double>()) ||
      factors.shape(0) != self.program.arithmetic.factor_formats.size() || factors.shape(1) > kSteeredAtOnce ||
      factors.shape(2) < static_cast<size_t>(self.program.leaves) + kSteeredAtOnce)
    throw std::invalid_argument("the factors do not fit the program");
  std::vector<double> totals(factors.shape(1));
  char* x = static_cast<char*>(factors.data());
  const Steered into{x,
                     factors.shape(0) == 2 ? x + factors.nbytes() / 2 : nullptr,
                     narrow,
                     static_cast<int64_t>(factors.shape(2)),
                     static_cast<int>(totals.size()),
                     totals.data()};
  const Kernels* chosen = kernels_named(kernels);
  {
    const nb::gil_scoped_release unlocked;
    const DefaultEnvironment environment;
    (chosen ? chosen : &kPortable)->steer(self.program, steering, seed, into);
  }
  return to_array(std::move(totals));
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
  nb::class_<Replayer>(module, "Program")
      .def("__init__", make_program, "tree"_a, "step_of_node"_a, "steps"_a, "finish"_a, "factor_formats"_a,
           "bias_format"_a.none(), "block"_a, "least_scale_exponent"_a, "scale_span"_a, "live"_a.none())
      .def("run", run)
      .def("run_sparse", run_sparse)
      .def("fill", fill, "operands"_a, "rows"_a, "columns"_a, "kernels"_a, "threads"_a, "results"_a.noconvert())
      .def("validate", [](const Replayer& self) { Evaluator{self.program}; })
      .def_prop_ro("runs_in_lanes", [](const Replayer& self) { return self.plan.has_value(); })
      .def_prop_ro("can_be_a_network", &Replayer::can_be_a_network)
      .def("steer", steer, "steering"_a, "seed"_a, "kernels"_a, "factors"_a.noconvert());
  nb::class_<EnvironmentPutAside>(module, "EnvironmentPutAside")
      .def(nb::init<>())
      .def("swap", &EnvironmentPutAside::swap);
  nb::list names;
  for (const Kernels* kernels : usable_kernels()) names.append(kernels->name);
  names.append("scalar");
  module.attr("KERNELS") = nb::tuple(names);
  module.attr("STEERED_AT_ONCE") = kSteeredAtOnce;
  module.def("round_values", round_values);
  module.def("call_in_default_environment", call_in_default_environment);
}

}  // namespace fprev
