"""`fprev.diff`: whether two computations give the same bits, and if not, why."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from fprev.analysis import witness
from fprev.analysis.parting import Site, arithmetic_sites, matching_nodes, order_site
from fprev.analysis.sides import Cell, Side
from fprev.analysis.witness import Dot
from fprev.model.arithmetic import Rounding
from fprev.model.domain import Domain
from fprev.model.errors import FprevError, TargetError
from fprev.model.formats import Array, Bools, same_bits, widen
from fprev.model.record import OutputClass
from fprev.model.spec import ShownInNotebooks, Spec
from fprev.probe.inputs import representable

_MOST_PAIRS = 64
#: These touch only zeros and infinities, so they are listed as causes only if there is no other.
_MINOR_CAUSES = {"signed zeros", "padding"}


@dataclass(frozen=True)
class Example:
    """One output on which the sides differ."""

    cell: Cell
    dot: Dot
    results: tuple[float, float]
    #: For each side: "target" if it really gave that, "replay", or "tree" if only its order says so.
    sources: tuple[str, str]


@dataclass(frozen=True)
class Diff(ShownInNotebooks):
    a: Side = field(repr=False)
    b: Side = field(repr=False)
    #: True only if both are exact and agree; None if that cannot be known.
    same: bool | None
    causes: tuple[str, ...] = ()
    #: Why ``same`` is None, or what in the shapes or types differs.
    note: str | None = None
    #: Of the outputs that both have, those known to differ.
    affected: Bools | None = field(default=None, repr=False)
    site: Site | None = field(default=None, repr=False)
    example: Example | None = field(default=None, repr=False)

    @property
    def witness(self) -> tuple[Array, ...] | None:
        """Operands on which the two give different bits, in the first side's shapes: factors, then any bias."""
        return self.a.operands(self.example.dot, self.example.cell) if self.example else None

    @property
    def results(self) -> tuple[float, float] | None:
        """What each gives for the witness, at ``output``."""
        return self.example.results if self.example else None

    @property
    def output(self) -> tuple[int, ...] | None:
        return self.a.domain.output(*self.example.cell) if self.example else None


def diff(spec_a: Spec, spec_b: Spec) -> Diff:
    """Compares two specs. If only their numbers of rows or columns differ, the outputs that both have are compared."""
    if not (isinstance(spec_a, Spec) and isinstance(spec_b, Spec)):
        raise FprevError("diff takes two specs, from fprev.reveal or fprev.load")
    return diff_sides(Side.of(spec_a), Side.of(spec_b))


def diff_sides(a: Side, b: Side) -> Diff:
    ours, theirs = a.domain, b.domain
    shapes = " against ".join(
        f"a {each.op} of {each.shape_text}"
        + " with a bias" * bool(each.bias)
        + (f" in {each.block.name}" if each.block else "")
        for each in (ours, theirs)
    )
    if (ours.length, ours.leaves, ours.op.factors, ours.block) != (
        theirs.length,
        theirs.leaves,
        theirs.op.factors,
        theirs.block,
    ):
        return Diff(a, b, False, ("shape",), f"they do not add the same terms: {shapes}")
    causes = {"shape"} if ours.operand_shapes != theirs.operand_shapes else set()
    notes = [shapes] * len(causes)
    if ours.dtypes != theirs.dtypes or (a.spec and b.spec and ours.result != theirs.result):
        causes.add("precision")
        notes.append(f"{ours.dtype_text} against {theirs.dtype_text}")
    by_domain = bool(causes)

    rows, columns = np.minimum(ours.grid, theirs.grid)
    pairs = a.grid()[:rows, :columns].astype(np.int32) * 2**15 + b.grid()[:rows, :columns]
    findings: list[tuple[set[str], Site | None, Example]] = []
    affected, settled = np.zeros(pairs.shape, bool), a.exact and b.exact
    for number, first in enumerate(np.unique(pairs, return_index=True)[1]):
        cell = divmod(int(first), int(columns))
        if a.exact and b.exact and a.class_at(cell) == b.class_at(cell):
            continue
        finding = _Comparison(a, b, cell).run() if number < _MOST_PAIRS or not findings else None
        settled = settled and finding is not None
        if finding:
            causes |= finding[0]
            affected |= pairs == pairs[cell]
            findings.append(finding)

    if findings:
        if (minor := causes & _MINOR_CAUSES) and causes - minor:
            notes.append(f"they also differ in {' and '.join(sorted(minor))}")
            causes -= minor
        _, site, example = min(findings, key=lambda each: ("order" not in each[0], np.count_nonzero(each[2].dot[0])))
        return Diff(
            a,
            b,
            False,
            tuple(sorted(causes, key=lambda cause: (cause != "order", cause))),
            "; ".join(notes) or None,
            affected,
            site,
            example,
        )
    if by_domain:
        return Diff(
            a, b, False, tuple(sorted(causes)), "; ".join(notes + ["the outputs that both have agree"] * settled)
        )
    if settled:
        return Diff(a, b, True)
    doubts = [f"{name} is not exact: {side.reason}" for name, side in zip("AB", (a, b), strict=True) if not side.exact]
    return Diff(a, b, None, note="; ".join(doubts) or "their specs differ, but no input that was tried shows it")


class _Comparison:
    """Of one class on each side."""

    def __init__(self, a: Side, b: Side, cell: Cell) -> None:
        self._sides, self._cell, self._random = (a, b), cell, np.random.default_rng(0)
        self._classes = a.class_at(cell), b.class_at(cell)
        # Inputs must be ones that both can take.
        self._domain: Domain = min(
            a.domain, b.domain, key=lambda each: sum(format.precision for format in each.dtypes)
        ).without_scales()

    def run(self) -> tuple[set[str], Site | None, Example] | None:
        a, b = self._sides
        sites = sorted(self._sites(), key=lambda site: _MINOR_CAUSES.issuperset(site.causes))
        ours, theirs = a.evaluator(self._cell), b.evaluator(self._cell)
        if ours is None or theirs is None:
            return self._from_trees_alone(sites)

        def differs(dot: Dot) -> bool:
            try:
                return not same_bits(widen(ours(dot)), widen(theirs(dot)))
            except TargetError:
                return False  # as when a function refuses infinities

        found = self._search(sites, differs)
        if found is None:
            return None
        site, dot = found[0], witness.shrink(found[1], differs)
        live_a, live_b = (side.evaluator(self._cell, prefer_live=True) for side in self._sides)
        assert live_a and live_b
        results = live_a(dot), live_b(dot)
        if same_bits(*map(widen, results)):
            return None  # the targets are the judges
        causes = {cause for each in sites for cause in each.causes}
        causes |= {"compensation" for side in self._sides if "compensated" in (side.reason or "")}
        sources = ("target" if a.request else "replay", "target" if b.request else "replay")
        return (
            causes or ({"unknown"} if not (a.exact and b.exact) else set()),
            site,
            Example(self._cell, dot, results, sources),
        )

    def _sites(self) -> Iterator[Site]:
        """Only those whose difference some input can show."""
        ours, theirs = self._classes
        if not (ours and theirs):
            return
        matches = matching_nodes(ours.tree, theirs.tree)
        if site := order_site(ours.tree, theirs.tree, matches):
            yield site
        if not (ours.arithmetic and theirs.arithmetic):
            return
        shown: set[tuple[str, ...]] = set()
        own = tuple(map(Rounding, self._domain.factor_dtypes))
        for site in arithmetic_sites(ours, theirs, matches, own, self._domain.length):
            if site.causes not in shown and self._can_show(ours, site):
                shown.add(site.causes)
                yield site

    def _can_show(self, ours: OutputClass, site: Site) -> bool:
        if site.changed is None or set(site.causes) & {*_MINOR_CAUSES, "compensation", "fused unit"}:
            return True  # the prober records these only where it saw them
        side, changed = self._sides[0], OutputClass(ours.tree, site.changed)
        programs = side.program(ours, site.leaves), side.program(changed, site.leaves)
        if witness.sparse_witness(self._domain, *programs, site.leaves, self._random):
            return True
        whole = side.program(ours), side.program(changed)
        inputs = witness.steered_inputs(self._domain, [ours], self._random)
        return any(not same_bits(*(each.dots(*dot) for each in whole)).all() for dot in inputs)

    def _search(self, sites: list[Site], differs: Callable[[Dot], bool]) -> tuple[Site | None, Dot] | None:
        (a, b), (ours, theirs), domain = self._sides, self._classes, self._domain

        def tries() -> Iterator[tuple[Site | None, Dot]]:
            for site in sites:
                if site.causes == ("order",):
                    yield from (
                        (site, dot) for dot in witness.order_inputs(domain, site.leaves, not (a.exact and b.exact))
                    )
                if ours and theirs and a.exact and b.exact:
                    programs = a.program(ours, site.leaves), b.program(theirs, site.leaves)
                    if dot := witness.sparse_witness(domain, *programs, site.leaves, self._random):
                        yield site, dot
            classes = [each for each in self._classes if each]
            general = chain(
                witness.general_inputs(domain, self._random), witness.steered_inputs(domain, classes, self._random)
            )
            yield from ((next(iter(sites), None), dot) for dot in general)

        for site, given in tries():
            dot = representable(b.domain, *representable(a.domain, *given))
            if differs(dot):
                return site, dot
        return None

    def _from_trees_alone(self, sites: list[Site]) -> tuple[set[str], Site, Example] | None:
        """An order-only file cannot be run. But masks that span a wide range are how its tree was measured."""
        masked = all(
            "magnitudes" not in (side.reason or "") and side.domain.dtypes[0].max_exponent > 100 for side in self._sides
        )
        scaled = any("scaled" in (side.reason or "") for side in self._sides)
        if not (sites and masked) or scaled:
            return None
        for dot in witness.order_inputs(self._domain, sites[0].leaves):
            plus, minus, unit = (int(np.flatnonzero(test)[0]) for test in (dot[0] > 1, dot[0] < 0, dot[0] == 1))
            ours, theirs = (
                float(each.tree.lca(plus, minus) < each.tree.lca(plus, unit)) for each in self._classes if each
            )
            if ours != theirs:
                return {"order"}, sites[0], Example(self._cell, dot, (ours, theirs), ("tree", "tree"))
        return None
