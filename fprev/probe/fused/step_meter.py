"""Measuring any node of a tree, which may have a fused unit."""

from dataclasses import replace
from functools import partial

from fprev.inputs.sparse import Experiment
from fprev.model.numerics.formats import FLOAT16, FLOAT32, FLOAT64
from fprev.model.numerics.rounding import Rounding
from fprev.model.summation.arithmetic import Step
from fprev.probe.arithmetic.addition_meter import AdditionMeter
from fprev.probe.arithmetic.context import FitContext
from fprev.probe.arithmetic.leaf_meter import LeafMeter
from fprev.probe.arithmetic.meter import Meter
from fprev.probe.fused.trial_node import EDGES, TrialNode

#: To tell a short group from a plain addition. They are only replayed, and the target sees a few.
_INPUTS = 2000


class StepMeter(Meter):
    """Asks whether a node is the unit's, and if so whether it is narrowed. Any other goes to the plain meters."""

    def __init__(self, context: FitContext) -> None:
        super().__init__(context.masks, context.tree)
        self._context = context
        self.unit_step: Step | None = None  #: once it has been measured
        self._leaves = LeafMeter(self.masks, self.tree)
        self._additions = AdditionMeter(self.masks, self.tree)
        self._is_fused: dict[int, bool] = {}

    def measure(self, node: int) -> Experiment[Step]:
        step = self.unit_step
        is_leaf = node < self.tree.n
        addition = int(self.tree.parents[node]) if is_leaf else node
        if not (step and step.unit and (yield from self._is_the_units(addition, step, step.unit.alignment))):
            return (yield from (self._leaves if is_leaf else self._additions).measure(node))
        if is_leaf:
            return Step(factors=(yield from self._leaves.factor_roundings(node, step.unit.alignment)))
        most = min(step.roundings[0].format.precision - 1, step.unit.alignment, self.depth)
        if node == self.tree.root:
            most = min(most, self.domain.result.precision - 1)
        build = self.meeting_at(node)
        precision = yield from self.precision(node, build, most, most + 1)
        return step if precision > most else step.then_rounded((yield from self.rounding(node, build, precision)))

    def _is_the_units(self, node: int, unit_step: Step, alignment: int) -> Experiment[bool]:
        """Whether an inner node is a step of the unit. One of two children may be a short group, or a plain sum."""
        children = self.tree.children(node)
        if len(children) > 2:
            return True
        if node not in self._is_fused:
            steps = [replace(unit_step, roundings=unit_step.roundings + edge) for edge in EDGES]
            steps += [Step((Rounding(format), *edge)) for format in (FLOAT32, FLOAT16, FLOAT64) for edge in EDGES]
            trial = TrialNode(self._context, node, alignment)
            draw = partial(trial.near_thresholds, [unit_step.roundings[0].format.precision], True)
            answers = {step.unit is not None for step in (yield from trial.survivors(steps, draw, _INPUTS))}
            if len(answers) == 2:
                # These inputs cannot tell. The node is taken to be like the one before it, and the checks will judge.
                answers = {min(children) < self.domain.length and len(self.tree.children(max(children))) != 2}
            # A node and its leaves are measured side by side, and must go by one answer.
            self._is_fused.setdefault(node, answers == {True})
        return self._is_fused[node]
