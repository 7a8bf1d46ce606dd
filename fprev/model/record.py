"""The data of a spec, apart from what can be done with it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fprev.model.arithmetic import Arithmetic
from fprev.model.domain import Domain
from fprev.model.evidence import Evidence
from fprev.model.outputs import OutputMap
from fprev.model.tree import Tree


@dataclass(frozen=True)
class OutputClass:
    """How a set of outputs is computed."""

    tree: Tree
    arithmetic: Arithmetic | None  #: None in an order-only spec


@dataclass(frozen=True, eq=False, repr=False)
class SpecRecord:
    target: str  #: a label for people; nothing ever runs it
    domain: Domain
    classes: tuple[OutputClass, ...]  #: in order of their first output
    outputs: OutputMap
    at: tuple[int, ...]  #: the output that ``tree`` and ``arithmetic`` describe
    evidence: Evidence
    environment: Mapping[str, str] = field(default_factory=dict)
