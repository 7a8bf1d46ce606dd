#include "lanes/plan.hpp"

#include <algorithm>

#include "replay/terms.hpp"

namespace fprev {
namespace {

class Planner {
 public:
  Planner(const Program& program, bool wide)
      : program_(program),
        arithmetic_(program.arithmetic),
        precision_(wide ? 53 : 24),
        max_exponent_(wide ? 1023 : 127) {
    plan_.wide = wide;
    plan_.stack_size = program.stack_size + 2;
  }

  std::optional<LanePlan> run() {
    if (program_.is_partial || program_.result.is_leaf() || arithmetic_.block) return {};
    for (const Rounding& format : arithmetic_.factor_formats) require(holds(format));
    require(!arithmetic_.bias_format || holds(*arithmetic_.bias_format));
    for (const Step& step : arithmetic_.steps) admit(step);
    for (const Instruction& instruction : program_.instructions) {
      if (!possible_) return {};
      if (arithmetic_.steps[instruction.step].unit) fuse(instruction);
      else add(instruction);
      scale(instruction.step, instruction.leaf);
    }
    require(!has_fused_scale(program_.result) && !(scales_factors_ && plan_.checks_range()));
    if (!possible_) return {};
    auto rounds_factors = [](const Step& step) { return !step.factors.empty(); };
    if (plan_.has_units || scales_factors_ ||
        std::any_of(arithmetic_.steps.begin(), arithmetic_.steps.end(), rounds_factors)) {
      plan_.leaf_steps.resize(program_.leaves);
      for (Operand operand : program_.operands)
        if (operand.is_leaf()) plan_.leaf_steps[operand.source] = operand.step;
    }
    return std::move(plan_);
  }

 private:
  void require(bool condition) { possible_ &= condition; }

  bool holds(const Rounding& format) const {
    return format.precision <= precision_ && format.max_exponent <= max_exponent_ &&
           format.min_exponent >= 1 - max_exponent_;
  }

  void admit(const Step& step) {
    require(step.carry == Carry::kNone);
    plan_.loses_zero_sign |= step.plus_zero || step.unit;
    for (const Rounding& to : step.factors) require(holds(to)), plan_.loses_zero_sign |= to.padded;
    for (const Rounding& to : step.roundings) {
      // Two spare bits let a sum be rounded to odd first. A unit's own rounding starts from an integer.
      const bool spare =
          to.precision + 2 <= precision_ || (step.unit && &to == &step.roundings[0] && to.mode == Mode::kTowardZero);
      const bool emulated = holds(to) && spare && (to.mode == Mode::kNearestEven || to.mode == Mode::kTowardZero);
      require(to.min_exponent < 0 && !to.padded && (emulated || is_native(to, plan_.wide)));
      plan_.loses_zero_sign |= to.plus_zero;
      if (to.flush != Flush::kNever) plan_.least_grain = std::max(plan_.least_grain, to.min_exponent);
      // Scaled values have no grain that would show them safe from a flush.
      require(to.flush == Flush::kNever || !has_scales_);
    }
    for (const std::vector<Scale>& scales : step.factor_scales)
      for (const Scale& each : scales) admit_on_a_factor(each);
    for (const Scale& each : step.scales) admit(each);
  }

  void admit(const Scale& scale) {
    require(plan_.wide ? scale.by == Multiplier::kConstant : static_cast<float>(scale.constant) == scale.constant);
    for (const Rounding& to : scale.roundings) {
      const bool narrows = &to != &scale.roundings[0] && holds(to) && to.precision + 2 <= precision_ &&
                           to.min_exponent < 0 && to.mode == Mode::kNearestEven;
      require(to.flush == Flush::kNever && (narrows || is_native(to, plan_.wide)));
      plan_.loses_zero_sign |= to.plus_zero;
    }
  }

  // It is applied in doubles as the factor is read, which must round no more than its own roundings do.
  void admit_on_a_factor(const Scale& scale) {
    scales_factors_ = true;
    require(scale.by == Multiplier::kConstant && !scale.roundings.empty());
    bool is_narrow = static_cast<float>(scale.constant) == scale.constant;
    for (const Rounding& format : arithmetic_.factor_formats) is_narrow &= format.precision <= 24;
    for (const Rounding& to : scale.roundings) {
      const bool is_plain = to.mode == Mode::kNearestEven && to.flush == Flush::kNever && !to.plus_zero;
      require(holds(to) && is_plain && (is_narrow ? to.precision <= 24 : is_native(to, true)));
    }
  }

  int32_t step_of(Operand operand) const {
    return operand.is_leaf() ? operand.step : program_.instructions[~operand.source].step;
  }

  bool has_fused_scale(Operand operand) const {
    const std::vector<Scale>& scales = arithmetic_.steps[step_of(operand)].scales;
    return !scales.empty() && scales.back().roundings.empty();
  }

  void scale(int32_t step, int32_t leaf) {
    if (!arithmetic_.steps[step].scales.empty()) plan_.ops.push_back({LaneOp::kScale, step, 0, leaf, 0, 0});
  }

  bool is_product(Operand operand) const {
    return arithmetic_.factor_formats.size() == 2 && operand.source != program_.bias_leaf;
  }
  bool is_fused(Operand leaf) const { return is_product(leaf) && arithmetic_.steps[leaf.step].roundings.empty(); }

  int product_precision(Operand leaf) const {
    const Step& step = arithmetic_.steps[leaf.step];
    int precision = 0;
    for (size_t which = 0; which < 2; ++which)
      precision += std::min(given_format(arithmetic_, step, which).precision,
                            which < step.factors.size() ? step.factors[which].precision : INT_MAX);
    return precision;
  }

  bool has_the_range_of_any_product(const Step& leaf) const {
    int least = 0, most = 0;
    for (const Rounding& format : arithmetic_.factor_formats) {
      least += format.min_exponent - format.precision;
      most += format.max_exponent + 1;
    }
    return leaf.factors.empty() && !leaf.has_scales() && least > -max_exponent_ && most < max_exponent_;
  }

  // A product that no native operation rounds must be exact in a lane.
  void admit(Operand leaf, const Rounding* first_rounding) {
    require(leaf.source == program_.bias_leaf || arithmetic_.steps[leaf.step].scales.empty());
    const std::vector<Rounding>& own = arithmetic_.steps[leaf.step].roundings;
    if (!own.empty()) first_rounding = &own[0];
    if (!is_product(leaf) || (first_rounding && is_native(*first_rounding, plan_.wide))) return;
    require(product_precision(leaf) <= precision_);
    if (has_the_range_of_any_product(arithmetic_.steps[leaf.step])) return;
    plan_.least_grain = std::max(plan_.least_grain, 1 - max_exponent_);
    plan_.most_top = max_exponent_;
  }

  void push(Operand leaf) {
    admit(leaf, nullptr);
    plan_.ops.push_back(
        {leaf.source == program_.bias_leaf ? LaneOp::kBias : LaneOp::kStart, 0, leaf.step, leaf.source, 0, 1});
    scale(leaf.step, leaf.source);
  }

  void add_scaled(int32_t step, Operand first, Operand second) {
    const bool is_upper = has_fused_scale(second);
    const Operand scaled = is_upper ? second : first;
    require(has_fused_scale(first) != is_upper && is_native(arithmetic_.steps[step].roundings[0], plan_.wide));
    for (Operand operand : {first, second})
      if (operand.is_leaf()) require(!is_fused(operand)), push(operand);
    const int32_t leaf = scaled.is_leaf() ? scaled.source : program_.instructions[~scaled.source].leaf;
    plan_.ops.push_back({LaneOp::kAddScaled, step, step_of(scaled), leaf, is_upper, 0});
  }

  void add(const Instruction& instruction) {
    require(instruction.operands == 2);
    if (!possible_) return;
    Operand first = program_.operands_of(instruction)[0], second = program_.operands_of(instruction)[1];
    if (has_fused_scale(first) || has_fused_scale(second)) return add_scaled(instruction.step, first, second);
    if (instruction.inner == 0) {
      if (is_fused(first)) std::swap(first, second);
      push(first);
    }
    if (second.source == program_.bias_leaf && second.is_leaf()) push(second);
    if (!second.is_leaf() || second.source == program_.bias_leaf)
      return plan_.ops.push_back({LaneOp::kAdd, instruction.step, 0, 0, 0, 0});
    admit(second, &arithmetic_.steps[instruction.step].roundings[0]);
    LaneOp& last = plan_.ops.back();
    if (last.kind == LaneOp::kChain && last.step == instruction.step && last.leaf_step == second.step) {
      if (last.count == 1) last.stride = second.source - last.first;
      if (last.first + int64_t{last.count} * last.stride == second.source) return void(++last.count);
    }
    plan_.ops.push_back({LaneOp::kChain, instruction.step, second.step, second.source, 0, 1});
  }

  void fuse(const Instruction& instruction) {
    const Unit& unit = *arithmetic_.steps[instruction.step].unit;
    require(!plan_.wide && unit.mode == Mode::kTowardZero && unit.alignment <= 27 && !unit.normalises_products &&
            unit.run == 1 && !unit.odd_even && !unit.late && !unit.product_limit && instruction.operands <= 256);
    // A factor's exponent is worked out once, so all units must agree on it.
    require(!plan_.has_units || unit.normalises_subnormals == normalises_subnormals_);
    plan_.has_units = true, normalises_subnormals_ = unit.normalises_subnormals;
    LaneOp op{LaneOp::kFuse, instruction.step, 0, static_cast<int32_t>(plan_.products.size()), instruction.inner, 0};
    for (int i = 0; i < instruction.operands; ++i) require(!has_fused_scale(program_.operands_of(instruction)[i]));
    for (int i = instruction.inner; i < instruction.operands && possible_; ++i) {
      const Operand leaf = program_.operands_of(instruction)[i];
      if (leaf.source == program_.bias_leaf) {
        push(leaf), ++op.stride;
      } else {
        require(is_fused(leaf) && product_precision(leaf) <= precision_ && arithmetic_.steps[leaf.step].scales.empty());
        plan_.products.push_back(leaf.source), ++op.count;
      }
    }
    plan_.ops.push_back(op);
  }

  const Program& program_;
  const Arithmetic& arithmetic_;
  const int precision_, max_exponent_;
  const bool has_scales_ = arithmetic_.has_scales();
  LanePlan plan_;
  bool possible_ = true, normalises_subnormals_ = false, scales_factors_ = false;
};

}  // namespace

std::optional<LanePlan> plan_lanes(const Program& program) {
  std::optional<LanePlan> plan = Planner(program, false).run();
  return plan ? std::move(plan) : Planner(program, true).run();
}

void interleave_strided_chains(const Program& program, LanePlan& plan) {
  constexpr int32_t kSpan = 2048, kLeastCount = 8;
  // A slot of a grid is a whole tile, and a grid's factors stay in the cache as it is.
  if (program.leaves <= kMostLeavesInAGrid) return;
  std::vector<LaneOp> kept;
  for (const LaneOp& op : plan.ops) {
    const bool is_strided = op.kind == LaneOp::kChain && op.count >= kLeastCount && op.stride >= 16;
    if (!is_strided || kept.back().kind != LaneOp::kStart || kept.back().first > op.first) {
      kept.push_back(op);
      continue;
    }
    const auto slot = static_cast<int32_t>(plan.slots++);
    plan.stretches.push_back({slot, kept.back()});
    kept.back() = {LaneOp::kLoad, 0, 0, slot, 0, 0};
    for (int32_t done = 0, most = std::max(8, kSpan / op.stride); done < op.count; done += most)
      plan.stretches.push_back(
          {slot,
           {op.kind, op.step, op.leaf_step, op.first + done * op.stride, op.stride, std::min(most, op.count - done)}});
  }
  plan.ops = std::move(kept);
  std::stable_sort(plan.stretches.begin(), plan.stretches.end(),
                   [](const Stretch& a, const Stretch& b) { return a.op.first < b.op.first; });
}

}  // namespace fprev
