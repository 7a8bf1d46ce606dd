"""From a plan to a program: the arithmetic around it, read from a spec."""

from collections.abc import Iterator
from dataclasses import replace

from fprev.analysis.compare.diff import diff
from fprev.analysis.plans.example import Example
from fprev.analysis.plans.loops import spelled_out
from fprev.analysis.plans.reading import plan_of, plan_of_class
from fprev.model.numerics.formats import Format
from fprev.model.numerics.rounding import Rounding
from fprev.model.plans.building import class_of, gives_class
from fprev.model.plans.plan import BiasPlace, Fused, Plan, PlanProgram, Reordered, parts_of, takes_a_start
from fprev.model.problem.domain import Domain
from fprev.model.rules.rule import lone_spec
from fprev.model.summation.arithmetic import Arithmetic, Carry, Scaling, Step
from fprev.model.summation.record import OutputClass


def beyond_plans(arithmetic: Arithmetic) -> str | None:
    """What an arithmetic has that no plan can state."""
    if arithmetic.unit_step:
        return "a fused unit"
    if any(each.carry is not Carry.NONE for each in arithmetic.steps):
        return "compensation"
    if arithmetic.scales:
        return "scales"
    return next((f"a {node.map.noun}" for node in arithmetic.finish.maps), None)


def around(plan: Plan, arithmetic: Arithmetic, n: int) -> PlanProgram:
    """The plan, with the finish and the treatment of inputs that this arithmetic has for n terms."""
    finish = arithmetic.finish
    is_a_mean = finish.scaling is Scaling.DIVIDE and finish.constant == n
    adds_zero = any(step.plus_zero or any(it.plus_zero for it in step.roundings) for step in arithmetic.steps)
    return PlanProgram(
        plan,
        replace(finish, constant=1.0) if is_a_mean else finish,
        factor=next((step.factors[0] for step in arithmetic.steps if step.factors), None),
        from_zero=adds_zero and not finish.plus_zero,
        divides_by_length=is_a_mean,
    )


def program_of(own: OutputClass, domain: Domain) -> PlanProgram | None:
    """A program that gives the bits of a class of outputs, if there is one."""
    if not own.arithmetic or beyond_plans(own.arithmetic):
        return None
    biases: list[tuple[BiasPlace, Rounding] | None] = [None]
    if domain.bias:
        adder = Example.of(own).rounding(int(own.tree.parents[own.tree.n - 1]))
        biases = [(place, adder) for place in BiasPlace if adder]
    for plan in _plans_of(own, bool(domain.bias)):
        if not plan or any(isinstance(each, Fused | Reordered) for each in parts_of(plan)):
            continue
        for bias in biases:
            if bias and bias[0] is BiasPlace.START and not takes_a_start(plan):
                continue
            program = replace(around(plan, own.arithmetic, domain.length), bias=bias)
            if gives_class(program, own, domain.factors):
                return program
            if _stands_for(class_of(program, domain.length, domain.factors), own, domain.one_output(domain.length)):
                return program
    return None


def _plans_of(own: OutputClass, has_bias: bool) -> Iterator[Plan | None]:
    """The simplest plan comes first. Only if that will not do, as when a bias cannot start it, one loop is tried."""
    if not has_bias:
        yield plan_of_class(own)
    example = Example.of(own)
    if has_bias:
        example = example.without_its_last_term()
        yield plan_of(example)
    yield spelled_out(example)


def _stands_for(built: OutputClass, own: OutputClass, lone: Domain) -> bool:
    """Whether two classes give the same bits. They may differ in where a +0 is added, if no input shows that."""
    if built.tree != own.tree:
        return False
    assert built.arithmetic and own.arithmetic
    # A lone product is rounded once, whether by its leaf or by the finish.
    if own.tree.n > 1 and _essentials(built.arithmetic, lone) != _essentials(own.arithmetic, lone):
        return False
    return diff(lone_spec(own, lone), lone_spec(built, lone)).witness is None


def _essentials(arithmetic: Arithmetic, domain: Domain) -> Arithmetic:
    """The arithmetic without its additions of +0, and without the rounding of products that are exact."""
    first, second = domain.factor_dtypes[0], domain.factor_dtypes[-1]

    def without_zeros(step: Step) -> Step:
        kept = (each for at, each in enumerate(step.roundings) if not (at and each.plus_zero))
        return replace(step, plus_zero=False, roundings=tuple(kept))

    def holds_products(format: Format) -> bool:
        return (
            first.precision + second.precision <= format.precision
            and first.least_exponent + second.least_exponent >= format.min_exponent
            and first.max_exponent + second.max_exponent < format.max_exponent
        )

    def exact(step: Step) -> Step:
        return replace(step, roundings=()) if all(holds_products(it.format) for it in step.roundings) else step

    return arithmetic.changed(slice(None), without_zeros).changed(slice(domain.length), exact)
