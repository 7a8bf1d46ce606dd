#include "products/product.hpp"

namespace fprev {
namespace {

bool is_plain(const Step& step, bool wide) {
  const bool rounds_plainly =
      step.roundings.empty() || (step.roundings.size() == 1 && is_native(step.roundings[0], wide));
  return rounds_plainly && !step.has_scales();
}

// Pushes the sum of the lanes that start at `first`, `first + apart` and so on.
void push_lanes(PlainPlan& plan, int first, int apart) {
  if (apart == plan.lanes) {
    plan.ops.push_back({PlainOp::kStart, first, 0, 1});
    plan.ops.push_back({PlainOp::kFused, first + apart, apart, (plan.length - first - 1) / apart});
    return;
  }
  push_lanes(plan, first, 2 * apart);
  if (first + apart >= plan.length) return;
  push_lanes(plan, first + apart, 2 * apart);
  plan.ops.push_back({PlainOp::kAdd});
}

}  // namespace

std::optional<PlainPlan> plain_plan(const Program& program, const std::optional<LanePlan>& plan) {
  const Arithmetic& arithmetic = program.arithmetic;
  if (!plan || plan->checks_range() || !plan->leaf_steps.empty() ||
      (plan->loses_zero_sign && !arithmetic.finish.plus_zero))
    return {};
  for (const Step& step : arithmetic.steps)
    if (!is_plain(step, plan->wide)) return {};

  PlainPlan plain{plan->wide, {}, program.leaves - (program.bias_leaf >= 0), plan->stack_size};
  for (const LaneOp& op : plan->ops) {
    const bool is_fused = arithmetic.steps[op.leaf_step].roundings.empty();
    switch (op.kind) {
      case LaneOp::kStart: plain.ops.push_back({PlainOp::kStart, op.first, 0, 1}); break;
      case LaneOp::kChain:
        plain.ops.push_back({is_fused ? PlainOp::kFused : PlainOp::kRounded, op.first, op.stride, op.count});
        break;
      case LaneOp::kAdd: plain.ops.push_back({PlainOp::kAdd}); break;
      case LaneOp::kBias: plain.ops.push_back({PlainOp::kBias}); break;
      default: return {};
    }
  }
  return plain;
}

PlainPlan interleaved_plan(int64_t length, int lanes, bool wide) {
  PlainPlan plan{wide, {}, length, 1, lanes};
  for (int left = lanes; left > 1; left /= 2) ++plan.stack_size;
  if (length) push_lanes(plan, 0, 1);
  return plan;
}

Product Product::transposed() const {
  Product other{{}, columns, rows};
  for (const Sheets& each : batch)
    other.batch.push_back({each.y, each.x, each.bias.transposed(), each.results.transposed()});
  return other;
}

}  // namespace fprev
