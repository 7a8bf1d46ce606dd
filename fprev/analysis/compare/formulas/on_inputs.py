"""Why two calls gave other bits, from their formulas and the inputs that they really had."""

from collections.abc import Sequence

import numpy as np

from fprev.analysis.compare.differences import Difference
from fprev.analysis.compare.formulas.substitution import Substitution, unequal, values_of
from fprev.analysis.compare.formulas.twins import nearest_pairing
from fprev.analysis.compare.outcome import Diff, OutputDiff, in_order
from fprev.analysis.compare.pairing import PairedSides, Shared
from fprev.analysis.compare.sides import Side
from fprev.analysis.compare.witness import Counterexample
from fprev.model.numerics.formats import Array
from fprev.model.spec.spec import Spec


def diff_on(specs: Sequence[Spec], inputs: Sequence[Sequence[Array]], outputs: Shared | None = None) -> Diff:
    """Returns the causes that two specs with formulas show on these inputs, each proved by replay.

    ``same`` is None if the replays agree here. The inputs must be equal wherever the paired outputs read them.

    :param inputs: each side's arrays, as its target takes them.
    :param outputs: the flat elements of each result that are compared. By default their values pair them.
    """
    pairing = PairedSides(*map(Side.of, specs))
    values = [values_of(spec.formula, arrays) for spec, arrays in zip(specs, inputs, strict=True) if spec.formula]
    ours, theirs = (own[-1].reshape(spec.domain.result_shape) for own, spec in zip(values, specs, strict=True))
    if outputs is None:
        nearest = nearest_pairing(ours, theirs)
        outputs = nearest[1] if nearest else pairing.outputs
    pairing.outputs = outputs
    differs = unequal(ours, theirs, outputs)
    if not differs.any():
        return Diff(pairing, None)
    substitution = Substitution(specs, outputs, values)
    substitution.try_on(values)
    own, other = (each[differs.argmax()] for each in outputs)
    results = float(ours.flat[own]), float(theirs.flat[other])
    output = tuple(map(int, np.unravel_index(own, ours.shape)))
    example = Counterexample(results, ("replay", "replay"), inputs=tuple(inputs[0]), output=output)
    causes = {cause for each in substitution.findings for cause in each.causes} or {Difference.UNKNOWN}
    notes = [reason for each in substitution.findings for reason in each.reasons]
    findings = [OutputDiff(example=example), *substitution.findings]
    return Diff(pairing, False, in_order(causes), notes, findings, pairing.in_grid(differs))
