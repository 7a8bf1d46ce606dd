"""Which outputs, terms and elements of two sides correspond.

Two sides that state one reduction, or two that have names, are paired **by index**: they share their leading outputs,
and leaf k of one is leaf k of the other. Any others are paired **by element**: one side's arrays are taken to be a
batch, a padding or a transpose of the other's, and a term's partner is the one that reads the same element.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import islice, permutations
from typing import NamedTuple

import numpy as np

from fprev.analysis.compare.output_sums import OutputSum
from fprev.analysis.compare.sides import Side
from fprev.model.errors import TargetError
from fprev.model.numerics.formats import Array, Bools, Floats, Format
from fprev.model.numerics.rounding import storable
from fprev.model.problem.operands import Cells, Operands
from fprev.model.problem.reductions import Op
from fprev.model.problem.strands import ABSENT
from fprev.model.summation.outputs import NO_CLASS

Shape = tuple[int, ...]
#: The flat elements that two arrays share, in each.
Shared = tuple[Array, Array]

#: All that an array of four axes has.
_MOST_TRANSPOSES = 24
#: Results that differ by rounding alone are mostly nearer than this, even in bfloat16.
_NEAR = 1 / 32
#: Two other sets of elements have the same total once in 16 times at most, so all of these miss once in 2^24.
_INPUTS_FOR_TOTALS = 6


class OutputKind(NamedTuple):
    """The shared outputs that have one class and one pattern on each side."""

    number: int
    first: int  #: the place of its first output
    size: int


class PairedSides:
    def __init__(self, a: Side, b: Side) -> None:
        self.a = a
        self.b = b
        ours, theirs = a.domain, b.domain
        self._is_one_reduction = ours.form.signature == theirs.form.signature
        own, other = ((it.length, it.leaves, it.factors, it.block, it.scales) for it in (ours, theirs))
        self.has_equal_lengths = own == other
        has_names = isinstance(ours.op, Op) and isinstance(theirs.op, Op)
        has_scales = bool(ours.scale_shapes or theirs.scale_shapes)
        self.is_by_index = has_names or has_scales or (self._is_one_reduction and self.has_equal_lengths)

    @cached_property
    def outputs(self) -> Shared:
        """The outputs that both sides have. A *place* is an index into these."""
        ours, theirs = self.a.domain, self.b.domain
        if not self.is_by_index:
            return self._nearest_outputs()
        if self._is_one_reduction:
            return self.shared_elements(ours.result_shape, theirs.result_shape)
        return _leading(*(each.wiring.result.matrix(_numbered(each.result_shape)) for each in (ours, theirs)))

    def shared_elements(self, ours: Shape, theirs: Shape) -> Shared:
        return _leading(_numbered(ours), _numbered(theirs)) if self.is_by_index else _by_shapes(ours, theirs)

    def __len__(self) -> int:
        return len(self.outputs[0])

    def cells(self, places: Array) -> tuple[Cells, Cells]:
        return self.a.domain.cells(self.outputs[0][places]), self.b.domain.cells(self.outputs[1][places])

    def in_grid(self, marks: Bools) -> Bools:
        """Returns marks on the shared outputs as A's rows and columns."""
        whole = np.zeros(self.a.domain.result_shape, bool)
        whole.reshape(-1)[self.outputs[0]] = marks
        return self.a.domain.wiring.result.matrix(whole)

    def _nearest_outputs(self) -> Shared:
        """Returns the pairing with the nearest values. Shapes cannot tell a reshape from a transpose or a padding."""
        shapes = self.a.domain.result_shape, self.b.domain.result_shape
        by_shapes = _by_shapes(*shapes)
        rivals = rearrangements(*shapes)
        if not (rivals and self.shares_inputs and (self.can_run or (self.a.spec and self.b.spec))):
            return by_shapes
        own, other = self.for_both(self.normal(np.random.default_rng(0)))
        values_of = _whole_result if self.can_run else _totals
        try:
            ours, theirs = values_of(self.a, own), values_of(self.b, other)
        except TargetError:
            return by_shapes

        def mismatches(shared: Shared) -> float:
            is_near = np.isclose(ours[shared[0]], theirs[shared[1]], rtol=_NEAR, equal_nan=True)
            return float(np.mean(~is_near))

        best = min([by_shapes, *rivals], key=mismatches)
        return best if mismatches(best) < 1 / 2 else by_shapes  # a few values are near by chance

    @property
    def is_reshaped(self) -> bool:
        """Whether results of other shapes are paired element by element."""
        ours, theirs = self.a.domain.result_shape, self.b.domain.result_shape
        is_whole = len(self) == math.prod(ours) == math.prod(theirs)
        return is_whole and squeezed(ours) != squeezed(theirs) and np.array_equal(*self.outputs)

    @cached_property
    def kind_numbers(self) -> Array:
        """For each shared output, the number of its kind."""
        ours, theirs = _own_kinds(self.a)[self.outputs[0]], _own_kinds(self.b)[self.outputs[1]]
        width = int(theirs.max()) + 1
        dtype = np.min_scalar_type(width * (int(ours.max()) + 1))  # there may be millions, and narrow ones sort fastest
        return np.asarray(ours.astype(dtype) * width + theirs.astype(dtype))

    @cached_property
    def kinds(self) -> list[OutputKind]:
        """The kinds, those first that show most: the longest sums, and of those the commonest."""
        numbers, firsts, sizes = np.unique(self.kind_numbers, return_index=True, return_counts=True)
        rows, _ = self.cells(firsts)[0]
        order = np.lexsort((firsts, -sizes, -self.a.domain.wiring.term_counts[rows]))
        return [OutputKind(int(numbers[each]), int(firsts[each]), int(sizes[each])) for each in order]

    def places(self, *kinds: OutputKind) -> Array:
        return np.flatnonzero(np.isin(self.kind_numbers, [each.number for each in kinds]))

    def sums_at(self, place: int) -> tuple[OutputSum, OutputSum]:
        """Returns one shared output on each side, with all its terms."""
        ours, theirs = ((int(rows[0]), int(columns[0])) for rows, columns in self.cells(np.array([place])))
        return OutputSum(self.a, ours), OutputSum(self.b, theirs)

    def with_shared_terms(self, a: OutputSum, b: OutputSum) -> tuple[OutputSum, OutputSum] | None:
        """Returns two outputs with only the terms that both have, in one order; None unless one has all the other's."""
        if self.is_by_index:
            return a, b
        ours, theirs = self._first_factors(a.cells[0], b.cells[0])
        ours, theirs = ours[0, a.present], theirs[0, b.present]
        _, leaves, twins = np.intersect1d(ours, theirs, return_indices=True)
        if len(leaves) == min(len(ours), len(theirs)) > 0:
            order = np.argsort(leaves)
            return OutputSum(self.a, a.cell, leaves[order]), OutputSum(self.b, b.cell, twins[order])
        return (a, b) if len(ours) == len(theirs) else None

    def stands_for(self, kind: OutputKind, a: OutputSum, b: OutputSum) -> bool:
        """Whether the leaves that are partners in these outputs are partners in all of their kind."""
        if self.is_by_index or kind.size == 1:
            return True
        (own_rows, _), (other_rows, _) = self.cells(self.places(kind))
        ours, theirs = self._first_factors(*np.unique([own_rows, other_rows], axis=1))
        count = a.domain.length
        return np.array_equal(ours[:, a.tree_leaves[:count]], theirs[:, b.tree_leaves[:count]])

    def _first_factors(self, own_rows: Array, other_rows: Array) -> tuple[Array, Array]:
        """Returns the element of x in each leaf of some rows of each side. A's are named by their partners in B."""
        ours, theirs = self.a.domain.wiring, self.b.domain.wiring
        own_shape, other_shape = ours.operands[ours.roles.x].shape, theirs.operands[theirs.roles.x].shape
        own, other = _by_shapes(own_shape, other_shape)
        partner = np.full(math.prod(own_shape), ABSENT)
        partner[own] = other
        return partner[ours.x_of(own_rows)], theirs.x_of(other_rows)

    @cached_property
    def shares_inputs(self) -> bool:
        """Whether the elements of one side's operands have partners in the other's."""
        ours, theirs = self.a.domain, self.b.domain
        if len(ours.operands) != len(theirs.operands):
            return False
        if not self.is_by_index or (self._is_one_reduction and ours.operand_shapes == theirs.operand_shapes):
            return True
        own, other = self.sums_at(len(self) - 1)
        return all(map(np.array_equal, _indices_read(own), _indices_read(other)))

    @property
    def can_run(self) -> bool:
        """Whether both sides can be given one whole input."""
        return self.a.can_run and self.b.can_run and self.shares_inputs

    def normal(self, random: np.random.Generator) -> list[Floats]:
        """Returns standard normal operands in A's shapes. Any scales lie from a half to 1."""
        arrays = [random.standard_normal(shape) for shape in self.a.domain.operand_shapes]
        return arrays + [random.uniform(0.5, 1, shape) for shape in self.a.domain.scale_shapes]

    def for_both(self, arrays: Sequence[Array]) -> tuple[list[Floats], list[Floats]]:
        """Returns each side's operands for arrays in A's shapes. Both dtypes hold them; what only one has is zero."""
        ours, theirs = [], []
        for number, array in enumerate(arrays):
            shape, _, format = self.a.domain.operands[number]
            other_shape, _, other_format = self.b.domain.operands[number]
            own = other = values = held_by_both(array, format, other_format)
            if shape != other_shape:
                own_elements, other_elements = self.shared_elements(shape, other_shape)
                own, other = np.zeros(shape), np.zeros(other_shape)
                own.flat[own_elements] = other.flat[other_elements] = values.take(own_elements)
            ours.append(own)
            theirs.append(other)
        return ours, theirs

    def results(self, arrays: Sequence[Array], places: Array, description: str) -> tuple[Floats, Floats, Bools]:
        """Returns some shared outputs of each side, for arrays in A's shapes, and which of them are known on both."""
        own, other = self.for_both(arrays)
        cells = self.cells(places)
        ours, a_knows = self.a.results_at(own, cells[0], description)
        theirs, b_knows = self.b.results_at(other, cells[1], description)
        return ours, theirs, a_knows & b_knows

    def with_other_totals(self) -> Bools:
        """Returns which shared outputs have trees on both sides, but add other elements.

        It adds random whole numbers, which are exact in float64 whatever the dtypes.
        """
        random = np.random.default_rng(0)
        differs = np.zeros(len(self), bool)
        for _ in range(_INPUTS_FOR_TOTALS):
            own, other = self.for_both([random.integers(1, 17, shape) for shape in self.a.domain.operand_shapes])
            differs |= _totals(self.a, own)[self.outputs[0]] != _totals(self.b, other)[self.outputs[1]]
        return differs & (_own_kinds(self.a)[self.outputs[0]] > 1) & (_own_kinds(self.b)[self.outputs[1]] > 1)


def held_by_both(values: Array, ours: Format, theirs: Format) -> Floats:
    """Returns near values that both formats hold. The second rounding may leave the first format's range."""
    rounded = storable(values, ours)
    return rounded if ours == theirs else storable(storable(rounded, theirs), ours)


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _own_kinds(side: Side) -> Array:
    """Returns a number for each output, in C order: 0 with no tree, 1 if miswired, and else its class and pattern."""
    domain = side.domain
    kinds = np.zeros(domain.grid, np.int32)
    if side.spec:
        patterns = domain.wiring.pattern_of_row[0]
        classes = side.spec.outputs.grid()
        kinds = classes + (2 + len(side.spec.classes) * patterns[:, None]).astype(np.int32)
        kinds[classes == NO_CLASS] = 0
    if side.miswired:
        kinds[side.miswired] = 1
    return np.ravel(domain.wiring.result.array(kinds))


def _whole_result(side: Side, arrays: Sequence[Array]) -> Floats:
    return side.results_at(arrays, side.domain.cells(), "a whole input")[0]


def _totals(side: Side, arrays: Sequence[Array]) -> Floats:
    """Returns the sum of each output's terms in float64, in C order."""
    operands = Operands.of(side.domain, arrays).as_plain_float64()
    totals = operands.summed(operands.x, operands.y) + (0 if operands.bias is None else operands.bias)
    return np.ravel(side.domain.wiring.result.array(totals))


def _indices_read(output: OutputSum) -> list[Array]:
    """Returns for each operand the indices of the elements that an output reads."""
    domain = output.side.domain
    pairs = zip(domain.terms(*output.cell), domain.operands, strict=True)
    return [np.array(np.unravel_index(flat[flat != ABSENT], shape or (1,))) for flat, (shape, _, _) in pairs]


def _numbered(shape: Shape) -> Array:
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


def _leading(own: Array, other: Array) -> Shared:
    shared = tuple(slice(min(sizes)) for sizes in zip(own.shape, other.shape, strict=True))
    return np.ravel(own[shared]), np.ravel(other[shared])


def _by_shapes(ours: Shape, theirs: Shape) -> Shared:
    """Returns the elements that two arrays share, judged by their shapes alone.

    Arrays with the same sizes in another order are transposes. Otherwise they share their leading elements along each
    axis, and an axis that only one has is a batch.
    """
    own, other = _numbered(ours), _numbered(theirs)
    if sorted(squeezed(ours)) == sorted(squeezed(theirs)):
        ranks = np.argsort(np.argsort(squeezed(ours), kind="stable"))
        axes = np.argsort(squeezed(theirs), kind="stable")[ranks]
        return own.ravel(), other.squeeze().transpose(axes).ravel()
    if own.ndim != other.ndim and own.size == other.size:
        return own.ravel(), other.ravel()
    return _leading(_without_batch(own, theirs), _without_batch(other, ours))


def _without_batch(elements: Array, other: Shape) -> Array:
    """Returns the first of a batch. That comes first, unless the leading axes are just the other array's."""
    if (extra := elements.ndim - len(other)) <= 0:
        return elements
    comes_last = elements.shape[: len(other)] == other != elements.shape[extra:]
    return np.asarray(elements.reshape(*other, -1)[..., 0] if comes_last else elements[(0,) * extra])


def rearrangements(ours: Shape, theirs: Shape) -> list[Shared]:
    """Returns the pairing as a reshape, and that as each transpose that fits."""
    ours, theirs = squeezed(ours), squeezed(theirs)
    if ours == theirs or math.prod(ours) != math.prod(theirs):
        return []
    elements = _numbered(theirs)
    transposes = []
    if sorted(ours) == sorted(theirs):
        every = map(elements.transpose, permutations(range(len(theirs))))
        transposes = list(islice((each for each in every if each.shape == ours), _MOST_TRANSPOSES))
    return [(elements.ravel(), each.ravel()) for each in (elements, *transposes)]
