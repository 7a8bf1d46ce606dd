"""What two stretches differ in, once one in the other's place has changed a result: the causes, with their words."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fprev.analysis.compare.comparison import Comparison
from fprev.analysis.compare.contrasts import contrasts
from fprev.analysis.compare.differences import MINOR_CAUSES, Difference
from fprev.analysis.compare.formulas.lone_routines import aspects_between, lone_routine
from fprev.analysis.compare.formulas.twins import NEAR, Counterparts, StepStretch, distance
from fprev.analysis.compare.inner_sums import other_scales, other_traits
from fprev.analysis.compare.outcome import Note, OutputDiff, in_order
from fprev.analysis.compare.output_sums import OutputSum
from fprev.analysis.compare.sides import Side
from fprev.analysis.describe.order import contrast, order_of
from fprev.analysis.describe.phrases import counted, listed
from fprev.analysis.describe.steps import (
    LONGEST_TAIL,
    FormulaStep,
    LoopPart,
    fold_words,
    parts_of,
    sum_spec,
    updates_of,
)
from fprev.model.errors import FprevError
from fprev.model.functions.nodes import Applied, Folded, OrderedSum
from fprev.model.functions.routine import Primitive, Routine, ValueKind
from fprev.model.numerics.formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, Format, same_bits, widen
from fprev.model.numerics.rounding import nearest
from fprev.model.problem.strands import ABSENT
from fprev.model.spec.spec import Spec

#: Of a stretch that is read as one routine. A longer one is another method.
_MOST_STEPS = 8
#: So many values do not all fit a narrower format by chance.
_ENOUGH_VALUES = 4
_MOST_ROUTINES = 128  # of one step
#: These are no single step's.
_OF_THE_WHOLE = (Difference.METHOD, Difference.WIRING)
_FUSING = "{} fuses a product into an addition, where {} rounds it first"
#: For each aspect: the words where one side has more of it, which is named first; and where both have as much.
_ASPECTS = {
    Difference.FMA: _FUSING,
    Difference.SCALING: "{} multiplies by a reciprocal, where {} divides",
    Difference.PRECISION: "{} computes in float64, where {} rounds to float32",
}
_AT_OTHER_PLACES = {
    Difference.FMA: "they fuse other products into their additions",
    Difference.SCALING: "they take reciprocals at other places",
    Difference.PRECISION: "they round to float32 at other places",
}


def routine_numbers(pair: Counterparts, entries: Array) -> Array:
    """Returns for some entries of the paired elements a number that says which routine gave each side's."""
    ours, theirs = (_routines_at(each, entries) for each in pair)
    return np.asarray(ours * _MOST_ROUTINES + theirs)


def _routines_at(stretch: StepStretch, entries: Array) -> Array:
    steps = stretch.steps
    if not (steps and steps[-1].place == stretch.place and isinstance(node := steps[-1].node, Applied)):
        return np.zeros_like(entries)
    places = np.broadcast_to(node.places.values if node.places else 0, steps[-1].shape)
    return np.asarray(places.flat[stretch.elements[entries]], np.intp)


def causes_in(specs: Sequence[Spec], pair: Counterparts, entry: int, values: Sequence[list[Array]]) -> list[OutputDiff]:
    """Returns the causes that part one entry of the paired elements. ``values`` are each side's on some input."""
    return _StepReading(specs, pair, entry, values).findings()


def located(specs: Sequence[Spec], pair: Counterparts, note: Note) -> Note:
    """Adds the step to a note about one, unless that is all of both formulas."""
    steps = [each.steps for each in pair]
    cores = list(map(_cores, steps))
    is_whole = all(spec.formula and len(spec.formula.nodes) == 1 for spec in specs)
    if is_whole or not all(steps) or len(cores[0]) != len(cores[1]) or note.explains in _OF_THE_WHOLE:
        return note
    step, partner = (own[-1] for own in (cores if len(cores[0]) == 1 else steps))
    whose = "" if step.number == partner.number else "A's "
    return note._replace(text=f"in {whose}step {step.number} ({step.node.label}), {note.text}")


def _cores(steps: Sequence[FormulaStep]) -> list[FormulaStep]:
    """Returns the steps that are not elementwise."""
    return [step for step in steps if not isinstance(step.node, Applied)]


class _StepReading:
    def __init__(self, specs: Sequence[Spec], pair: Counterparts, entry: int, values: Sequence[list[Array]]) -> None:
        self._specs = specs
        self._pair = pair
        self._entry = entry
        self._values = values
        self._ends = [own[each.place] for own, each in zip(values, pair, strict=True)]
        self._steps = [each.steps for each in pair]
        self._cores = list(map(_cores, self._steps))

    def findings(self) -> list[OutputDiff]:
        ours, theirs = self._cores
        if not (ours or theirs) and max(map(len, self._steps)) <= _MOST_STEPS:
            return list(self._elementwise())
        found: list[OutputDiff] = []
        if len(ours) == len(theirs) == 1:
            a, b = ours[0].node, theirs[0].node
            if isinstance(a, OrderedSum) and isinstance(b, OrderedSum):
                found += self._sums(a, b)
            elif isinstance(a, Folded) and isinstance(b, Folded):
                found += _folds(a, b)
            # As when one normalises the weights, and the other their weighted sum.
            if found and len({own[-1] is cores[0] for own, cores in zip(self._steps, self._cores, strict=True)}) > 1:
                found.append(self._other_steps())
        return found or [self._other_steps()]

    def _elementwise(self) -> Iterator[OutputDiff]:
        aspects = None
        with suppress(FprevError):  # as one routine they may be past the limit on instructions
            routines = list(map(self._lone_routine, range(2)))
            aspects = aspects_between(*routines)
        parts = self._parts_text()
        for cause in aspects or ():
            yield OutputDiff.because(cause, "; ".join(filter(None, [parts, _aspect_text(cause, *routines)])))
        if not aspects and (formats := self._other_formats()):
            yield OutputDiff.because(Difference.PRECISION, "A gives {} values, and B {} ones".format(*formats))
        elif not aspects:
            yield OutputDiff.because(
                Difference.FUNCTION, "; ".join(filter(None, [parts, self._names_text(), self._guess()]))
            )

    def _lone_routine(self, side: int) -> Routine:
        stretch, formula = self._pair[side], self._specs[side].formula
        assert formula
        return lone_routine(formula, stretch.place, stretch.elements[self._entry], stretch.leaves)

    def _routine_of(self, side: int, step: FormulaStep) -> tuple[Routine, LoopPart | None]:
        """Returns the routine that gave the element, if the step ends its stretch; or else its commonest."""
        assert isinstance(step.node, Applied)
        is_last = step.place == self._pair[side].place
        number = int(_routines_at(self._pair[side], np.array([self._entry]))[0]) if is_last else 0
        return step.node.routines[number], parts_of(step.node)[number] if is_last else None

    def _parts_text(self) -> str | None:
        """Returns that a vector body meets a scalar tail, if the places of either side's routines show it."""
        if not all(self._steps):
            return None
        steps = [own[-1] for own in self._steps]
        routines, parts = map(list, zip(*(self._routine_of(side, steps[side]) for side in range(2)), strict=True))
        words = [part and f"in its {part}" for part in parts]
        for side, name in enumerate("BA"):
            other = steps[1 - side].node
            assert isinstance(other, Applied)
            if not parts[side] and routines[side] in other.routines:
                parts[side] = parts_of(other)[other.routines.index(routines[side])]
                words[side] = f"as {name}'s {parts[side]} does"
        if all(parts) and parts[0] != parts[1]:
            return f"A computes some elements {words[0]}, and B computes them {words[1]}"
        return "their scalar tails differ" if parts == [LoopPart.TAIL] * 2 else None

    def _guess(self) -> str | None:
        """Returns what may part two forms of a function if each side has only one, and so no places tell."""
        nodes = [node for spec in self._specs if spec.formula for node in spec.formula.nodes]
        if not self._is_near or len(nodes) != 2 or any(isinstance(it, Applied) and it.places for it in nodes):
            return None
        (few, short), (many, long) = sorted(zip((each.size for each in self._ends), "AB", strict=True))
        if not few < (many & -many) or few > LONGEST_TAIL:
            return None
        elements = counted(few, "element")
        return f"{short} has only {elements}, which may all be a {LoopPart.TAIL}, and {long}'s a {LoopPart.BODY}"

    def _names_text(self) -> str:
        ours, theirs = (
            " and then ".join(f'"{self._routine_of(side, step)[0].name}"' for step in self._steps[side]) or "no step"
            for side in range(2)
        )
        return f"A uses {ours}, and B {theirs}" if ours != theirs else f"they use two forms of {ours}"

    def _other_formats(self) -> list[Format] | None:
        """Returns the narrowest formats that hold each side's values, if those differ."""
        formats = []
        for end, stretch in zip(self._ends, self._pair, strict=True):
            values = widen(end.take(stretch.elements))
            holding = (it for it in (BFLOAT16, FLOAT16, FLOAT32) if same_bits(nearest(values, it), values).all())
            formats.append(next(holding, FLOAT64))
        is_telling = len(np.unique(values)) >= _ENOUGH_VALUES and self._is_near
        return formats if is_telling and formats[0] != formats[1] else None

    @property
    def _is_near(self) -> bool:
        return distance(self._ends[0], self._ends[1], (self._pair[0].elements, self._pair[1].elements)) <= NEAR

    @property
    def _have_other_shapes(self) -> bool:
        return len({spec.domain.operand_shapes for spec in self._specs}) > 1

    def _sums(self, *nodes: OrderedSum) -> Iterator[OutputDiff]:
        a, b = (self._output_sum(side, node) for side, node in enumerate(nodes))
        if len(a.present) != len(b.present):  # as under a mask, or with padding
            a, b = (self._without_zeros(side, each) for side, each in enumerate((a, b)))
        counts = a.domain.leaves, b.domain.leaves
        if counts[0] != counts[1] and self._have_other_shapes:
            yield OutputDiff.because(Difference.SHAPE, "they add {:,} terms against {:,}".format(*counts))
        if counts[0] != counts[1] or not (a.domain.length and self._is_near):
            return
        assert a.output_class and b.output_class
        classes = [a.output_class, b.output_class]
        if a.domain.factors == b.domain.factors and a.domain.bias == b.domain.bias:
            found = Comparison(a, b).run()
        else:
            found = OutputDiff({Difference.ORDER} if classes[0].tree != classes[1].tree else set())
            if _fuses(a) != _fuses(b):
                yield OutputDiff.because(Difference.FMA, _FUSING.format(*("AB" if _fuses(a) else "BA")))
        causes = found.causes - {Difference.UNKNOWN}
        reasons = []
        for cause in in_order(causes - MINOR_CAUSES.keys() or causes):
            if cause is Difference.ORDER:
                clauses = [contrast(*(order_of(each.tree, bool(a.domain.bias)) for each in classes))]
            else:
                clauses = contrasts(cause, [a.domain, b.domain], classes) or [f"their sums differ in {cause}"]
            reasons += [Note(each, cause) for each in clauses]
        if reasons:
            causes = {each.explains for each in reasons if each.explains}
            yield OutputDiff(causes, None, found.site, reasons, (replace(a), replace(b)))

    def _output_sum(self, side: int, node: OrderedSum) -> OutputSum:
        """Returns the sum behind the element; or a typical one, if later steps have changed the elements' number."""
        own = sum_spec(self._specs[side], node)
        if self._ends[side].size != np.prod(node.shape):
            return OutputSum(Side.of(own), own.domain.cell(own.at))
        rows, columns = own.domain.cells(self._pair[side].elements[[self._entry]])
        return OutputSum(Side.of(own), (int(rows[0]), int(columns[0])))

    def _without_zeros(self, side: int, output: OutputSum) -> OutputSum:
        arguments = [self._values[side][place] for place in self._cores[side][0].node.arguments]
        count = len(output.present)
        is_live = np.ones(count, bool)
        for array, elements in zip(arguments, output.side.domain.terms(*output.cell), strict=True):
            is_live &= (elements[:count] == ABSENT) | (array.take(elements[:count]) != 0)
        return replace(output, chosen=np.flatnonzero(is_live))

    def _other_steps(self) -> OutputDiff:
        """Returns the cause where the steps cannot be set side by side."""
        a, b = self._specs
        traits = list(other_traits(a.inner, b.inner)) if a.inner and b.inner else []
        if not self._is_near:
            if self._have_other_shapes:
                return OutputDiff.because(Difference.SHAPE, "they do not add the same terms")
            if a.inner and b.inner and a.inner.stage == b.inner.stage and a.domain.op != b.domain.op:
                return OutputDiff.because(Difference.WIRING, "they take other elements of the same inputs")
            if a.inner and b.inner and (scales := other_scales(a.inner, b.inner)):
                return OutputDiff({Difference.SCALING}, reasons=[scales])
            return OutputDiff.because(Difference.FUNCTION, "their results lie further apart than rounding explains")
        if known := [each for each in traits if each.explains is Difference.METHOD]:
            return OutputDiff({Difference.METHOD}, reasons=known)
        ours, theirs = map(_steps_text, self._steps)
        words = f"A takes {ours}, where B takes {theirs}" if ours != theirs else f"each takes {ours} in its own way"
        return OutputDiff.because(Difference.METHOD, words)


def _fuses(output: OutputSum) -> bool:
    own = output.output_class
    assert own and own.arithmetic
    is_rounded = own.arithmetic.nodes_where(lambda step: step.roundings)[: output.domain.length]
    return output.domain.has_products and not is_rounded.all()


def _folds(a: Folded, b: Folded) -> Iterator[OutputDiff]:
    is_update = [updates_of(a), updates_of(b)]
    if len(set(counts := list(map(np.count_nonzero, is_update)))) > 1:
        yield OutputDiff.because(Difference.SHAPE, "they take {:,} elements against {:,}".format(*counts))
        return
    kinds = [node.routines[0].input_kinds[0] for node in (a, b)]
    if kinds[0] is not kinds[1]:
        yield OutputDiff.because(Difference.PRECISION, "A keeps its moments in {}, and B in {}".format(*kinds))
    ours, theirs = (node.steps.values for node in (a, b))
    if not (np.array_equal(ours[:, 1:], theirs[:, 1:]) and np.array_equal(is_update[0], is_update[1])):
        own, other = fold_words(a), fold_words(b)
        words = f"A has {own}, and B {other}" if own != other else "they take in and merge the elements in other orders"
        yield OutputDiff.because(Difference.ORDER, words)
        return
    for own_number, other_number in np.unique([ours[:, 0], theirs[:, 0]], axis=1).T.tolist():
        first, second = a.routines[own_number], b.routines[other_number]
        aspects = aspects_between(first, second)
        for cause in set(aspects or ()) - {Difference.PRECISION}:
            yield OutputDiff.because(cause, _aspect_text(cause, first, second))
        if aspects is None:
            yield OutputDiff.because(Difference.FUNCTION, f'A uses "{first.name}", and B "{second.name}"')


def _aspect_text(cause: Difference, a: Routine, b: Routine) -> str:
    def count(routine: Routine) -> int:
        """Returns how often a routine does what the cause is about."""
        if cause is Difference.PRECISION:
            return sum(each.kind is ValueKind.FLOAT64 for each in routine.instructions)
        primitives = [Primitive.FMA] if cause is Difference.FMA else [Primitive.FMA, Primitive.MULTIPLY]
        return sum(each.primitive in primitives for each in routine.instructions)

    if count(a) == count(b):
        return _AT_OTHER_PLACES[cause]
    return _ASPECTS[cause].format(*("AB" if count(a) > count(b) else "BA"))


def _steps_text(steps: Sequence[FormulaStep]) -> str:
    labels = list(dict.fromkeys(step.node.label for step in steps))
    shown = listed(labels) if len(labels) <= 4 else f"from {labels[0]} to {labels[-1]}"
    return f"{counted(len(steps), 'step')} ({shown})" if steps else "no step"
