"""Which values of one knob give the same behaviour: is this kernel batch-invariant, and what makes it so?"""

import logging
import math
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from operator import eq
from typing import TypeVar

import numpy as np

from fprev.analysis.compare.diff import diff
from fprev.analysis.compare.differences import Difference
from fprev.analysis.describe.order import order_of
from fprev.analysis.describe.steps import accumulators_of, distinct_sums
from fprev.analysis.plans.plan_outline import outline
from fprev.model.errors import FprevError, UnexplainedError, unknown
from fprev.model.functions.nodes import Folded
from fprev.model.numerics.formats import Array, Floats, same_bits
from fprev.model.plans.building import tree_of
from fprev.model.plans.plan import Loop, Take
from fprev.model.problem.einsum_wiring import EinsumWiring
from fprev.model.rules.rule import Rule
from fprev.model.spec.spec import Spec
from fprev.model.summation.evidence import Status
from fprev.model.summation.outputs import NO_CLASS
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree
from fprev.probe.calling.caller import Progress, within
from fprev.probe.revealing import reveal_request
from fprev.studies.fixed_inputs import results_of
from fprev.studies.rules.rule_finder import can_have_a_rule, rule_of
from fprev.targets.options import Options
from fprev.targets.remote import Worker
from fprev.targets.request import Request, resolve

T = TypeVar("T")

#: Each is a whole reveal, so more would take hours.
_MOST_VALUES = 4096
#: Far past any size or setting. Python refuses to read a number of thousands of digits.
_MOST_DIGITS = 100
#: A rule is found up to this length at least, so that loops repeat often enough to show.
_LEAST_RULE = 300
_LEAST_CHAIN = 4
#: Rounding moves a result by less than this share of the largest, even in bfloat16. More terms move it by more.
_MOST_ROUNDING = 1 / 32
_OPTIONS = ("dtype", "layout", "device")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Knob:
    """What varies: a dimension (m, k, n; or x0, y1), dtype, layout, device, alignment, a setting, or a VARIABLE."""

    name: str
    values: tuple[str, ...]

    @staticmethod
    def parse(text: str) -> "Knob":
        name, equals, listed = (each.strip() for each in text.partition("="))
        if not (name and equals):
            raise FprevError(f"cannot vary {text!r}: write NAME=VALUES, as in m=1..64 or threads=1,2")
        values: list[str] = []
        for word in listed.split(";" if ";" in listed else ","):
            if word.strip().isdecimal() and len(word) > _MOST_DIGITS:
                raise FprevError(f"cannot vary {name}: a number has more than {_MOST_DIGITS} digits")
            span = re.fullmatch(r"(\d{1,9})\.\.(\d{1,9})(?::([1-9]\d{0,8}))?", word.strip())
            numbers = range(int(span[1]), int(span[2]) + 1, int(span[3] or 1)) if span else [word.strip()]
            if not numbers or len(values) + len(numbers) > _MOST_VALUES:
                raise FprevError(f"cannot vary {text!r}: a sweep takes from 1 to {_MOST_VALUES:,} values, rising")
            values += map(str, numbers)
        return Knob(name.lower() if name in ("M", "K", "N") else name, tuple(dict.fromkeys(values)))

    @property
    def is_variable(self) -> bool:
        return self.name.isupper()


@dataclass
class Group:
    """Values that behave alike, each with its spec if it has one."""

    values: list[str]
    specs: list[Spec | None]

    @property
    def spec(self) -> Spec | None:
        return self.specs[0]

    @property
    def status(self) -> Status:
        """The status of the last spec that is not exact, if there is one."""
        return next((spec.evidence.status for spec in self.specs[::-1] if spec and not spec.exact), Status.EXACT)


@dataclass(frozen=True)
class Sweep:
    knob: Knob
    groups: list[Group]
    #: When the number of terms varies, specs always differ, so values are grouped by the plan of their trees.
    by_plan: bool = False
    #: Why some value has no spec that replays, if the values were therefore grouped by their bits on fixed inputs.
    by_bits: str | None = None
    is_of_a_size: bool = False
    by_rule: bool = False  #: the plans are those of a rule for every length

    @property
    def same(self) -> bool | None:
        if len(self.groups) > 1:
            return False
        return True if self.groups[0].status is Status.EXACT and not (self.by_plan or self.by_bits) else None


@dataclass
class _Trial:
    """One value, and what came of it."""

    value: str
    request: Request
    variables: dict[str, str] | None = None
    spec: Spec | None = None
    refusal: UnexplainedError | None = None

    @contextmanager
    def apart(self) -> Iterator[Request]:
        """Gives the request a process of its own. Libraries read variables as they load, so those need a new one."""
        if self.variables:
            with Worker(self.variables) as worker:
                yield self.request.run_by(worker)
        else:
            with self.request.afresh():
                yield self.request


def sweep(
    target: str, options: Options, knob: Knob, variables: dict[str, str] | None = None, progress: Progress | None = None
) -> Sweep:
    """Reveals each value in a process in which no other value has run, and groups the values."""
    with Worker(variables) as worker:
        base = resolve(target, options, worker)

        def request_at(value: object) -> Request:
            return resolve(target, _varied(base, knob, str(value)), worker)

        # All are resolved first, so that a bad value is refused at once.
        trials = [_Trial(value, request_at(value)) for value in knob.values]
        for trial in trials:
            _log.info("sweep: %s=%s", knob.name, trial.value)
            if knob.is_variable and trial.value:
                trial.variables = worker.variables | {knob.name: trial.value}
            try:
                with trial.apart() as request:
                    trial.spec = reveal_request(request, progress=within(progress, f"{knob.name}={trial.value}"))
            except UnexplainedError as error:
                trial.refusal = error
        found = _by_plan(knob, trials, request_at, progress) if _terms_vary(trials) else _by_behaviour(knob, trials)
        return replace(found, is_of_a_size=knob.name in _dimensions(base))


def _dimensions(base: Request) -> dict[str, int]:
    """Returns the place in the shape of each dimension's name."""
    axes = {name.lower(): axis for axis, name in enumerate(base.domain.op.dimensions)}
    return axes if base.domain.inputs else {"k": base.domain.summed_dimension} | axes


def _varied(base: Request, knob: Knob, value: str) -> Options:
    options = base.options
    axes = _dimensions(base)
    # A built-in target makes the shapes of its inputs from n.
    sizes = ["n", *axes] if base.domain.inputs and not options.inputs else list(axes)
    names = knob.name.replace(" ", "").split(",")
    if knob.name in sizes or all(name in axes for name in names):
        if not value.isdecimal():
            raise FprevError(f"{knob.name} takes whole numbers, not {value!r}")
        if names[0] not in axes:
            return replace(options, n=int(value))
        shape = list(base.domain.shape)
        for name in names:
            shape[axes[name]] = int(value)
        inputs = replace(base.domain, shape=tuple(shape)).inputs
        return replace(options, n=None, shape=None if inputs else shape, inputs=inputs)
    if knob.name == "alignment":
        return replace(options, layout=[f"{layout}:offset={value}" for layout in base.domain.layouts])
    if knob.name in _OPTIONS:
        return replace(options, **{knob.name: value})  # type: ignore[arg-type]
    if knob.name in base.backend.settings:
        return replace(options, settings={**(options.settings or {}), knob.name: value})
    if not knob.is_variable:
        raise unknown("thing to vary", knob.name, [*sizes, *_OPTIONS, "alignment", *base.backend.settings])
    return options


def _groups(trials: list[_Trial], behaviours: Sequence[T], agree: Callable[[T, T], bool]) -> list[Group]:
    """Puts each value in the latest group with whose largest member it agrees, or else in a new one."""
    groups: list[Group] = []
    largest: list[tuple[int, T]] = []
    for trial, behaviour in zip(trials, behaviours, strict=True):
        size = math.prod(trial.request.domain.shape)
        fitting = (number for number in reversed(range(len(groups))) if agree(largest[number][1], behaviour))
        number = next(fitting, len(groups))
        if number == len(groups):
            groups.append(Group([], []))
            largest.append((size, behaviour))
        elif size > largest[number][0]:
            largest[number] = size, behaviour
        groups[number].values.append(trial.value)
        groups[number].specs.append(trial.spec)
    return groups


def _terms_vary(trials: list[_Trial]) -> bool:
    asked = {trial.request.domain.length for trial in trials}
    found = {trial.spec.domain.length for trial in trials if trial.spec}
    return len(asked) > 1 or len(found) > 1


def _by_plan(
    knob: Knob, trials: list[_Trial], request_at: Callable[[int], Request], progress: Progress | None
) -> Sweep:
    for trial in trials:
        if trial.refusal:
            raise trial.refusal
    specs = [trial.spec for trial in trials if trial.spec]
    wants_a_rule = can_have_a_rule(trials[0].request) and _may_be_grouped_wrongly(specs)
    rule = _rule_over(specs, request_at, progress) if wants_a_rule else None
    plans = [_stage(rule, spec.domain.length) if rule else _outlines(spec) for spec in specs]
    return Sweep(knob, _groups(trials, plans, eq), by_plan=True, by_rule=bool(rule))


def _may_be_grouped_wrongly(specs: list[Spec]) -> bool:
    """Whether their outlines alone could part trees that differ only in their tails, or join other arithmetics.

    A rule settles that, but takes a hundred reveals. A chain has no tail, once it is long enough to tell from lanes.
    """
    if any(spec.formula or not spec.arithmetic for spec in specs):
        return False
    kinds = {(_outlines(spec), frozenset(spec.arithmetic.steps)) for spec in specs if spec.arithmetic}
    outlines = {outline for outline, _ in kinds}
    chains = {_outlines(spec) for spec in specs if spec.tree.n >= _LEAST_CHAIN and spec.tree == _chain(spec.tree.n)}
    return len(kinds) > len(outlines) or len(outlines - chains) > 1


def _chain(n: int) -> Tree:
    return tree_of(Loop((Take((0,)),)), n)


def _rule_over(specs: list[Spec], request_at: Callable[[int], Request], progress: Progress | None) -> Rule | None:
    """Returns a rule that gives the tree of each spec, if one is found."""
    if not all(spec.exact and not spec.formula for spec in specs):
        return None
    trees = [(spec.domain.length, spec.tree) for spec in specs]
    with suppress(UnexplainedError):
        rule = rule_of(request_at, max(_LEAST_RULE, *(n for n, _ in trees)), 0, progress)
        if all(n in rule.lengths and tree_of(rule.program(n).plan, n) == tree for n, tree in trees):
            return rule
    return None


def _stage(rule: Rule, n: int) -> Hashable:
    """Returns the regime, and the parts of its plan that act. A tail that grows changes neither."""
    program = rule.program(n)
    return program, outline(program.plan, n)


def _outlines(spec: Spec) -> Hashable:
    """Returns the outline of each class's plan. A tree that has no plan is like no other."""
    outlines: set[Hashable] = set()
    if spec.formula:
        return _formula_outline(spec)
    for each in spec.classes:
        plan = order_of(each.tree, bool(spec.domain.bias)).plan
        terms = each.tree.n - bool(spec.domain.bias)
        outlines.add(outline(plan, terms) if plan else each.tree)
    return frozenset(outlines)


def _formula_outline(spec: Spec) -> Hashable:
    """Returns what a formula keeps at other lengths: its sums' outlines, and how many accumulators its folds have."""
    assert spec.formula
    folds = [node for node in spec.formula.nodes if isinstance(node, Folded)]
    return frozenset([*(_outlines(own) for _, own in distinct_sums(spec)), *map(accumulators_of, folds)])


def _by_behaviour(knob: Knob, trials: list[_Trial]) -> Sweep:
    """Groups by the specs, on the outputs that two values share; or by bits, where a spec is too weak for that."""
    specs = [trial.spec for trial in trials if trial.spec]
    domains = [trial.request.domain for trial in trials] + [spec.domain for spec in specs]
    # Stated subscripts give an output the same terms at every size. Terms that were found may change.
    terms_are_stated = all(isinstance(domain.wiring, EinsumWiring) for domain in domains)
    for trial in trials:
        if trial.spec is None:
            return _by_bits(knob, trials, str(trial.refusal))
        # A plain sum's tree is enough to group it by, but not that of a sum inside some other function.
        if trial.spec.evidence.status is Status.ORDER_ONLY and not terms_are_stated:
            return _by_bits(knob, trials, str(trial.spec.evidence.reason))
    if terms_are_stated:
        return Sweep(knob, _groups(trials, _classes_of_outputs(specs), _have_the_same_classes))
    return Sweep(knob, _groups(trials, specs, _differ_only_in_shape))


def _classes_of_outputs(specs: list[Spec]) -> list[tuple[object, Array]]:
    """Returns each spec's types, and each of its outputs' class, by a number that holds for all the specs.

    What a partial spec excepts is left out, since the checks may find more or less of that.
    """
    known: list[OutputClass] = []
    found: list[tuple[object, Array]] = []
    for spec in specs:
        known += [each for each in spec.classes if each not in known]
        numbers = np.array([*map(known.index, spec.classes), NO_CLASS], np.int32)  # which is the index of the last
        domain = spec.domain
        types = domain.dtypes, domain.block, domain.scales, domain.result
        found.append((types, domain.wiring.result.array(numbers[spec.outputs.grid()])))
    return found


def _have_the_same_classes(a: tuple[object, Array], b: tuple[object, Array]) -> bool:
    return a[0] == b[0] and np.array_equal(*_shared(a[1], b[1]))


def _differ_only_in_shape(a: Spec, b: Spec) -> bool:
    found = diff(a, b)
    if a.formula and b.formula and a.exact and b.exact and not found.same_where_shared:
        return False  # their formulas differ, even if no input has shown it
    return set(found.causes) <= {Difference.SHAPE} and found.example is None and a.domain.result == b.domain.result


def _by_bits(knob: Knob, trials: list[_Trial], why: str) -> Sweep:
    shapes = [[shape for shape, _, _ in trial.request.domain.operands] for trial in trials]
    largest = [tuple(map(max, zip(*of_one_operand, strict=True))) for of_one_operand in zip(*shapes, strict=True)]
    results = []
    for trial in trials:
        with trial.apart() as request:
            results.append(results_of(request, largest))
    # With more terms an output is another number, and its bits say nothing of the order.
    refusal = next((trial.refusal for trial in trials if trial.refusal), None)
    is_resized = len({trial.request.domain.shape for trial in trials}) > 1
    if refusal and is_resized and not all(_are_close(*_shared(results[0], each)) for each in results):
        raise refusal
    return Sweep(knob, _groups(trials, results, lambda a, b: bool(same_bits(*_shared(a, b)).all())), by_bits=why)


def _are_close(a: Floats, b: Floats) -> bool:
    return bool(np.nanmax(np.abs(a - b), initial=0) <= _MOST_ROUNDING * np.nanmax(np.abs(a), initial=0))


def _shared(a: Array, b: Array) -> tuple[Array, Array]:
    """Returns the leading outputs that both have."""
    leading = tuple(slice(min(sizes)) for sizes in zip(a.shape, b.shape, strict=True))
    return a[leading], b[leading]
