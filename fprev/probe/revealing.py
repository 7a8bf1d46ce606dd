"""`fprev.reveal`: from a target to its spec."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fprev.model import limits
from fprev.model.errors import FprevError, UnexplainedError
from fprev.model.evidence import Evidence, Recording, Status, sample_operands
from fprev.model.formats import FLOAT32, Array, widen
from fprev.model.outputs import OutputMap
from fprev.model.record import OutputClass
from fprev.model.replay import Program
from fprev.model.spec import Spec
from fprev.probe import diagnosis, magnitudes
from fprev.probe.block_view import BlockView
from fprev.probe.calibration import calibrate
from fprev.probe.caller import Caller, Progress
from fprev.probe.inputs import SPECIAL, order_sensitive
from fprev.probe.order import Method
from fprev.probe.output_class import ClassSearch, Finding
from fprev.probe.scaled_checks import ScaledChecks
from fprev.probe.slots import Slots
from fprev.probe.whole_checks import check_whole
from fprev.targets.environment import machine
from fprev.targets.protocol import Function, Target
from fprev.targets.request import Options, Request, choice, resolve, whole_numbers

_GROUPING_INPUTS = 6


def reveal(
    target: Function,
    *,
    n: int | None = None,
    shape: Sequence[int] | None = None,
    dtype: Any = None,
    out_dtype: Any = None,
    device: str | None = None,
    at: Sequence[int] | int | None = None,
    layout: str | Sequence[str] | None = None,
    settings: Mapping[str, object] | None = None,
    backend: str | None = None,
    op: str | None = None,
    bias: str | None = None,
    method: str = "auto",
    seed: int = 0,
    progress: Progress | None = None,
) -> Spec:
    """Finds, from calls alone, how a target adds its terms.

    :param target: a built-in name such as "torch.matmul", a callable, "module:function", "file.py:function",
        or an expression in x and y.
    :param n: the number of terms; n x n for a matvec and n x n x n for a matmul. The default is 256.
    :param shape: (M, K) for a matvec, or (M, K, N) for a matmul.
    :param dtype: of all operands, or one for each. The default is float32.
    :param out_dtype: a result type to ask the library for.
    :param at: the output that ``spec.tree`` describes. The spec holds every output's tree.
    :param layout: of all operands, or one for each, such as "F" or "C:step=2:offset=8".
    :param settings: the backend's switches, such as ``{"threads": 1}``. They are restored afterwards.
    :param backend: whose arrays a callable takes. The default is NumPy's.
    :param op: "sum", "dot", "matvec" or "matmul", where a callable's signature and the shape do not tell.
    :param bias: "full" or "row": the shape of a callable's last argument, if that is an accumulator or bias.
    :param method: "auto", "on-demand" (no guesses) or "all-pairs".
    :param progress: told the phase and the number of calls after each call.
    :raises UnexplainedError: if the target has no summation tree.
    :raises FprevError: for bad arguments, a missing library or device, or a target that raises.
    """
    options = Options(n, shape, dtype, out_dtype, device, layout, settings, backend, op, bias)
    return reveal_request(resolve(target, options), at, method, seed, progress)


def seeded(seed: int) -> np.random.Generator:
    if not 0 <= whole_numbers("seed", [seed])[0] < 2**32:
        raise FprevError(f"the seed must be from 0 to {2**32 - 1}")
    return np.random.default_rng(seed)


def reveal_request(
    request: Request,
    at: Sequence[int] | int | None = None,
    method: str = "auto",
    seed: int = 0,
    progress: Progress | None = None,
) -> Spec:
    domain, random, chosen = request.domain, seeded(seed), choice(Method, "method", method)
    output = domain.output(*domain.cell(domain.output(0, 0) if at is None else whole_numbers("at", at)))
    if chosen is Method.ALL_PAIRS and domain.length > limits.MOST_ALL_PAIRS_TERMS:
        raise FprevError(f"the all-pairs method is limited to {limits.MOST_ALL_PAIRS_TERMS:,} terms")

    with request.open() as target, np.errstate(all="ignore"):
        started = time.perf_counter()
        try:
            outcome = (_reveal_scaled if domain.block else _reveal_plain)(request, target, chosen, random, progress)
        except UnexplainedError as error:
            raise UnexplainedError(f"{request.label} has no summation tree: {error}") from None
        caller, reason = outcome.caller, outcome.reason
        classes, outputs = _merged(outcome.classes, outcome.grid, exact=reason is None)
        with caller.phase("checks"):
            recordings = _record(caller, outputs, len(classes))
        evidence = Evidence(
            status=Status.ORDER_ONLY if reason else Status.EXACT,
            reason=reason,
            method=chosen.value,
            seed=int(seed),
            calls=caller.calls.total(),
            calls_by_phase=dict(caller.calls),
            seconds=round(time.perf_counter() - started, 3),
            checks=dict(outcome.checks),
            special_values=() if reason else tuple(SPECIAL),
            recordings=recordings,
            not_observable=() if reason else tuple(sorted(outcome.not_observable)),
        )
        return Spec(
            request.label,
            caller.domain,
            classes,
            outputs,
            output,
            evidence,
            machine() | dict(target.environment()),
        )


@dataclass
class _Outcome:
    caller: Caller
    classes: list[OutputClass]
    grid: Array  #: the class of each output
    checks: Counter[str]
    reason: str | None
    not_observable: set[str]


def _reveal_plain(
    request: Request, target: Target, method: Method, random: np.random.Generator, progress: Progress | None
) -> _Outcome:
    caller = Caller(request, target, progress)
    findings = _find_classes(caller, method, random)
    outcome = _Outcome(
        caller,
        classes=[OutputClass(each.tree, each.arithmetic) for each in findings],
        grid=np.zeros(caller.domain.grid, np.int16),
        checks=sum((each.checks for each in findings), Counter[str]()),
        reason=next((each.reason for each in findings if each.reason), None),
        not_observable={name for each in findings for name in each.not_observable},
    )
    for number, each in enumerate(findings):
        outcome.grid[each.members] = number
    if outcome.reason is None and any(each in outcome.classes[:i] for i, each in enumerate(outcome.classes)):
        outcome.reason = "outputs that were found to be computed alike gave different results for one input"
    if outcome.reason is None:
        programs = [Program(caller.domain, each.tree, each.arithmetic) for each in findings if each.arithmetic]
        with caller.phase("checks"):
            if mismatch := check_whole(caller, programs, OutputMap.from_grid(outcome.grid), random, outcome.checks):
                diagnosis.require_same_again(caller, mismatch.operands, 3, mismatch.results)
                outcome.reason = f"replay matches on steered inputs, but fails the check on {mismatch.check}"
    return outcome


def _reveal_scaled(
    request: Request, target: Target, method: Method, random: np.random.Generator, progress: Progress | None
) -> _Outcome:
    view = BlockView(request.domain, target)
    outcome = _reveal_plain(replace(request, domain=view.domain), view, method, random, progress)
    outcome.caller = Caller(request, target, progress, outcome.caller.calls)
    outcome.classes = [view.lift(each) for each in outcome.classes]
    if not all(each.arithmetic for each in outcome.classes):
        outcome.reason = outcome.reason or "too few blocks meet in one step for the unit to be measured"
    if outcome.reason is None:
        with outcome.caller.phase("checks"):
            checks = ScaledChecks(outcome.caller, random)
        variants, outputs = (
            view.variants(outcome.classes, outcome.not_observable),
            OutputMap.from_grid(outcome.grid),
        )
        fitting = next((each for each in variants if not checks.mismatch(each, outputs, outcome.checks)), None)
        outcome.not_observable -= {"alignment", "normalises_subnormals"}
        if request.domain.block and request.domain.block.scale.max_exponent >= FLOAT32.max_exponent:
            # Such scales reach both ends of the range.
            outcome.not_observable -= {"floor", "overflows_to_infinity", "product_limit"}
        outcome.classes = fitting or outcome.classes
        outcome.reason = None if fitting else "the scales are applied in a way that no model reproduces"
    return outcome


def _find_classes(caller: Caller, method: Method, random: np.random.Generator) -> list[Finding]:
    diagnosis.require_zero(caller)
    diagnosis.require_repeatable(caller, *order_sensitive(caller.domain, random, 1), 3)
    groups = _group_outputs(caller, random)
    pending = np.ones(caller.domain.grid, bool)
    findings: list[Finding] = []
    masks = None
    while pending.any():
        if len(findings) >= limits.MOST_CLASSES or (len(findings) + 1) * caller.domain.length > limits.MOST_SPEC_TERMS:
            raise FprevError(f"the outputs fall into more than {len(findings)} classes, which is past the limit")
        members = pending & (groups == groups.flat[pending.argmax()])
        slots = Slots.among(caller, members, own_columns=True)
        if diagnosis.ignores_signs(slots):
            tree, checks = magnitudes.find_order(slots, random)
            return [Finding(members, tree, None, magnitudes.REASON, checks)]
        if masks is None:
            masks = calibrate(slots, random)
        diagnosis.require_each_once(slots, masks, 4)
        findings.append(ClassSearch(caller, masks, members, method, random).run())
        pending &= ~findings[-1].members
    return findings


def _group_outputs(caller: Caller, random: np.random.Generator) -> Array:
    """A first sorting into classes: given one dot product everywhere, outputs of one class agree."""
    groups = np.zeros(caller.domain.grid, np.uint64)
    for kind in range(_GROUPING_INPUTS * (groups.size > 1)):
        result = widen(caller.on_dot(*order_sensitive(caller.domain, random, kind), "equal rows and equal columns"))
        bits = np.where(np.isnan(result), 0.0, result).view(np.uint64)
        groups = (groups ^ bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return groups


def _merged(found: list[OutputClass], grid: Array, exact: bool) -> tuple[tuple[OutputClass, ...], OutputMap]:
    found = found if exact else [OutputClass(each.tree, None) for each in found]
    classes = [each for number, each in enumerate(found) if each not in found[:number]]
    return tuple(classes), OutputMap.from_grid(np.array([classes.index(each) for each in found], np.int16)[grid])


def _record(caller: Caller, outputs: OutputMap, classes: int) -> tuple[Recording, ...]:
    """Results on fixed inputs, with which an exported program tests itself."""
    domain, recordings = caller.domain, []
    rows, columns = domain.grid
    cells = dict.fromkeys(
        [*map(outputs.first_cell, range(classes)), (rows // 2, columns // 2), (rows - 1, columns - 1)]
    )
    for seed in range(1 + (len(cells) < 4) * 3 // len(cells)):
        result = caller.on_arrays(sample_operands(domain, seed), "a recorded input")
        recordings += [Recording(seed, domain.output(*cell), float(result[cell])) for cell in cells]
    return tuple(recordings)
