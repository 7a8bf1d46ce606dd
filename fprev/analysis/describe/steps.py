"""A formula as the steps that people count: its nodes apart from views, numbered from 1."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from fprev.analysis.describe.phrases import counted
from fprev.analysis.describe.places import marks_text
from fprev.model.errors import FprevError
from fprev.model.functions.formula import Formula
from fprev.model.functions.nodes import Applied, Folded, Greatest, OrderedSum, Viewed
from fprev.model.functions.routine import Routine
from fprev.model.numerics.formats import Array, Bools
from fprev.model.problem.domain import Domain
from fprev.model.problem.strands import INPUT_LETTERS
from fprev.model.spec.spec import Spec, fullest_cell
from fprev.model.summation.evidence import Status
from fprev.model.summation.record import OutputClass

_FEWEST_LANES = 2  # of float64, in 128 bits
LONGEST_TAIL = 127  # four vectors of 32 narrow floats are the longest turn of a loop


class LoopPart(StrEnum):
    """Of a loop over elements."""

    BODY = "vector body"
    TAIL = "scalar tail"


@dataclass(frozen=True)
class FormulaStep:
    number: int
    place: int  #: of its value, among the formula's
    node: Applied | Folded | Greatest | OrderedSum
    shape: tuple[int, ...]
    reads: tuple[str, ...]  #: its arguments in words, such as "x" and "part of step 2"
    sources: tuple[int, ...]  #: the places of the inputs and steps that those come from


@dataclass(frozen=True)
class Share:
    """The elements of a step that one routine computes."""

    routine: Routine
    part: LoopPart | None
    elements: int
    where: str


def input_name(place: int) -> str:
    return INPUT_LETTERS[place] if place < len(INPUT_LETTERS) else f"input {place}"


def steps_of(formula: Formula) -> list[FormulaStep]:
    types = formula.types
    inputs = len(types) - len(formula.nodes)
    names = list(map(input_name, range(inputs)))
    source_of = list(range(inputs))
    steps: list[FormulaStep] = []
    for place, node in enumerate(formula.nodes, inputs):
        sources = tuple(source_of[each] for each in node.arguments)
        if isinstance(node, Viewed):
            is_part = types[place].size < types[sources[0]].size
            names.append(f"part of {names[sources[0]]}" if is_part else names[node.arguments[0]])
            source_of.append(sources[0])
            continue
        reads = tuple(names[each] for each in node.arguments)
        steps.append(FormulaStep(len(steps) + 1, place, node, types[place].shape, reads, sources))
        names.append(f"step {len(steps)}")
        source_of.append(place)
    return steps


def method_of(node: Applied | Folded | Greatest | OrderedSum) -> Hashable:
    """Returns what is equal for two steps that compute alike, whatever they read and are called."""
    if isinstance(node, Applied):
        return node.routines, node.places
    if isinstance(node, Folded):
        return node.routines, node.steps
    if isinstance(node, Greatest):
        return None
    claim = node.claim
    places = claim.outputs.grid().tobytes() if len(claim.classes) > 1 else None
    return tuple(class_method(claim.domain, each) for each in claim.classes), places


def class_method(domain: Domain, given: OutputClass) -> Hashable:
    """Returns all that decides what a class of a sum makes of its terms."""
    own = given.arithmetic
    arithmetic = own and (own.steps, own.step_of_node.tobytes(), own.finish)
    operands = domain.dtypes, domain.graph, domain.wiring.roles, domain.wiring.gaps, domain.block, domain.scales
    return given.tree, arithmetic, operands, domain.result


def updates_of(node: Folded) -> Bools:
    """Returns for each step of a fold whether it takes in an element. The others merge."""
    return np.asarray(np.array(list(map(node.takes_element, node.routines)))[node.steps.values[:, 0]])


def accumulators_of(node: Folded) -> int:
    """Returns how many take in elements."""
    return len(np.unique(node.steps.values[updates_of(node), 1]))


def fold_words(node: Folded) -> str:
    """Returns words such as "16 accumulators, merged in 63 steps"."""
    merges = int(np.count_nonzero(~updates_of(node)))
    return counted(accumulators_of(node), "accumulator") + (f", merged in {counted(merges, 'step')}" if merges else "")


def sum_spec(spec: Spec, node: OrderedSum) -> Spec:
    """Returns one of a formula's sums as a spec of its own, which all that reads a plain sum can take."""
    claim = node.claim
    cells = [fullest_cell(claim.domain, claim.outputs, number) for number in np.unique(claim.outputs.table).tolist()]
    at = claim.domain.output(*max(cells, key=lambda cell: claim.domain.wiring.term_counts[cell[0]]))
    evidence = replace(spec.evidence, status=Status.EXACT, reason=None, cause=None, excepted=(), recordings=())
    return Spec(node.label, claim.domain, tuple(claim.classes), claim.outputs, at, evidence)


def distinct_sums(spec: Spec) -> list[tuple[FormulaStep, Spec]]:
    """Returns each sum of a formula as a spec, with its step; but of sums that add alike, only the first."""
    assert spec.formula
    sums: dict[Hashable, tuple[FormulaStep, OrderedSum]] = {}
    for step in steps_of(spec.formula):
        if isinstance(step.node, OrderedSum):
            sums.setdefault(method_of(step.node), (step, step.node))
    return [(step, sum_spec(spec, node)) for step, node in sums.values()]


def main_sum(spec: Spec) -> Spec:
    """Returns the sum of a formula that has the spec's own tree, or else its first."""
    sums = [own for _, own in distinct_sums(spec)]
    if not sums:
        raise FprevError("this function has no sum, and so no summation tree")
    for own in sums:
        for number, each in enumerate(own.classes):
            if spec.has_tree and own.outputs.count(number) and each.tree == spec.tree:
                return replace(own, at=own.domain.output(*fullest_cell(own.domain, own.outputs, number)))
    return sums[0]


def shares_of(node: Applied, shape: tuple[int, ...]) -> list[Share]:
    """Returns where each routine of a node is used, in order of their first elements."""
    places = np.broadcast_to(node.places.values if node.places else 0, shape)
    parts = parts_of(node)
    shares = []
    for number in sorted(range(len(node.routines)), key=lambda each: (places == each).argmax()):
        own = places == number
        shares.append(Share(node.routines[number], parts[number], int(own.sum()), marks_text(own)))
    return shares


def parts_of(node: Applied) -> list[LoopPart | None]:
    """Returns the part of a loop that each routine is, where their places show that. Their names are not asked."""
    if node.places and len(node.routines) == 2 and _are_near(*node.routines):
        places = node.places.values
        body = int(places.flat[0])
        in_memory = [places, places.T, *(np.moveaxis(places, axis, -1) for axis in range(places.ndim - 1))]
        if any(_are_tails(each.ravel() != body) for each in in_memory):
            return [LoopPart.BODY if number == body else LoopPart.TAIL for number in range(2)]
    return [None] * len(node.routines)


def _are_near(a: Routine, b: Routine) -> bool:
    """Returns whether two routines are forms of one function. Those of a mask are not."""
    random = np.random.default_rng(0)
    arguments = [random.uniform(0.25, 1, 16).astype(kind.dtype) for kind in a.input_kinds]
    return bool(np.allclose(a(*arguments), b(*arguments), rtol=1 / 64, atol=1 / 256, equal_nan=True))


def _are_tails(marks: Array) -> bool:
    """Returns whether the marked elements are short runs, each of which follows whole vectors."""
    starts = np.flatnonzero(np.append(True, marks[1:] != marks[:-1]))
    lengths = np.diff(starts, append=len(marks))
    bodies, tails = lengths[::2], lengths[1::2]
    vector = int(np.gcd.reduce(bodies))
    vector &= -vector  # its greatest factor that is a power of two
    return vector >= _FEWEST_LANES and int(tails.max()) <= min(vector - 1, LONGEST_TAIL)
