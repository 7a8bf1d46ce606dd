"""The spec: how one call, at one shape, computes its result."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np

import fprev
from fprev.model.arguments import whole_numbers
from fprev.model.causes import Cause
from fprev.model.errors import FprevError, UnexplainedError
from fprev.model.numerics.formats import Array, Bools, Floats, convert
from fprev.model.problem.complex_parts import as_complex
from fprev.model.problem.domain import Domain
from fprev.model.problem.graph import Graph
from fprev.model.problem.operands import Cells, Operands
from fprev.model.problem.users_arrays import checked_operands
from fprev.model.replay.claim import Claim
from fprev.model.spec.documents import check_fingerprint, read_document, reading
from fprev.model.spec.encoding import FORMAT, VERSION, Json, encode, to_text
from fprev.model.spec.fingerprint import fingerprint
from fprev.model.spec.spec_record import SpecRecord
from fprev.model.summation.arithmetic import Arithmetic
from fprev.model.summation.evidence import Status
from fprev.model.summation.outputs import NO_CLASS, OutputMap
from fprev.model.summation.pruning import pruned
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree
from fprev.model.system.files import PathLike, write_atomically


class ShownInNotebooks:
    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        # Through the package's public name, since drawing lies layers above.
        drawing = fprev.draw(cast(Any, self))
        return drawing._repr_mimebundle_()


class Spec(SpecRecord, ShownInNotebooks):
    """Made by :func:`fprev.reveal` or :func:`fprev.load`."""

    def class_at(self, *output: int) -> OutputClass:
        """The tree and arithmetic of one output."""
        return alone(self, self.domain.cell(output))[1]

    def terms(self, output: Sequence[int] | int | None = None) -> list[Array]:
        """For each operand, its element in each leaf of one output's tree, as a flat index in C order, or -1."""
        cell = self.domain.cell(self.at if output is None else whole_numbers("output", output))
        _class_of(self, cell)
        return self.domain.terms(*cell)

    @property
    def has_tree(self) -> bool:
        """False for a function that has no sum, or whose sum has no tree, as with Welford's method."""
        return not self.formula or self.outputs.class_at(*self.domain.cell(self.at)) != NO_CLASS

    @property
    def tree(self) -> Tree:
        """That of the output ``at``; or None, unless it ``has_tree``."""
        return self.class_at(*self.at).tree if self.has_tree else cast(Tree, None)

    @property
    def arithmetic(self) -> Arithmetic | None:
        return self.class_at(*self.at).arithmetic if self.has_tree else None

    @property
    def graph(self) -> Graph:
        """All that the call computes for the output ``at``. Without its arithmetic, the graph ends at the sum."""
        if self.formula:
            return self.formula.graph
        arithmetic = self.arithmetic
        return self.domain.graph.then(arithmetic.finish.maps if arithmetic else ())

    @property
    def exact(self) -> bool:
        return self.evidence.status is Status.EXACT

    @property
    def covered(self) -> Bools:
        """Shaped like the result: the outputs that replay."""
        if self.formula:
            return np.ones(self.domain.result_shape, bool)
        numbers = [number for number, each in enumerate(self.classes) if each.arithmetic]
        return self.domain.wiring.result.array(self.outputs.among(numbers))

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self)

    def replay(
        self, *operands: Any, c: Any = None, scales: Sequence[Any] | None = None, at: Sequence[int] | int | None = None
    ) -> Array:
        """The target's whole result for these operands, or its output ``at`` an index, bit for bit.

        ``c`` is the accumulator or bias, and ``scales`` the block scales of the two factors.

        :raises UnexplainedError: for an output that is not covered, or an input of an excepted kind.
        """
        domain = self.domain
        require_arithmetic(self, "replay")
        arrays = checked_operands(domain, operands, c, scales)
        if self.formula:
            index = () if at is None else domain.output(*domain.cell(whole_numbers("at", at)))
            return cast(Array, formula_result(self, arrays, "replay")[index])
        claim = self._claim_to_replay
        if at is not None:
            given = Operands.of(domain, arrays)
            row, column = domain.cell(whole_numbers("at", at))
            cells = np.array([row]), np.array([column])
            _require_covered(self, claim, cells)
            require_unexcepted(self, claim.exception(given), "replay")
            return convert(claim.results_at(given, cells), domain.result).reshape(())[()]
        if not claim.covers_all:
            _require_covered(self, claim, domain.cells())
        results = claim.results_of(arrays)
        if claim.excepted:
            require_unexcepted(self, claim.exception(Operands.of(domain, arrays), results), "replay")
        result = convert(domain.wiring.result.array(results), domain.result)
        return (as_complex(result) if domain.wiring.complex_result else result)[()]

    @cached_property
    def _claim_to_replay(self) -> Claim:
        return claim_of(self, "replay")

    def error_bound(self, *operands: Any, c: Any = None, scales: Sequence[Any] | None = None) -> Floats:
        """For each output, the most that the target's result can lie from the exact one, in float64.

        It is infinite where a term is not finite, an overflow cannot be ruled out, or replay would refuse.
        """
        claim, domain = claim_of(self, "bound the error of"), self.domain
        given = Operands.of(domain, checked_operands(domain, operands, c, scales))
        return claim.bounds_at(given, domain.cells()).reshape(domain.result_shape)[()]

    def to_json(self) -> Json:
        """What :meth:`save` writes, as Python values."""
        document = encode(self, self.fingerprint)
        if self.formula:
            from fprev.model.spec.formula_file import encode_formula

            document["formula"] = encode_formula(self.formula)
        return document

    def save(self, path: PathLike) -> None:
        write_atomically(path, (to_text(self.to_json()) + "\n").encode())

    def __repr__(self) -> str:
        domain = self.domain
        return f"<Spec {self.target!r} {domain.dtype_text} {domain.shape_text}: {self.evidence.status}>"


def _class_of(spec: Spec, cell: tuple[int, int]) -> OutputClass:
    number = spec.outputs.class_at(*cell)
    if number == NO_CLASS and spec.formula:
        raise FprevError(f"output {spec.domain.output(*cell)} has no summation tree; its spec has a formula")
    if number == NO_CLASS:
        raise refusal_by(spec, f"output {spec.domain.output(*cell)} has no summation tree")
    return spec.classes[number]


def kept_leaves(domain: Domain, row: int) -> Array:
    """Those that the outputs of one row have, with any bias."""
    return np.append(domain.wiring.present(row), np.arange(domain.length, domain.leaves))


def alone(spec: Spec, cell: tuple[int, int]) -> tuple[Domain, OutputClass]:
    """One output, with only the terms that it has, and a domain that fits its tree."""
    domain, whole = spec.domain, _class_of(spec, cell)
    if not domain.wiring.has_gaps:
        return domain.plain, whole
    if not len(present := domain.wiring.present(cell[0])):
        raise FprevError(f"output {domain.output(*cell)} has no terms")
    return domain.one_output(len(present)), pruned(whole, kept_leaves(domain, cell[0]))


def fullest_cell(domain: Domain, outputs: OutputMap, number: int) -> tuple[int, int]:
    """The first output of a class, among those that have most terms."""
    if not domain.wiring.has_gaps:
        return outputs.first_cell(number)
    sizes = np.where(outputs.among([number]), domain.wiring.term_counts[:, None], -1)
    return divmod(int(sizes.argmax()), domain.grid[1])


def claim_of(spec: Spec, purpose: str) -> Claim:
    """What the spec of one sum says."""
    require_arithmetic(spec, purpose)
    if spec.formula:
        raise FprevError(f"cannot {purpose} a spec that has a formula, only that of a plain sum or product")
    return Claim(spec.domain, spec.classes, spec.outputs, spec.evidence.excepted)


def formula_result(spec: Spec, arrays: Sequence[Array], purpose: str) -> Array:
    """The result of a spec's formula, unless the input is of an excepted kind."""
    assert spec.formula
    values = spec.formula.values(arrays)
    met = spec.formula.kinds_met(values) if spec.evidence.excepted else ()
    require_unexcepted(spec, next((kind for kind in spec.evidence.excepted if kind in met), None), purpose)
    return spec.formula.result_among(values)


def require_arithmetic(spec: Spec, purpose: str) -> None:
    """Refuses to do what ``purpose`` names, unless the spec is exact or partial."""
    if not isinstance(spec, Spec):
        raise FprevError(
            f"cannot {purpose} a {type(spec).__name__}: that needs a spec, from fprev.reveal or fprev.load"
        )
    if spec.evidence.status is Status.ORDER_ONLY:
        advice = " (if an earlier fprev made it, reveal it again)" if spec.inner else ""
        raise refusal_by(spec, f"cannot {purpose} an order-only spec{advice}")


def refusal_by(spec: Spec, problem: str) -> UnexplainedError:
    return UnexplainedError(f"{problem}: {spec.evidence.reason}", cause=spec.evidence.cause or Cause.UNKNOWN)


def _require_covered(spec: Spec, claim: Claim, cells: Cells) -> None:
    if (left_out := ~claim.covered[cells]).any():
        output = spec.domain.output(*(each[left_out.argmax()] for each in cells))
        raise refusal_by(spec, f"cannot replay output {output}; pick a covered one with --at, or at= in Python")


def require_unexcepted(spec: Spec, met: Cause | None, purpose: str) -> None:
    if met:
        problem = f"cannot {purpose} this input: it meets the excepted case {met!r}"
        raise UnexplainedError(f"{problem} ({spec.evidence.reason})", cause=met)


def showing(spec: Spec, at: Sequence[int] | int) -> Spec:
    """With ``tree`` and ``arithmetic`` those of another output."""
    output = whole_numbers("at", at)
    cell = spec.domain.cell(output)  # which refuses one that does not exist
    if not spec.formula:
        _class_of(spec, cell)
    return replace(spec, at=output)


def load(path: PathLike) -> Spec:
    document = read_document(Path(path), FORMAT, VERSION)
    with reading(path, "spec"):
        return spec_from(document)


def spec_from(document: object) -> Spec:
    from fprev.model.spec.records import read_as
    from fprev.model.spec.spec_file import SpecFile

    stored = read_as(SpecFile, document)
    spec = Spec(**vars(stored.decoded()))
    check_fingerprint(stored.fingerprint, spec.fingerprint)
    return spec
