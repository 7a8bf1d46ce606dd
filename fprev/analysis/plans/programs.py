"""From a plan to a program: the arithmetic around it, read from a spec."""

from collections.abc import Iterator
from dataclasses import replace

from fprev.analysis.compare.diff import diff
from fprev.analysis.plans.example import Example
from fprev.analysis.plans.loops import spelled_out
from fprev.analysis.plans.reading import plan_of
from fprev.model.numerics.rounding import Rounding
from fprev.model.plans.building import class_of
from fprev.model.plans.plan import BiasPlace, Fused, Plan, Program, Reordered, parts_of, takes_a_start
from fprev.model.problem.domain import Domain
from fprev.model.spec.spec import Spec
from fprev.model.summation.arithmetic import Arithmetic, Carry, Scaling, Step
from fprev.model.summation.record import OutputClass


def beyond_plans(arithmetic: Arithmetic) -> str | None:
    """What it has that no plan can state."""
    tests = {
        "a fused unit": arithmetic.unit_step,
        "compensation": any(each.carry is not Carry.NONE for each in arithmetic.steps),
        "scales": arithmetic.scales,
        "a root": arithmetic.finish.root,
    }
    return next((name for name, found in tests.items() if found), None)


def around(plan: Plan, arithmetic: Arithmetic, n: int) -> Program:
    finish = arithmetic.finish
    is_a_mean = finish.scaling is Scaling.DIVIDE and finish.constant == n
    adds_zero = any(step.plus_zero or any(it.plus_zero for it in step.roundings) for step in arithmetic.steps)
    return Program(
        plan,
        replace(finish, constant=1.0) if is_a_mean else finish,
        factor=next((step.factors[0] for step in arithmetic.steps if step.factors), None),
        from_zero=adds_zero and not finish.plus_zero,
        divides_by_length=is_a_mean,
    )


def program_of(spec: Spec, number: int) -> Program | None:
    """One that gives the bits of a class of outputs, if there is one."""
    own, domain = spec.classes[number], spec.domain
    if not own.arithmetic or beyond_plans(own.arithmetic):
        return None
    example, biases = Example.of(own), list[tuple[BiasPlace, Rounding] | None]([None])
    if domain.bias:
        adder = example.rounding(int(example.parents[example.n - 1]))
        example, biases = example.without_its_last_term(), [(place, adder) for place in BiasPlace if adder]
    for plan in _plans(example):
        if not plan or any(isinstance(each, Fused | Reordered) for each in parts_of(plan)):
            continue
        for bias in (it for it in biases if not it or it[0] is BiasPlace.END or takes_a_start(plan)):
            program = replace(around(plan, own.arithmetic, domain.length), bias=bias)
            if _stands_for(class_of(program, domain.length, domain.factors), spec, number):
                return program
    return None


def _plans(example: Example) -> Iterator[Plan | None]:
    """The simplest plan; and only if that will not do, as when a bias cannot start it, one loop."""
    yield plan_of(example)
    if example.is_binary:
        yield spelled_out(example)


def _stands_for(built: OutputClass, spec: Spec, number: int) -> bool:
    """They may differ in where a +0 is added, if no input shows that."""
    own = spec.classes[number]
    if built == own or built.tree != own.tree:
        return built == own
    assert built.arithmetic and own.arithmetic
    # A lone product is rounded once, whether by its leaf or by the finish.
    if own.tree.n > 1 and _plainly(built.arithmetic, spec.domain) != _plainly(own.arithmetic, spec.domain):
        return False
    classes = tuple(built if at == number else each for at, each in enumerate(spec.classes))
    return diff(spec, replace(spec, classes=classes)).witness is None


def _plainly(arithmetic: Arithmetic, domain: Domain) -> Arithmetic:
    """Without its additions of +0, and without the rounding of products that are exact."""
    first, second = domain.factor_dtypes[0], domain.factor_dtypes[-1]

    def without_zeros(step: Step) -> Step:
        kept = (each for at, each in enumerate(step.roundings) if not (at and each.plus_zero))
        return replace(step, plus_zero=False, roundings=tuple(kept))

    def is_idle(rounding: Rounding) -> bool:
        format = rounding.format
        return (
            first.precision + second.precision <= format.precision
            and first.least_exponent + second.least_exponent >= format.min_exponent
            and first.max_exponent + second.max_exponent < format.max_exponent
        )

    def exact(step: Step) -> Step:
        return replace(step, roundings=()) if all(map(is_idle, step.roundings)) else step

    return arithmetic.changed(slice(None), without_zeros).changed(slice(domain.length), exact)
