"""Which values of one knob give the same behaviour: is this kernel batch-invariant, and what makes it so?"""

import logging
import math
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from operator import eq
from typing import TypeVar

import numpy as np

from fprev.analysis.compare.diff import diff
from fprev.analysis.compare.differences import Difference
from fprev.analysis.describe.order import order_of
from fprev.analysis.plans.outline import outline
from fprev.model.errors import FprevError, UnexplainedError, unknown
from fprev.model.numerics.formats import Floats, same_bits
from fprev.model.plans.building import tree_of
from fprev.model.problem.wiring import Direction
from fprev.model.rules.rule import Rule
from fprev.model.spec.spec import Spec
from fprev.model.summation.evidence import Status
from fprev.model.summation.outputs import NO_CLASS
from fprev.model.summation.record import OutputClass
from fprev.probe.calling.caller import Progress, within
from fprev.probe.revealing import reveal_request
from fprev.studies.fixed_inputs import results_of
from fprev.studies.rules.finding import can_have_a_rule, rule_of
from fprev.targets.options import Options
from fprev.targets.remote import Worker
from fprev.targets.request import Request, resolve

T = TypeVar("T")

MOST_VALUES = 4096
#: Far past any size or setting. Python refuses to read a number of thousands of digits.
_MOST_DIGITS = 100
_LEAST_RULE = 300
_OPTIONS = ("dtype", "layout", "device")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Knob:
    """A dimension (m, k, n; or x0, y1), dtype, layout, device, alignment, a backend's setting, or a VARIABLE."""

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
            if not numbers or len(values) + len(numbers) > MOST_VALUES:
                raise FprevError(f"cannot vary {text!r}: a sweep takes from 1 to {MOST_VALUES:,} values, rising")
            values += map(str, numbers)
        return Knob(name.lower() if name in ("M", "K", "N") else name, tuple(dict.fromkeys(values)))

    @property
    def is_variable(self) -> bool:
        return self.name.isupper()


@dataclass
class Group:
    spec: Spec | None  #: of the first value
    values: list[str] = field(default_factory=list)
    last: Spec | None = None  #: of the last value
    status: Status = Status.EXACT  #: that of the last value whose spec is not exact, if any
    causes: tuple[Difference, ...] = ()  #: where wirings were found from outside: how it differs from the first group


@dataclass(frozen=True)
class Sweep:
    knob: Knob
    groups: list[Group]
    #: When the number of terms varies, specs always differ, so values are grouped by the plan of their trees.
    by_plan: bool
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
    value: str
    request: Request
    variables: dict[str, str] | None
    spec: Spec | None = None
    refusal: UnexplainedError | None = None

    @contextmanager
    def apart(self) -> Iterator[Request]:
        """Libraries read variables as they load, so other variables need a new process, and not a copy."""
        if self.variables:
            with Worker(self.variables) as worker:
                yield self.request.run_by(worker)
        else:
            with self.request.afresh():
                yield self.request

    @property
    def why_no_replay(self) -> str | None:
        """A plain sum's tree is enough to group it by, but not that of a sum inside some other function."""
        if self.spec and self.spec.domain.wired and self.spec.evidence.status is Status.ORDER_ONLY:
            return self.spec.evidence.reason
        return str(self.refusal) if self.refusal else None


def sweep(
    target: str, options: Options, knob: Knob, variables: dict[str, str] | None = None, progress: Progress | None = None
) -> Sweep:
    """Each value is revealed in a process in which no other value has run."""
    with Worker(variables) as worker:
        base = resolve(target, options, worker)
        # A bad value is refused at once.
        requests = [resolve(target, _varied(base, knob, value), worker) for value in knob.values]
        trials = []
        for value, request in zip(knob.values, requests, strict=True):
            _log.info("sweep: %s=%s", knob.name, value)
            trial = _Trial(
                value, request, worker.variables | {knob.name: value} if knob.is_variable and value else None
            )
            try:
                with trial.apart() as own:
                    trial.spec = reveal_request(own, progress=within(progress, f"{knob.name}={value}"))
            except UnexplainedError as error:
                trial.refusal = error
            trials.append(trial)
        axis = _dimensions(base).get(knob.name)
        find_rule = partial(
            _rule_over, trials, lambda n: resolve(target, _varied(base, knob, str(n)), worker), progress
        )
        return replace(_grouped(knob, trials, axis, find_rule), is_of_a_size=axis is not None)


def _dimensions(base: Request) -> dict[str, int]:
    axes = {name.lower(): axis for axis, name in enumerate(base.domain.op.dimensions)}
    return axes if base.domain.wired else {"k": base.domain.summed_dimension} | axes


def _varied(base: Request, knob: Knob, value: str) -> Options:
    options, domain, axes, names = base.options, base.domain, _dimensions(base), knob.name.replace(" ", "").split(",")
    takes_n = domain.wired and not options.inputs
    if all(name in axes for name in names) or (takes_n and knob.name == "n"):
        if not value.isdecimal():
            raise FprevError(f"{knob.name} takes whole numbers, not {value!r}")
        if takes_n and knob.name == "n":
            return replace(options, n=int(value))
        shape = tuple(int(value) if axis in map(axes.get, names) else size for axis, size in enumerate(domain.shape))
        if not domain.wired:
            return replace(options, n=None, shape=shape)
        shapes = domain.wired.input_shapes(shape)
        inputs = [each[:-1] if number in domain.wired.complex_inputs else each for number, each in enumerate(shapes)]
        return replace(options, n=None, inputs=inputs)
    if knob.name == "alignment":
        return replace(options, layout=[f"{layout}:offset={value}" for layout in domain.layouts])
    if knob.name in _OPTIONS:
        return replace(options, **{knob.name: value})  # type: ignore[arg-type]
    if knob.name in base.backend.settings:
        return replace(options, settings={**(options.settings or {}), knob.name: value})
    if not knob.is_variable:
        known = [*["n"] * bool(takes_n), *axes, *_OPTIONS, "alignment", *base.backend.settings]
        raise unknown("thing to vary", knob.name, known)
    return options


def _grouped(knob: Knob, trials: list[_Trial], axis: int | None, find_rule: Callable[[], Rule | None]) -> Sweep:
    specs = [each.spec for each in trials if each.spec]
    domains = [each.request.domain for each in trials]
    by_plan = len({each.domain.length for each in specs}) > 1
    if axis is not None and not domains[0].wired:
        by_plan = domains[0].wiring.counted[axis] is Direction.LEAF
    refusal = next((each.refusal for each in trials if each.refusal), None)
    if by_plan and refusal:
        raise refusal
    if by_plan:
        rule = find_rule()
        plans = [_stage(rule, each.domain.length) if rule else _plan(each) for each in specs]
        return Sweep(knob, _groups(trials, plans, eq), by_plan=True, by_rule=bool(rule))
    if why := next(filter(None, (each.why_no_replay for each in trials)), None):
        return Sweep(knob, _groups(trials, _results(trials, refusal), _same_results), by_plan=False, by_bits=why)
    if any(each.wired for each in (*domains, *(spec.domain for spec in specs))):
        groups = _groups(trials, specs, _same_where_shared)
        for group in groups[1:]:
            assert group.spec
            group.causes = tuple(each for each in diff(specs[0], group.spec).causes if each != Difference.SHAPE)
        return Sweep(knob, groups, by_plan=False)
    classes: list[OutputClass] = []
    behaviours = [_behaviour(spec, axis, classes) for spec in specs]
    return Sweep(knob, _groups(trials, behaviours, lambda a, b: all(map(eq, a, b))), by_plan=False)


def _groups(trials: list[_Trial], behaviours: Sequence[T], agree: Callable[[T, T], bool]) -> list[Group]:
    """A value joins a group if it agrees with its largest member, on all the outputs that the two have."""
    groups: list[Group] = []
    largest: list[tuple[int, T]] = []
    for trial, behaviour in zip(trials, behaviours, strict=True):
        fitting = (number for number in reversed(range(len(groups))) if agree(largest[number][1], behaviour))
        number, size = next(fitting, len(groups)), math.prod(trial.request.domain.shape)
        if number == len(groups):
            groups.append(Group(trial.spec))
            largest.append((size, behaviour))
        groups[number].values.append(trial.value)
        groups[number].last = trial.spec
        if trial.spec and not trial.spec.exact:
            groups[number].status = trial.spec.evidence.status
        largest[number] = max(largest[number], (size, behaviour), key=lambda each: each[0])
    return groups


def _same_where_shared(a: Spec, b: Spec) -> bool:
    found = diff(a, b)
    return set(found.causes) <= {Difference.SHAPE} and found.example is None and a.domain.result == b.domain.result


def _results(trials: list[_Trial], refusal: UnexplainedError | None) -> list[Floats]:
    shapes = zip(*([shape for shape, _, _ in each.request.domain.operands] for each in trials), strict=True)
    largest, results = [tuple(map(max, zip(*own, strict=True))) for own in shapes], []
    for trial in trials:
        with trial.apart() as request:
            results.append(results_of(request, largest))
    is_resized = len({each.request.domain.shape for each in trials}) > 1
    if refusal and is_resized and not _keeps_its_terms(results):
        raise refusal
    return results


def _keeps_its_terms(results: list[Floats]) -> bool:
    """With more terms an output is another number, and its bits say nothing of the order."""
    first = results[0]
    shared = [_shared(first, each) for each in results]
    return all(np.nanmax(np.abs(a - b), initial=0) <= np.nanmax(np.abs(a), initial=0) / 32 for a, b in shared)


def _shared(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    leading = tuple(slice(min(sizes)) for sizes in zip(a.shape, b.shape, strict=True))
    return a[leading], b[leading]


def _same_results(a: Floats, b: Floats) -> bool:
    return bool(same_bits(*_shared(a, b)).all())


def _plan(spec: Spec) -> Hashable:
    """The outline of each class's plan. A tree that has no plan is like no other."""
    outlines = set()
    for each in spec.classes:
        plan = order_of(each.tree, bool(spec.domain.bias)).plan
        terms = each.tree.n - bool(spec.domain.bias)
        outlines.add(outline(plan, terms) if plan else each.tree)
    return frozenset(outlines)


def _stage(rule: Rule, n: int) -> Hashable:
    """The regime, and the parts of its plan that act. A tail that grows changes neither."""
    program = rule.program(n)
    return program, outline(program.plan, n)


def _rule_over(trials: list[_Trial], request_at: Callable[[int], Request], progress: Progress | None) -> Rule | None:
    request, lengths = trials[0].request, [each.request.domain.length for each in trials]
    if not can_have_a_rule(request) or not all(each.spec and each.spec.exact for each in trials):
        return None
    with suppress(UnexplainedError):
        # Past the longest value, loops repeat often enough to show.
        up_to = max(*lengths, _LEAST_RULE)
        rule = rule_of(request_at, up_to, 0, progress)
        if all(
            it.spec and n in rule.lengths and tree_of(rule.program(n).plan, n) == it.spec.tree
            for n, it in zip(lengths, trials, strict=True)
        ):
            return rule
    return None


def _behaviour(spec: Spec, axis: int | None, known: list[OutputClass]) -> list[Hashable]:
    """Along a dimension that varies: how the outputs at each of its indices are computed.

    What a partial spec excepts is no part of it, since the checks may find more or less of that.
    """
    known += [each for each in spec.classes if each not in known]
    numbers = np.array([*map(known.index, spec.classes), NO_CLASS], np.int32)  # which is the index of the last
    domain, reduction = spec.domain, spec.domain.reduction
    classes = domain.wiring.result.array(numbers[spec.outputs.grid()])
    slices = [classes] if axis is None else np.moveaxis(classes, reduction.result_axes.index(reduction.axes[axis]), 0)
    return [(domain.dtypes, domain.block, domain.scales, domain.result, each.tobytes()) for each in slices]
