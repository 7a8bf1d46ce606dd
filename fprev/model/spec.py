"""The spec: how one operation, at one shape, adds its terms."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from fprev.model.arithmetic import Arithmetic
from fprev.model.decoding import decode, read_document
from fprev.model.encoding import Json, encode, to_text
from fprev.model.errors import FprevError, UnexplainedError
from fprev.model.evidence import Status
from fprev.model.fields import Field
from fprev.model.files import PathLike, write_atomically
from fprev.model.fingerprint import fingerprint
from fprev.model.formats import Array, convert
from fprev.model.record import OutputClass, SpecRecord
from fprev.model.replay import Operands, Program, checked_operands, replay_all
from fprev.model.tree import Tree


class Spec(SpecRecord):
    """Made by :func:`fprev.reveal` or :func:`fprev.load`."""

    def class_at(self, *output: int) -> OutputClass:
        """The tree and arithmetic of one output."""
        return self.classes[self.outputs.class_at(*self.domain.cell(output))]

    @property
    def tree(self) -> Tree:
        return self.class_at(*self.at).tree

    @property
    def arithmetic(self) -> Arithmetic | None:
        return self.class_at(*self.at).arithmetic

    @property
    def exact(self) -> bool:
        return self.evidence.status is Status.EXACT

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self)

    def exact_classes(self, purpose: str) -> list[tuple[Tree, Arithmetic]]:
        """Each class's tree and arithmetic, or a refusal to do what ``purpose`` names."""
        if not self.exact:
            raise UnexplainedError(f"cannot {purpose} an order-only spec: {self.evidence.reason}")
        return [(each.tree, each.arithmetic) for each in self.classes if each.arithmetic]

    def replay(self, *operands: Any, c: Any = None, scales: Sequence[Any] | None = None) -> Array:
        """The target's whole result for these operands, bit for bit.

        ``c`` is the accumulator or bias, and ``scales`` the block scales of the two factors.
        """
        programs = [Program(self.domain, *each) for each in self.exact_classes("replay")]
        arrays = checked_operands(self.domain, operands, c, scales)
        results = replay_all(programs, self.outputs, Operands.of(self.domain, arrays))
        return convert(results, self.domain.result).reshape(self.domain.result_shape)[()]

    def to_json(self) -> Json:
        """What :meth:`save` writes, as Python values."""
        return encode(self, self.fingerprint)

    def save(self, path: PathLike) -> None:
        write_atomically(path, (to_text(self.to_json()) + "\n").encode())

    def __repr__(self) -> str:
        domain = self.domain
        return f"<Spec {self.target!r} {domain.dtype_text} {domain.shape_text}: {self.evidence.status}>"


def load(path: PathLike) -> Spec:
    """Reads a spec. It is data: loading never runs or imports anything that the file names."""
    document = read_document(Path(path))
    try:
        spec = Spec(**vars(decode(document)))
        if document.get("fingerprint").optional(Field.text) not in (None, spec.fingerprint):
            raise FprevError("its content does not match its fingerprint, so it was edited or damaged")
    except FprevError as error:
        raise FprevError(f"{path} is not a usable spec: {error}") from None
    return spec
