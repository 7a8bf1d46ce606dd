"""Inputs that test the classes of one line of a call. They share a few second factors, since that may be a weight."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fprev.inputs.families import FLUSHABLE_TERMS, SPECIAL, Dot, representable
from fprev.inputs.steering import in_batches, main_schedule, steered_dots
from fprev.model.numerics.formats import Array, convert
from fprev.model.problem.domain import Domain
from fprev.model.problem.operands import Operands
from fprev.model.problem.strands import ABSENT
from fprev.model.replay.claim import Claim
from fprev.model.replay.program import Program
from fprev.model.spec.spec import kept_leaves
from fprev.model.summation.evidence import sample_operands

#: Of the steered inputs that `reveal` would give one class. A swap of two terms then escapes about once in 1,000
#: times. Each costs a whole call, with a weight that is too large for the cache.
STEERED_SHARE = 2 / 3
#: The same for a slow call between live runs, whose real outputs are the proof. Another order of lanes or blocks still
#: escapes less than once in a million times, but a swap of two terms about once in six.
QUICK_SHARE = 1 / 6
#: Of each family of special values: its first few kinds.
_SPECIAL_KINDS = 2


def line_inputs(claim: Claim, share: float) -> Iterator[tuple[list[Array], Array]]:
    """Yields operands in which one output has a telling dot product, each with the result that is claimed for them."""
    domain = claim.domain
    random = np.random.default_rng(0)
    background = sample_operands(domain, 0)
    for number, program in claim.programs.items():
        rows, columns = claim.outputs.blocks(number)[0]
        cell = int(rows[domain.wiring.term_counts[rows].argmax()]), int(columns[0])
        steered = _steered(program, share / len(claim.programs), random)
        # No exception excuses a steered input. In float16 they may all meet one, and nothing would then be checked.
        for dots, may_be_excepted in ((steered, False), (_special(domain.plain, random), True)):
            for dot in dots:
                arrays = _placed(domain, cell, dot, background)
                operands = Operands.of(domain, arrays)
                results = claim.results(operands)
                if not (may_be_excepted and claim.exception(operands, results)):
                    yield arrays, convert(domain.wiring.result.array(results), domain.result)


def _steered(program: Program, share: float, random: np.random.Generator) -> Iterator[Dot]:
    """Yields dot products that show each node's rounding, at the finest precision that the class has."""
    domain = program.domain
    schedule = main_schedule(domain, program.arithmetic)
    finest = max((each for each, _ in schedule if each.rounds), key=lambda each: each.precision)
    count = math.ceil(share * sum(size for each, size in schedule if each == finest))
    # Only full significands show whether a product is rounded. Narrow factors have no room for them.
    significands = np.ones(domain.leaves)
    if finest.full_products:
        significands[: domain.length] = random.uniform(1, 2, domain.length)
    for x, y, _ in steered_dots(program, in_batches({replace(finest, full_products=False): count}), random):
        yield representable(domain, x / significands, y * significands)


def _special(domain: Domain, random: np.random.Generator) -> Iterator[Dot]:
    """Yields terms with each sort of special value, all in x; and then factors that a kernel may flush."""
    for family, _ in SPECIAL.values():
        for kind in range(_SPECIAL_KINDS):
            x, y = family(domain, random, kind)
            with np.errstate(all="ignore"):
                terms = representable(domain, x * y, np.ones(domain.leaves))
            yield terms
    for family, kinds in FLUSHABLE_TERMS.values():
        yield from (family(domain, random, kind) for kind in range(kinds))


def _placed(domain: Domain, cell: tuple[int, int], dot: Dot, background: list[Array]) -> list[Array]:
    """Returns the background, with the dot product as the terms of one output."""
    x, y = dot
    leaves = kept_leaves(domain, cell[0])
    operands = []
    for number, (elements, format) in enumerate(zip(domain.terms(*cell), domain.dtypes, strict=True)):
        factor = y if number == domain.wiring.roles.y else x
        array = background[number].copy()
        array.flat[elements[elements != ABSENT]] = factor[leaves][elements != ABSENT]
        operands.append(convert(array, format))
    return operands
