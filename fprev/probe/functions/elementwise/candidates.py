"""The known algorithms that come near a target, each as a routine from the target's inputs to its result."""

from collections.abc import Iterator, Sequence
from itertools import permutations

from fprev.model.functions.algorithms import FUNCTIONS, known
from fprev.model.functions.expressions import Value, flushing, inlined, narrowed, traced
from fprev.model.functions.routine import Kind, Routine
from fprev.model.numerics.formats import convert
from fprev.model.problem.domain import Domain
from fprev.probe.functions.elementwise.arguments import hard_cases, unlike
from fprev.probe.functions.subject import Example

#: The share of ordinary values on which a candidate may be wrong. One that is further off is no rival to be told apart.
_MOST_WRONG = 0.25


def near_candidates(domain: Domain, examples: Sequence[Example]) -> list[Routine]:
    """Those that give most of the results in any of the examples, which all have the same arguments."""
    near = []
    for routine, order in _algorithms(domain):
        kind = routine.input_kinds[0]
        wide = routine(*(convert(examples[0].arrays[number], kind.as_format) for number in order))
        results = convert(convert(wide, domain.result), Kind.holding(domain.result).as_format)
        if any(unlike(results, each.result).mean() <= _MOST_WRONG for each in examples):
            near += _with_and_without_flushing(_adapted(routine, order, domain), domain)
    return list(dict.fromkeys(near))


def _algorithms(domain: Domain) -> Iterator[tuple[Routine, tuple[int, ...]]]:
    """Each with the inputs that it is to take."""
    kinds = {Kind.holding(format) for format in (*domain.dtypes, domain.result)}
    kind = Kind.FLOAT64 if Kind.FLOAT64 in kinds else Kind.FLOAT32
    count = len(domain.dtypes)
    for order in permutations(range(count)):
        for function in FUNCTIONS:
            yield from ((each, order) for each in known(function, kind) if len(each.input_kinds) == count)


def _adapted(routine: Routine, order: Sequence[int], domain: Domain) -> Routine:
    def result(*inputs: Value) -> Value:
        wide = inlined(routine, *(inputs[number].to(routine.input_kinds[0]) for number in order))
        return narrowed(wide, domain.result).to(Kind.holding(domain.result))

    return traced(routine.name, result, *map(Kind.holding, domain.dtypes))


def _with_and_without_flushing(routine: Routine, domain: Domain) -> list[Routine]:
    flushed = flushing(routine)
    columns = hard_cases([routine], domain.dtypes)
    if not unlike(routine(*columns), flushed(*columns)).any():
        return [routine]
    return [routine, Routine(f"{routine.name}, under flush-to-zero", flushed.instructions, flushed.results)]
