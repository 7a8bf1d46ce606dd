// Routines come from model/functions/routine.py, which has checked the kinds and the order of their values.
#include "bindings.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "lanes/kernels.hpp"
#include "routines/folder.hpp"
#include "routines/strided.hpp"

namespace fprev {
namespace {

using AnyInput = nb::ndarray<nb::ro, nb::device::cpu>;
using AnyOutput = nb::ndarray<nb::c_contig, nb::device::cpu>;

// Starting a thread takes as long as a few dozen blocks.
constexpr size_t kTaskElements = 256 * kBlock;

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
    if (step.primitive == Primitive::kInput) routine.inputs.push_back(step);
    else if (step.primitive == Primitive::kConstant) routine.constants.push_back(step);
    else routine.body.push_back(step);
  }
  for (size_t result : results) routine.results.push_back(slots.at(result));
  new (self) Compiled(std::move(made));
}

// Fills the results, which have as many elements as each argument.
void run(const Compiled& self, const std::vector<AnyInput>& arguments, const std::vector<AnyOutput>& results,
         const std::string& kernels_name, int threads) {
  const Routine& routine = self.routine;
  const Kernels* kernels = kernels_named(kernels_name);
  const auto run_block = (kernels ? kernels : &kPortable)->run_routine;
  const size_t size = results.at(0).size();
  std::vector<Strided> sources;
  for (const RoutineStep& input : routine.inputs) {
    const AnyInput& argument = arguments.at(input.immediate);
    require_kind(argument, input.result.kind);
    if (argument.size() != size) throw std::invalid_argument("an argument has the wrong size");
    sources.emplace_back(argument);
  }
  for (size_t i = 0; i < routine.results.size(); ++i) {
    require_kind(results.at(i), routine.results[i].kind);
    if (results[i].size() != size) throw std::invalid_argument("a result has the wrong size");
  }

  const nb::gil_scoped_release unlocked;
  run_tasks((size + kTaskElements - 1) / kTaskElements, interruptible(threads), [&] {
    return [&, registers = Registers(routine)](size_t task) mutable {
      const size_t end = std::min(size, (task + 1) * kTaskElements);
      for (size_t first = task * kTaskElements; first < end; first += kBlock) {
        const size_t count = std::min(kBlock, end - first);
        for (size_t i = 0; i < sources.size(); ++i) {
          const Slot slot = routine.inputs[i].result;
          with_type(slot.kind, [&](auto zero) { sources[i].read(first, count, registers.at<decltype(zero)>(slot)); });
        }
        run_block(routine, registers, count);
        for (size_t i = 0; i < routine.results.size(); ++i)
          with_type(routine.results[i].kind, [&](auto zero) {
            using T = decltype(zero);
            std::copy_n(registers.at<T>(routine.results[i]), count, static_cast<T*>(results[i].data()) + first);
          });
      }
    };
  });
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
    run_tasks((count + kBlock - 1) / kBlock, interruptible(rows.size() > kTaskElements ? threads : 1), [&] {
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
      .def("run", run, "arguments"_a, "results"_a.noconvert(), "kernels"_a, "threads"_a);
  module.def("fold_rows", fold_rows, "routines"_a, "steps"_a, "rows"_a, "parts"_a.noconvert(), "kernels"_a,
             "threads"_a);
}

}  // namespace fprev
