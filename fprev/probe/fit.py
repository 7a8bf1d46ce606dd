"""From a tree to its arithmetic: measure a little, generalise, check, and measure again where the check fails."""

import logging
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from fprev.inputs.extremes import stays_finite
from fprev.inputs.sparse import Experiment
from fprev.inputs.steering import Schedule, fusion_shows_only_in_overflow, main_schedule, underflow_schedule
from fprev.model.causes import Cause
from fprev.model.numerics.formats import FLOAT64
from fprev.model.replay.program import Program
from fprev.model.summation.arithmetic import Arithmetic, Step
from fprev.model.summation.tree import Tree
from fprev.probe.arithmetic.contest import settle
from fprev.probe.arithmetic.context import FitContext
from fprev.probe.arithmetic.doubts import IN_THE_ORDINARY_RANGE
from fprev.probe.arithmetic.inner_scaling import CALLS_FOR_ALL_PRODUCTS
from fprev.probe.arithmetic.roles import Generaliser
from fprev.probe.arithmetic.scaling import ScalingFit
from fprev.probe.calling.slots import Slots
from fprev.probe.checks.steered import OVERFLOW, TIES, Examiner, Failure
from fprev.probe.fused.splitting import split_bits
from fprev.probe.fused.step_meter import StepMeter
from fprev.probe.fused.unit_meter import ONLY_A_WIDE_NODE_SHOWS, UnitMeter
from fprev.probe.order import diagnosis
from fprev.probe.order.masks import Masks
from fprev.probe.order.search import MIXED_CLASS, Setback, agrees_on
from fprev.probe.special.infinities import fit_infinities, multiplies_zeros
from fprev.probe.special.subnormals import fit_flushing
from fprev.probe.special.zero_sign import fit_zero_sign, fit_zero_sign_without_underflow
from fprev.probe.symptoms import Symptom, Unmodelled, Why

log = logging.getLogger(__name__)

#: A repair mends a whole role, so a kernel that needs more has steps outside the model.
_MOST_REPAIRS = 24
#: Of the leaves of one failure, to ask whether the tree is at fault. Each costs three probes.
_MOST_TRIPLES = 60
#: Measuring every node takes up to a dozen probes each. That is done after so many repairs, up to so many nodes a slot.
_REPAIRS_BEFORE_ALL = 3
_MOST_NODES_FOR_ALL = 20_000
#: Steps that follow no pattern would have bisection measure every node.
_MOST_MEASURED = 5_000
#: A long sum has only a sample of its products probed by overflow: in this many calls, and a few at each end.
_MOST_OVERFLOW_CALLS = 256
_CALLS_AT_AN_END = 4
#: A long chain can change its step often, and the first changes are enough to mend a role.
_MOST_LANDMARKS = 16


@dataclass
class Fit:
    """What was learned about the arithmetic of one tree."""

    arithmetic: Arithmetic | None = None
    why: Why | None = None  #: why there is no arithmetic
    #: What no model explains, among special values alone. The cause of each is a kind of input to except.
    oddities: list[Why] = field(default_factory=list)
    not_observable: tuple[str, ...] = ()
    #: The tree has passed the steered checks, even if the arithmetic failed later.
    order_is_checked: bool = False
    measured: list[Step] = field(default_factory=list)
    failing_leaves: list[int] = field(default_factory=list)  #: where a check last failed


class ArithmeticFit:
    """Finds the arithmetic of one tree: any scaling and fused unit, then the steps, then the special values."""

    def __init__(self, slots: Slots, masks: Masks, tree: Tree, examiner: Examiner, random: np.random.Generator) -> None:
        self._context = FitContext(slots, masks, tree, random)
        self._slots = slots
        self._tree = tree
        self._domain = masks.domain
        self._examiner = examiner
        self._fit = Fit()
        self._steps = Generaliser(self._domain, tree, lambda nodes: slots.run(map(self._measure, nodes)))
        self._scaling: ScalingFit | None = None
        self._meter = StepMeter(self._context)
        #: For the products that were probed by overflow, whether they were seen to be fused.
        self._seen_fused: dict[int, bool] = {}
        self._checked: Program | None = None

    def run(self) -> Fit | Setback:
        with self._slots.caller.phase("arithmetic"):
            try:
                if setback := self._fit_all():
                    return setback
            except Unmodelled as error:
                log.info("giving up on the arithmetic: %s", error)
                bits = None if self._scaling else split_bits(self._slots, self._context.masks, self._tree)
                self._fit.why = Symptom.SPLIT_FACTORS.given(bits=bits) if bits else error.why
        self._fit.measured = list(self._steps.measured.values())
        return self._fit

    def _fit_all(self) -> Setback | None:
        """Fills in the fit, unless the tree or the class turns out to be at fault."""
        if self._context.masks.scale * self._context.masks.weight != 1:
            self._scaling = ScalingFit(self._context)
        unit_meter = UnitMeter(self._context) if self._tree.arities.max(initial=2) > 2 else None
        if unit_meter:
            self._slots.run([unit_meter.measure_unit()])
            log.info("found a fused unit: %s", unit_meter.step.unit)
            self._meter.unit_step = unit_meter.step
        ordinary = self._fit_steps()
        if isinstance(ordinary, Setback):
            return ordinary
        self._fit.order_is_checked = True
        self._fit.arithmetic = arithmetic = self._fit_special_values(ordinary)
        if unit_meter:
            self._fit.not_observable = unit_meter.not_observable(arithmetic)
        elif arithmetic.unit_step:
            self._fit.not_observable = ONLY_A_WIDE_NODE_SHOWS
        return None

    def _fit_steps(self) -> Arithmetic | Setback:
        """The steps for ordinary values, once they pass the steered checks."""
        self._steps.add(self._steps.typical_nodes())
        self._probe_by_overflow()
        for repair in range(_MOST_REPAIRS):
            arithmetic = self._hypothesis()
            failure = self._check(arithmetic, main_schedule(self._domain, arithmetic))
            if failure is None:
                return arithmetic
            log.info(
                "arithmetic from %d measured nodes fails a steered check: it gives %s, and the target %s",
                len(self._steps.measured),
                float(failure.expected).hex(),
                float(failure.results[self._examiner.members.cell]).hex(),
            )
            log.debug("its steps were %s, and its finish %s", arithmetic.steps, arithmetic.finish)
            self._examiner.require_steady(failure)
            if not self._examiner.members.include(self._slots):
                return MIXED_CLASS
            if repair == 0 and self._learns_from(self._steps.nodes_of_all_sizes(), arithmetic):
                continue
            assert failure.steering
            leaves = self._fit.failing_leaves = self._examiner.shrink(self._tree, arithmetic, failure.steering)
            log.info("the failure is shrunk to the terms %s", sorted(leaves))
            diagnosis.require_alone_once(self._slots, self._context.masks, leaves)
            triples = list(combinations(leaves, 3))[:_MOST_TRIPLES]
            if not agrees_on(self._slots, self._context.masks, self._tree, triples):
                return Setback.at(leaves)
            if not self._learns_from(self._nodes_around(leaves, arithmetic), arithmetic) and repair > 1:
                break
            nodes = range(len(self._tree.parents))
            if repair + 1 >= _REPAIRS_BEFORE_ALL and len(nodes) <= _MOST_NODES_FOR_ALL * self._slots.width:
                self._steps.add(nodes)
        raise Unmodelled(Symptom.NO_STEPS_FIT)

    def _measure(self, node: int) -> Experiment[Step]:
        if self._scaling and self._scaling.hides(node):
            return self._scaling.usual_step(node, self._meter.unit_step)
        return (yield from self._meter.measure(node))

    def _probe_by_overflow(self) -> None:
        """Probes narrow products singly: all in a short sum; in a long one, its ends and some that pass for rounded.

        Once one product has overflowed, no check can see the others.
        """
        leaf_steps = [step for node, step in self._steps.measured.items() if node < self._tree.n]
        if not (fusion_shows_only_in_overflow(self._domain, leaf_steps) and any(it.roundings for it in leaf_steps)):
            return
        length = self._domain.length
        width = self._slots.width
        is_doubtful = self._generalised().nodes_where(lambda step: step.roundings)[:length]
        is_doubtful |= length <= CALLS_FOR_ALL_PRODUCTS * width
        leaves = range(length)
        ends = [*leaves[: _CALLS_AT_AN_END * width], *leaves[-_CALLS_AT_AN_END * width :]]
        sampled = self._context.random.permutation(np.flatnonzero(is_doubtful))[: _MOST_OVERFLOW_CALLS * width]
        asked = sorted({*ends, *sampled.tolist()} - self._steps.measured.keys())
        answers = self._slots.run(stays_finite(self._domain, self._tree, leaf) for leaf in asked)
        self._seen_fused = dict(zip(asked, answers, strict=True))

    def _generalised(self) -> Arithmetic:
        """A step for every node. A product is measured if its role would contradict its overflow probe."""
        while True:
            arithmetic = self._steps.generalise(_MOST_MEASURED)
            is_fused = arithmetic.nodes_where(lambda step: not step.roundings)
            if not self._steps.add(leaf for leaf, seen in self._seen_fused.items() if seen != is_fused[leaf]):
                return arithmetic

    def _hypothesis(self) -> Arithmetic:
        """The best guess from what has been measured, with its scaling fitted and its doubts settled."""
        arithmetic = self._generalised()
        if arithmetic.unit_step and not all(FLOAT64.holds(each.format) for each in arithmetic.roundings()):
            raise Unmodelled(Symptom.UNIT_BESIDE_WIDE)
        if self._scaling:
            arithmetic = self._scaling.fitted(arithmetic)
        return settle(self._context, arithmetic, IN_THE_ORDINARY_RANGE)

    def _check(self, arithmetic: Arithmetic, schedule: Schedule) -> Failure | None:
        if self._checked is None or self._checked.arithmetic != arithmetic:
            self._checked = None  # at a million terms, there is room for only one
            self._checked = Program(self._domain, self._tree, arithmetic)
        with self._slots.caller.phase("checks"):
            return self._examiner.find_failure(self._checked, schedule)

    def _learns_from(self, nodes: list[int], arithmetic: Arithmetic) -> bool:
        """Measures these nodes, and says whether a new one contradicts the arithmetic."""
        return any(self._steps.measured[node] != arithmetic.step(node) for node in self._steps.add(nodes))

    def _nodes_around(self, leaves: list[int], arithmetic: Arithmetic) -> list[int]:
        """The nodes that can be at fault: where these leaves meet, and on their way where steps change."""
        meetings = {self._tree.lca(i, j): (i, j) for i, j in combinations(leaves, 2)}
        nodes = [*leaves, *meetings]
        for leaf in leaves:
            path = self._tree.topology.path(leaf)
            step_changes = np.diff(arithmetic.step_of_node[path], prepend=-1) != 0
            for place in np.flatnonzero(step_changes | np.isin(path, list(meetings)))[:_MOST_LANDMARKS]:
                nodes += path[max(0, place - 1) : place + 2].tolist()
        meetings.pop(self._tree.root, None)
        return nodes + self._slots.run(self._first_narrowing(*each, arithmetic) for each in meetings.items())

    def _first_narrowing(self, start: int, pair: tuple[int, int], arithmetic: Arithmetic) -> Experiment[int]:
        """Bisects the way from ``start`` to the root for the first node that loses bits it is thought to keep."""
        path = self._tree.topology.path(start)[:-1]
        widths = np.array([step.roundings[-1].format.precision if step.roundings else 0 for step in arithmetic.steps])
        claimed = np.minimum.accumulate(widths[arithmetic.step_of_node[path]])
        good, bad = -1, len(path) - 1
        while bad - good > 1:
            middle = (good + bad) // 2
            bits = min(int(claimed[middle]) - 1, self._meter.depth)
            is_kept = yield from self._meter.keeps(int(path[middle]), self._meter.two_leaves(*pair), bits)
            good, bad = (middle, bad) if is_kept else (good, middle)
        return int(path[bad])

    def _fit_special_values(self, arithmetic: Arithmetic) -> Arithmetic:
        """Adds flushing, infinities and the signs of zeros. A stage that finds no model notes an oddity."""
        members = self._examiner.members
        flushing = fit_flushing(self._context, arithmetic)
        arithmetic = flushing or self._odd(Symptom.ODD_UNDERFLOW, arithmetic)
        self._check_extremes(arithmetic, with_underflow=flushing is not None)
        arithmetic = fit_infinities(members, arithmetic) or self._odd(Symptom.INFINITY_GIVES_NAN, arithmetic)
        if not multiplies_zeros(members, self._tree, arithmetic):
            self._odd(Symptom.SKIPS_ZEROS, arithmetic)
        if any(why.cause is Cause.SUBNORMALS for why in self._fit.oddities):
            return fit_zero_sign_without_underflow(members, arithmetic)
        with_zeros = fit_zero_sign(members, self._tree, arithmetic, self._context.random)
        return with_zeros or self._odd(Symptom.ODD_ZEROS, arithmetic)

    def _check_extremes(self, arithmetic: Arithmetic, with_underflow: bool) -> None:
        """Checks the ends of the range, where a failure is an oddity, and the result's ties, where it is fatal."""
        examiner = self._examiner
        passed = examiner.passed.copy()  # an oddity does not undo the checks so far
        with self._slots.caller.phase("checks"):
            if with_underflow and (failure := self._check(arithmetic, underflow_schedule(self._domain, arithmetic))):
                examiner.require_steady(failure)
                self._odd(Symptom.UNEVEN_FLUSHING, arithmetic)
            if failure := examiner.find_extreme_failure(OVERFLOW, self._tree, arithmetic):
                examiner.require_steady(failure)
                self._odd(Symptom.ODD_FUSION, arithmetic)
            if failure := examiner.find_extreme_failure(TIES, self._tree, arithmetic):
                examiner.require_steady(failure)
                raise Unmodelled(Symptom.ODD_TOTAL)
        examiner.passed |= passed
        self._checked = None

    def _odd(self, symptom: Symptom, arithmetic: Arithmetic) -> Arithmetic:
        """Notes an oddity, and returns the arithmetic as it is."""
        self._fit.oddities.append(symptom.given())
        log.info("no model fits: %s", symptom.given())
        return arithmetic
