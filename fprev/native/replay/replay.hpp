// Computing outputs: in vector lanes where a program allows it, and otherwise one at a time.
#pragma once

#include "lanes/kernels.hpp"

namespace fprev {

struct Replayer {
  Replayer(const Topology& tree, const Indices& step_of_node, Arithmetic arithmetic, const Indices* live)
      : program(tree, step_of_node, std::move(arithmetic), live),
        plan(plan_lanes(program)),
        plain(plain_plan(program, plan)) {}

  // With no `kernels`, every output goes to the Evaluator.
  void list(const Batch& batch, const Kernels* kernels, const Threads& threads, double* results) const;
  void grid(const Batch& batch, const Kernels* kernels, const Threads& threads, double* results, size_t width) const;

  const Program program;
  const std::optional<LanePlan> plan;
  const std::optional<PlainPlan> plain;
};

}  // namespace fprev
