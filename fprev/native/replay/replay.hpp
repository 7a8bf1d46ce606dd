// Computing outputs: in vector lanes where a program allows it, and otherwise one at a time.
#pragma once

#include "lanes/kernels.hpp"

namespace fprev {

struct Replayer {
  Replayer(const Topology& tree, const Indices& step_of_node, Arithmetic arithmetic, const Indices* live)
      : program(tree, step_of_node, std::move(arithmetic), live),
        plan(plan_lanes(program)),
        plain(plain_plan(program, plan)) {
    if (plan) interleave_strided_chains(program, *plan);
  }

  // With no `kernels`, every output goes to the Evaluator.
  void list(const Batch& batch, const Kernels* kernels, const Threads& threads, double* results) const;
  void grid(const Batch& batch, const Kernels* kernels, const Threads& threads, double* results, size_t width) const;

  bool can_be_a_network() const { return plain && program.bias_leaf < 0; }

  const Program program;
  std::optional<LanePlan> plan;
  const std::optional<PlainPlan> plain;

 private:
  bool suits_a_network(const Batch& batch) const;

  // It is made when first needed, since most programs are only candidates, which see a few short inputs.
  mutable std::once_flag has_network_;
  mutable Network network_;
};

}  // namespace fprev
