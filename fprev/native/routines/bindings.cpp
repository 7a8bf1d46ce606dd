// Routines come from model/functions/routine.py, which has checked the kinds and the order of their values.
#include "memory/bindings.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "routines/folder.hpp"

namespace fprev {
namespace {

using AnyInput = nb::ndarray<nb::ro, nb::device::cpu>;
using AnyOutput = nb::ndarray<nb::c_contig, nb::device::cpu>;

struct Compiled {
  Routine routine;
  std::vector<AnyInput> tables;  // which its instructions point into
};

template <class Array>
void require_kind(const Array& array, Kind kind) {
  with_type(kind, [&](auto zero) {
    if (array.dtype() != nb::dtype<decltype(zero)>()) throw std::invalid_argument("an array has the wrong dtype");
  });
}

// For each value, the last instruction that reads it. An input, a constant or a result has none, since it must stay.
std::vector<size_t> last_uses(nb::tuple instructions, const std::vector<size_t>& results) {
  std::vector<size_t> last(instructions.size());
  for (size_t place = 0; place < last.size(); ++place)
    for (size_t argument : field<std::vector<size_t>>(instructions[place], "arguments"))
      if (field<nb::tuple>(instructions[argument], "arguments").size()) last.at(argument) = place;
  for (size_t result : results) last.at(result) = last.size();
  return last;
}

// Whether this step takes the last one's result a degree further by Horner's rule.
bool continues_a_polynomial(const Routine& routine, const RoutineStep& step) {
  if (routine.body.empty()) return false;
  const RoutineStep& last = routine.body.back();
  const auto is_the_addend = [&](const RoutineStep& constant) { return constant.result == step.c; };
  return step.primitive == Primitive::kFma && last.primitive == Primitive::kFma && step.a == last.result &&
         step.b == last.b && std::any_of(routine.constants.begin(), routine.constants.end(), is_the_addend);
}

void compile(Compiled* self, nb::tuple instructions, const std::vector<size_t>& results) {
  Compiled made;
  Routine& routine = made.routine;
  std::vector<size_t> last = last_uses(instructions, results);
  std::vector<Slot> slots;
  std::vector<size_t> free[4];
  for (nb::handle given : instructions) {
    const auto arguments = field<std::vector<size_t>>(given, "arguments");
    const int kind = field<int>(given.attr("kind"), "ordinal");
    RoutineStep step{};
    step.primitive = static_cast<Primitive>(field<int>(given.attr("primitive"), "ordinal"));
    step.immediate = field<int64_t>(given, "immediate");
    step.result.kind = static_cast<Kind>(kind);
    // Inputs and constants are written before the body runs, so no other value can share their slots.
    if (arguments.empty() || free[kind].empty()) {
      step.result.number = routine.slots[kind]++;
    } else {
      step.result.number = free[kind].back();
      free[kind].pop_back();
    }
    Slot* operands[] = {&step.a, &step.b, &step.c};
    for (size_t i = 0; i < 3 && !arguments.empty(); ++i) *operands[i] = slots.at(arguments[i % arguments.size()]);
    const bool is_merged = continues_a_polynomial(routine, step) && last[arguments[0]] == slots.size();
    for (size_t argument : arguments)
      if (last[argument] == slots.size()) {
        free[static_cast<int>(slots[argument].kind)].push_back(slots[argument].number);
        last[argument] = 0;
      }
    if (step.primitive == Primitive::kLookup) {
      const AnyInput& table = made.tables.emplace_back(field<AnyInput>(given.attr("table"), "values"));
      require_kind(table, step.result.kind);
      step.table = table.data();
      step.table_size = static_cast<int32_t>(table.size());
    }
    slots.push_back(step.result);
    if (step.primitive == Primitive::kInput) {
      routine.inputs.push_back(step);
    } else if (step.primitive == Primitive::kConstant) {
      routine.constants.push_back(step);
    } else if (is_merged) {
      routine.body.back().coefficients.push_back(step.c);
      routine.body.back().result = step.result;
    } else {
      routine.body.push_back(step);
    }
  }
  for (size_t result : results) routine.results.push_back(slots.at(result));
  new (self) Compiled(std::move(made));
}

void run_compiled(const Compiled& self, nb::handle arguments, nb::handle results, nb::tuple given_workers,
                  nb::handle totals, double divisor) {
  Viewer viewer;
  const Mapping mapping(self.routine, viewer.all(arguments), viewer.all(results), viewer.all(totals), divisor);
  const Workers workers(given_workers);
  const nb::gil_scoped_release unlocked;
  workers.kernels->run_mapping(mapping, workers.threads);
}

// Fills `parts` with the first accumulator of each row. The node Folded, in model/functions/nodes.py, has checked all.
void fold_rows(const std::vector<const Compiled*>& compiled, nb::ndarray<const int32_t, nb::c_contig> steps,
               const AnyInput& rows, const AnyOutput& parts, const std::string& kernels_name, int threads) {
  const Kernels* kernels = kernels_named(kernels_name);
  Fold fold{{}, steps.data(), steps.shape(0), (kernels ? kernels : &kPortable)->run_routine};
  for (const Compiled* each : compiled) fold.routines.push_back(&each->routine);
  const std::vector<Slot>& state = fold.routines.at(0)->results;
  require_kind(rows, state[0].kind);
  require_kind(parts, state[0].kind);
  const size_t count = rows.shape(0);
  if (rows.ndim() != 2 || parts.size() != count * state.size()) throw std::invalid_argument("a fold's sizes disagree");

  const nb::gil_scoped_release unlocked;
  with_type(state[0].kind, [&](auto zero) {
    using T = decltype(zero);
    const T* values = static_cast<const T*>(rows.data());
    const FoldedRows<T> folded{values, count, rows.shape(1), rows.stride(0), rows.stride(1)};
    run_tasks((count + kBlock - 1) / kBlock, interruptible(threads).worth(4.0 * rows.size()), [&] {
      return [&, folder = Folder<T>(fold, folded)](size_t task) mutable {
        folder.run(task * kBlock, static_cast<T*>(parts.data()));
      };
    });
  });
}

}  // namespace

void bind_routines(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Compiled>(module, "Routine")
      .def("__init__", compile)
      .def("run", run_compiled, "arguments"_a, "results"_a, "workers"_a, "totals"_a = nb::tuple(), "divisor"_a = 1.0);
  module.def("fold_rows", fold_rows, "routines"_a, "steps"_a, "rows"_a, "parts"_a.noconvert(), "kernels"_a,
             "threads"_a);
}

}  // namespace fprev
