"""One output of a side as a lone sum or dot product, whatever its wiring.

Its input is a `Dot`, which has a place for each term that is compared. All other elements of the operands are zero.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fprev.analysis.compare.sides import Cell, Side
from fprev.inputs.families import Dot
from fprev.inputs.sparse import placed
from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array, Floats, convert
from fprev.model.problem.domain import Domain
from fprev.model.problem.graph import Mapped
from fprev.model.problem.operands import Cells
from fprev.model.problem.reductions import Op
from fprev.model.replay.program import Program
from fprev.model.spec.spec import Spec
from fprev.model.summation.outputs import NO_CLASS, OutputMap
from fprev.model.summation.pruning import pruned
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree

#: Gives an output for each row of x and y.
Replayer = Callable[[Floats, Floats], Floats]

#: Up to here, a batch of sparse inputs is faster as dense rows in one call than with a call for each.
_MOST_LEAVES_IN_ONE_CALL = 2048
#: Of a whole result that is replayed only to see whether a witness meets an exception. It takes about 0.1 s.
_MOST_TERMS_TO_CONFIRM = 2**27


@dataclass(frozen=True, eq=False)
class OutputSum:
    side: Side
    cell: Cell
    #: The terms that are compared, by their places among those that the output has, apart from a bias. None is all.
    chosen: Array | None = None

    @property
    def output(self) -> tuple[int, ...]:
        return self.side.domain.output(*self.cell)

    @property
    def cells(self) -> Cells:
        return np.array(self.cell[:1]), np.array(self.cell[1:])

    @property
    def present(self) -> Array:
        """The leaves of its class's tree that the output has, apart from a bias."""
        return self.side.domain.wiring.present(self.cell[0])

    @property
    def tree_leaves(self) -> Array:
        """For each place in a dot, the leaf of the class's tree."""
        terms = self.present if self.chosen is None else self.present[self.chosen]
        return np.append(terms, np.arange(self.side.domain.length, self.side.domain.leaves))

    @cached_property
    def is_whole(self) -> bool:
        """Whether a dot has every leaf of the class's tree, in the tree's own numbering."""
        return np.array_equal(self.tree_leaves, np.arange(self.side.domain.leaves))

    @cached_property
    def domain(self) -> Domain:
        """What ``output_class`` is about."""
        whole = self.side.domain
        return whole.plain if self.is_whole else whole.one_output(len(self.tree_leaves) - bool(whole.bias))

    @property
    def total_maps(self) -> tuple[Mapped, ...] | None:
        """What is applied to the total, or None if that is not known."""
        own = self.whole_class
        return own.arithmetic.finish.maps if own and own.arithmetic else None

    @cached_property
    def input_domain(self) -> Domain:
        """What a dot is drawn for. Any scales stay at 1, and a map takes one element for each term."""
        lone = self.domain.one_output(self.domain.length)
        if self.side.term_maps:
            return replace(lone, op=Op.SUM, dtypes=lone.dtypes[:1], layouts=lone.layouts[:1])
        return lone

    @property
    def whole_class(self) -> OutputClass | None:
        number = self.side.class_number(self.cell)
        return self.side.spec.classes[number] if self.side.spec and number != NO_CLASS else None

    @cached_property
    def output_class(self) -> OutputClass | None:
        """The tree and arithmetic of the terms that are compared."""
        if self.whole_class is None or self.is_whole:
            return self.whole_class
        return _with_only(self.whole_class, self.tree_leaves)

    @property
    def spec(self) -> Spec | None:
        """A spec whose ``tree`` is that of the terms that are compared."""
        whole = self.side.spec
        if not (whole and self.output_class):
            return None
        if self.is_whole:
            return replace(whole, at=self.output)
        outputs = OutputMap.from_grid(np.zeros((1, 1), int))
        return replace(
            whole, domain=self.domain, classes=(self.output_class,), outputs=outputs, at=(), inner=None, formula=None
        )

    @property
    def replays(self) -> bool:
        return bool(self.whole_class and self.whole_class.arithmetic)

    @property
    def is_exact(self) -> bool:
        return self.replays and not self.side.excepted

    @property
    def can_run(self) -> bool:
        return self.replays or bool(self.side.run or self.side.formula)

    def inputs(self, dot: Dot, scales: Sequence[Floats] = ()) -> tuple[Array, ...]:
        """Returns the side's operands for a dot. ``scales`` are those of each factor for each block, if not 1."""
        whole = self.side.domain
        roles = whole.wiring.roles
        terms = whole.terms(*self.cell)
        count = self.domain.length
        chosen = slice(count) if self.chosen is None else self.chosen
        arrays = [np.zeros(shape, format.dtype) for shape, _, format in whole.operands]

        def put(operand: int, leaves: Array | slice, values: Floats) -> None:
            arrays[operand].reshape(-1)[terms[operand][leaves]] = convert(values, whole.operands[operand][2])

        x, y = dot
        negated = whole.wiring.negated_of(self.cells[0])
        is_negated = False if negated is None else negated[0, self.tree_leaves[:count]]
        put(roles.x, chosen, np.where(is_negated, -x[:count], x[:count]))
        if roles.y is not None and not self.side.term_maps:
            put(roles.y, chosen, y[:count])
        if roles.bias is not None:
            put(roles.bias, slice(-1, None), x[count:])
        for factor, operand in enumerate(range(len(whole.dtypes), len(arrays))):
            arrays[operand].fill(1)
            if scales:
                put(operand, slice(0, count, whole.wiring.scale_spans[-1]), scales[factor])
        return tuple(arrays)

    def evaluate(self, dot: Dot) -> float:
        """Returns the output by replay, even for an input that the spec excepts; or else from the target."""
        if self.replays:
            return float(self._replayer(*dot)[0])
        return float(self.side.results_at(self.inputs(dot), self.cells, "a possible witness")[0][0])

    def result(self, dot: Dot) -> float | None:
        """Returns the output from the target; or else by replay, but None where the spec does not say."""
        whole = self.side.domain
        if not self.side.run:
            if not self.replays or self.excepts(dot):
                return None
            # A lone sum knows nothing of absent terms, nor of what its elements do to other outputs.
            may_be_excepted = self.side.excepted and math.prod(whole.grid) * whole.length <= _MOST_TERMS_TO_CONFIRM
            if self.is_whole and not may_be_excepted:
                return self.evaluate(dot)
        (value,), (is_known,) = self.side.results_at(self.inputs(dot), self.cells, "a possible witness")
        return float(value) if is_known else None

    def excepts(self, dot: Dot) -> bool:
        """Whether a partial spec leaves this input out."""
        if not (self.side.excepted and self.side.claim and self.replays):
            return False
        results = [self.evaluate(dot)]
        if self.side.domain.grid != (1, 1):
            # Other outputs have zeros for terms, or for the factors that meet this output's.
            results.append(0.0 if np.isfinite(dot).all() else np.nan)
        x, y = placed(self.side.domain, self.tree_leaves, *self._mapped(*dot))
        return self.side.claim.excepts_dot(x, y, *results)

    def _mapped(self, x: Floats, y: Floats) -> Dot:
        """Returns the factors that the sum takes. Under a map, the second operand stays zero."""
        if not self.side.term_maps:
            return x, y
        first, *others = self.side.domain.graph.factors(x, np.zeros_like(x), self.domain.dtypes[0])
        return first, others[0] if others else y

    @cached_property
    def program(self) -> Program | None:
        """Its replay, which takes any scale operands."""
        own = self.output_class
        return Program(self.domain, own.tree, own.arithmetic) if own and own.arithmetic else None

    @cached_property
    def _replayer(self) -> Replayer:
        assert self.output_class
        return self.replayer(self.output_class)

    def _program(self, output_class: OutputClass, live: Sequence[int] | None = None) -> Program:
        assert output_class.arithmetic
        return Program(self.domain.without_scales(), output_class.tree, output_class.arithmetic, live)

    def can_replay(self, output_class: OutputClass) -> bool:
        """Whether a changed class still means something."""
        try:
            return self._program(output_class).can_run()
        except (FprevError, ValueError):
            return False

    def replayer(self, output_class: OutputClass, leaves: Sequence[int] | None = None) -> Replayer:
        """Returns a class's replay. Given a few ``leaves``, it takes only their columns, and costs little."""
        program = self._program(output_class, leaves)

        def replay(x: Floats, y: Floats) -> Floats:
            if leaves is None:
                return program.dots(*self._mapped(x, y))
            if self.domain.leaves > _MOST_LEAVES_IN_ONE_CALL:
                return program.sparse_dots(list(leaves), *self._mapped(x, y))
            dense = np.zeros((2, len(x), self.domain.leaves))
            dense[:, :, leaves] = self._mapped(x, y)
            return program.dots(*dense)

        return replay


def _with_only(whole: OutputClass, leaves: Array) -> OutputClass:
    """Returns the class with only these leaves, numbered in this order."""
    kept = pruned(whole, np.sort(leaves))
    if (np.diff(leaves) > 0).all():
        return kept
    nodes = np.append(np.argsort(np.argsort(leaves)), np.arange(len(leaves), kept.tree.root + 1))
    tree, steps = Tree.with_labels(kept.tree.parents[nodes], kept.step_of_node[nodes])
    arithmetic = kept.arithmetic
    return OutputClass(tree, arithmetic and arithmetic.canonical(arithmetic.steps, steps, arithmetic.finish))
