"""The method of a softmax or attention over just one key, as at a model's first token. It has no sum to reveal."""

import numpy as np

from fprev.model.errors import UnexplainedError
from fprev.model.numerics.formats import convert, dtype_format
from fprev.model.runs.methods import OfOneTerm
from fprev.model.runs.trace import Call, Kind
from fprev.studies.runs.kernels.revealer import Revealer
from fprev.studies.runs.kernels.tiles import Tiling
from fprev.studies.runs.tensors.gaps import differing
from fprev.studies.runs.tensors.placing import shape_of
from fprev.targets.tracing import CallForm, Dependence

#: Of the inputs' sizes. A kernel that fuses the scale with the shift gives a weight that is not 1 for a large score.
_EXPONENTS = range(-8, 20)
_CALLS_FOR_EACH = 4
_VALUES = 2  # their place among attention's operands


def has_one_term(call: Call, dependence: Dependence) -> bool:
    tensors = {each.name: each for each in call.inputs}
    if call.kind is Kind.ATTENTION:
        return tensors[dependence.operands[_VALUES]].shape[-2] == 1
    scores = tensors[dependence.operands[0]]
    return call.kind is Kind.INNER and all(scores.shape[axis] == 1 for axis in dependence.mixed_axes(scores))


def one_term_method(revealer: Revealer, call: Call, form: CallForm, dependence: Dependence) -> OfOneTerm:
    operands = tuple(map(form.operands.index, dependence.operands))
    if call.kind is Kind.ATTENTION:
        left = [OfOneTerm(operands, passes=_VALUES, adds_zero=each) for each in (True, False)]
    else:
        left = [OfOneTerm(operands, constant=1), OfOneTerm(operands, constant=0)]
    result = call.results[0]
    whole = Tiling(call, result.name, dependence, {}).whole
    formats = {each.name: dtype_format(each.dtype) for each in call.read}
    random = np.random.default_rng(0)
    with revealer.around_the_operands(whole) as rerun:
        for exponent in [*_EXPONENTS] * _CALLS_FOR_EACH:
            arrays = []
            for name, index in whole.operands.items():
                # Some are zeros, of either sign.
                sizes = random.uniform(1, 2, shape_of(index)) * (random.random(shape_of(index)) < 0.9)
                signs = random.choice([-1, 1], shape_of(index))
                arrays.append(
                    convert(signs * sizes * 2.0 ** min(exponent, formats[name].max_exponent // 4), formats[name])
                )
            got = whole.call(rerun, arrays)
            left = [each for each in left if not differing(got, each.result(arrays, result.shape, result.dtype)).any()]
            if not left:
                raise UnexplainedError("it has just one term, and does not simply pass that on")
    return left[0]
