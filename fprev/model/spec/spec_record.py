"""The data of a spec, apart from what can be done with it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fprev.model.problem.domain import Domain
from fprev.model.summation.evidence import Evidence
from fprev.model.summation.inner import InnerSum
from fprev.model.summation.outputs import OutputMap
from fprev.model.summation.record import OutputClass

if TYPE_CHECKING:  # a plain sum need not wait for its module to load
    from fprev.model.functions.formula import Formula


@dataclass(frozen=True, eq=False, repr=False)
class SpecRecord:
    target: str  #: a label for people; nothing ever runs it
    domain: Domain
    classes: tuple[OutputClass, ...]  #: in order of their first output
    outputs: OutputMap
    at: tuple[int, ...]  #: the output that ``tree`` and ``arithmetic`` describe
    evidence: Evidence
    environment: Mapping[str, str] = field(default_factory=dict)
    inner: InnerSum | None = None
    #: The whole call, where that is more than one sum. The classes then have only the trees of the sum inside, if any.
    formula: "Formula | None" = None
