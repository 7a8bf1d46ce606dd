"""Two sides that both have a formula: which outputs are proven to agree, a witness for the others, and the causes."""

import math
from collections.abc import Sequence
from itertools import chain, islice

import numpy as np

from fprev.analysis.compare.differences import Difference
from fprev.analysis.compare.formulas.hashes import Hasher, element_hashes
from fprev.analysis.compare.formulas.lone_routines import (
    MOST_BITS_TRIED,
    aspects_between,
    bits_of,
    lone_routine,
    parting_arguments,
)
from fprev.analysis.compare.formulas.substitution import Substitution, Values, unequal, values_of
from fprev.analysis.compare.outcome import OutputDiff
from fprev.analysis.compare.pairing import PairedSides
from fprev.analysis.compare.witness import Counterexample, shrink, special_inputs, varied_inputs, whole_witness
from fprev.model.functions.formula import Formula
from fprev.model.functions.nodes import Applied, OrderedSum
from fprev.model.numerics.formats import Array, Floats

#: The search for a witness and for causes ends after about so many elements are computed, which takes some seconds.
_WORK = 2**27
#: In elements: what a node costs however small it is, and what share of one a term of a sum costs.
_WORK_OF_A_NODE, _WORK_OF_A_TERM = 2**15, 1 / 8
_FEWEST_INPUTS, _MOST_INPUTS = 8, 1024
_MOST_STEPS_AS_ONE = 8


class FormulaSearch:
    """The sides must share their inputs. `inquiry.py` reads its public attributes."""

    def __init__(self, pairing: PairedSides) -> None:
        a, b = pairing.a, pairing.b
        assert a.spec and b.spec and a.formula and b.formula
        self._pairing = pairing
        self._specs = a.spec, b.spec
        self._formulas = a.formula, b.formula
        self._hasher = Hasher()
        self._affordable = int(np.clip(_WORK // max(map(_work, self._formulas)), _FEWEST_INPUTS, _MOST_INPUTS))
        self.findings: list[OutputDiff] = []
        #: For each shared output: whether it is not proven to agree, and whether it is known to differ.
        self.is_open = np.ones(len(pairing), bool)
        self.differs = np.zeros(len(pairing), bool)

    def run(self) -> None:
        inputs = self._input_hashes()
        self.is_open = np.not_equal(*self._output_hashes(inputs))
        if self.is_open.any():
            kinds = self._kinds()
            self._search(self._by_routines(kinds, inputs))
            self.differs = np.isin(kinds, kinds[self.differs]) & self.is_open
        if not self.differs.any():
            self._among_the_exceptions()

    def _input_hashes(self) -> list[list[Array]]:
        """Returns those of each side's inputs. An element has its partner's, if it has one."""
        ours, theirs = [], []
        for number, (own, other) in enumerate(zip(*(it.domain.operands for it in self._formulas), strict=True)):
            size = math.prod(own[0])
            elements = np.arange(size, size + math.prod(other[0]))
            shared, partners = self._pairing.shared_elements(own[0], other[0])
            elements[partners] = shared
            ours.append(element_hashes(number, np.arange(size)).reshape(own[0]))
            theirs.append(element_hashes(number, elements).reshape(other[0]))
        return [ours, theirs]

    def _output_hashes(self, inputs: Sequence[Sequence[Array]]) -> list[Array]:
        sides = zip(self._formulas, inputs, self._pairing.outputs, strict=True)
        return [self._hasher.outputs(formula, own)[outputs] for formula, own, outputs in sides]

    def _kinds(self) -> Array:
        """Returns a number for each shared output, which is equal where each side does the same to other elements."""
        inputs = [
            [element_hashes(number, np.zeros(shape, int)) for number, (shape, _, _) in enumerate(it.domain.operands)]
            for it in self._formulas
        ]
        ours, theirs = self._output_hashes(inputs)
        return np.asarray(ours * np.uint64(3) + theirs)

    def _by_routines(self, kinds: Array, inputs: Sequence[Sequence[Array]]) -> list[list[Floats]]:
        """Settles the kinds in which elementwise formulas are equal, and returns inputs that part the others."""
        if not all(map(_is_elementwise, self._formulas)):
            return []
        domain, other = (each.domain for each in self._formulas)
        formats = tuple(
            min(pair, key=lambda it: it.precision) for pair in zip(domain.dtypes, other.dtypes, strict=True)
        )
        can_settle = domain.dtypes == other.dtypes and self._read_the_same(inputs)
        leaves = range(len(formats))
        parting = []
        open_places = np.flatnonzero(self.is_open)
        for place in open_places[np.unique(kinds[open_places], return_index=True)[1]]:
            a, b = (
                lone_routine(formula, len(formula.types) - 1, outputs[place], leaves)
                for formula, outputs in zip(self._formulas, self._pairing.outputs, strict=True)
            )
            is_one_expression = aspects_between(a, b) == ()
            if not is_one_expression and (arguments := parting_arguments(a, b, formats)):
                parting.append(list(map(np.full, domain.operand_shapes, arguments)))
            elif can_settle and (is_one_expression or bits_of(formats) <= MOST_BITS_TRIED):
                self.is_open[kinds == kinds[place]] = False
        return parting

    def _read_the_same(self, inputs: Sequence[Sequence[Array]]) -> bool:
        """Returns whether the shared outputs of elementwise formulas take partners as their arguments."""
        ours, theirs = (
            [np.broadcast_to(each, formula.types[-1].shape).take(outputs) for each in own]
            for formula, own, outputs in zip(self._formulas, inputs, self._pairing.outputs, strict=True)
        )
        return all(map(np.array_equal, ours, theirs))

    def _replayed(self, arrays: Sequence[Array]) -> list[Values] | None:
        """Returns each side's values for arrays in A's shapes, unless a partial spec excepts them."""
        values = list(map(values_of, self._formulas, self._pairing.for_both(arrays)))
        for spec, formula, own in zip(self._specs, self._formulas, values, strict=True):
            if spec.evidence.excepted and formula.kinds_met(own) & set(spec.evidence.excepted):
                return None
        return values

    def _differing(self, values: Sequence[Values]) -> Array:
        return unequal(values[0][-1], values[1][-1], self._pairing.outputs)

    def _search(self, aimed: Sequence[Sequence[Array]]) -> None:
        """Replays inputs until there is a witness, and each step in which the two differ is shown to matter."""
        if not self.is_open.any():
            return
        ordinary = islice(varied_inputs(self._pairing), self._affordable)
        inputs = chain(islice(ordinary, 1), aimed, ordinary, special_inputs(self._pairing))
        substitution = witness = None
        for count, arrays in enumerate(inputs, 1):
            if not (values := self._replayed(arrays)):
                continue
            substitution = substitution or Substitution(self._specs, self._pairing.outputs, values)
            if (differing := self._differing(values)).any():
                witness = witness or arrays
                self.differs |= differing
                substitution.try_on(values)
            if witness and not substitution.has_suspects and count >= _FEWEST_INPUTS + len(aimed):
                break
        if witness and substitution and (example := self._confirmed(witness)):
            self.findings = [OutputDiff(example=example), *substitution.findings]
        else:
            self.differs[:] = False

    def _confirmed(self, arrays: Sequence[Array]) -> Counterexample | None:
        """Returns a witness with as few elements as can be, which any live side has given its result for."""
        ends = np.cumsum([np.size(each) for each in arrays])[:-1]

        def parted(flat: Floats) -> list[Floats]:
            return [each.reshape(np.shape(whole)) for each, whole in zip(np.split(flat, ends), arrays, strict=True)]

        def differs(dot: tuple[Floats, Floats]) -> bool:
            return bool((values := self._replayed(parted(dot[0]))) and self._differing(values).any())

        flat = np.concatenate([np.ravel(each) for each in self._pairing.for_both(arrays)[0]])
        smallest, _ = shrink((flat, flat), differs, self._affordable)
        return whole_witness(self._pairing, [parted(smallest), arrays], np.flatnonzero(self.is_open))

    def _among_the_exceptions(self) -> None:
        """Asks live sides about the inputs that their partial specs say nothing of."""
        pairing = self._pairing
        if any(side.excepted and side.run for side in (pairing.a, pairing.b)):
            excepted = (arrays for arrays in special_inputs(pairing) if not self._replayed(arrays))
            if example := whole_witness(pairing, excepted, np.arange(len(pairing))):
                self.findings.append(OutputDiff({Difference.SPECIAL_VALUES}, example))


def _is_elementwise(formula: Formula) -> bool:
    return len(formula.nodes) <= _MOST_STEPS_AS_ONE and all(isinstance(node, Applied) for node in formula.nodes)


def _work(formula: Formula) -> int:
    sums = [node.claim.domain for node in formula.nodes if isinstance(node, OrderedSum)]
    terms = sum(math.prod(each.grid) * each.length for each in sums)
    return sum(each.size + _WORK_OF_A_NODE for each in formula.types) + int(terms * _WORK_OF_A_TERM)
