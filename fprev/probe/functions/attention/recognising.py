"""Whether a function is attention, and the wiring of the sum inside it."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from fprev.model.errors import TargetError
from fprev.model.numerics.formats import Array
from fprev.model.problem.domain import Domain
from fprev.model.problem.strands import ABSENT, Roles, Strand
from fprev.model.summation.inner import Function, Stage
from fprev.probe.discovery.asking import Asker
from fprev.probe.discovery.finding import domain_of
from fprev.probe.discovery.form import Form
from fprev.probe.functions.attention.geometry import Geometry, geometry_of, has_the_shapes
from fprev.probe.positive.recognising import Recognised, slack_of

_ROWS_HELD = 16
_VALUES = 2  # their place among the inputs


@dataclass(frozen=True, kw_only=True)
class RecognisedAttention(Recognised):
    geometry: Geometry


def recognised_attention(ask: Asker, stage: Stage) -> Recognised | None:
    with suppress(TargetError):  # a function of another kind may not take these inputs
        return _recognised(ask, stage) if has_the_shapes(ask.domain) else None
    return None


def _recognised(ask: Asker, stage: Stage) -> Recognised | None:
    slack = slack_of(ask)
    # A query that sees no key gives zero or NaN.
    ones = np.nan_to_num(ask({_VALUES: 1.0}, "values of one"))
    if not ones.any() or not np.allclose(ones[ones != 0], 1, rtol=slack):
        return None
    geometry = geometry_of(ask.domain, lambda arrays: ask(dict(enumerate(arrays)), "one value in each feature"))
    if not geometry or not _attends(ask, geometry, slack):
        return None
    # So that two targets with one scale are given the same inputs.
    usual = geometry.features**-0.5
    scale = usual if math.isclose(geometry.scale, usual, rel_tol=slack) else float(f"{geometry.scale:.3g}")
    domain = _of_queries(ask) if stage is Stage.SCORES else _of_values(ask, geometry)
    return RecognisedAttention(domain, Function.ATTENTION, stage, scale, _two_keys(geometry), geometry=geometry)


def _attends(ask: Asker, geometry: Geometry, slack: float) -> bool:
    """Whether some rows of every head are near what attention gives in float64."""
    spreads = [(geometry.scale * geometry.features**0.5) ** -0.5] * 2 + [1.0, 1.0]
    given = [ask.stored(number, ask.random.normal(0, spreads[number], it)) for number, it in enumerate(ask.shapes)]
    heads, length = geometry.counts.shape
    rows = np.unique(np.append(ask.random.integers(length, size=_ROWS_HELD), [0, length - 1]))
    got = ask(dict(enumerate(given)), "ordinary values").reshape(heads, length, -1)[:, rows]
    queries, keys, values, *mask = geometry.cut_arrays(given, np.arange(heads), rows)
    weights = np.exp(queries @ keys.swapaxes(1, 2) * geometry.scale + sum(mask)) * geometry.visible[:, rows]
    errors = np.abs(weights @ values / weights.sum(axis=2, keepdims=True) - got)
    return bool((errors[geometry.counts[:, rows] > 0] <= 2 * slack).all())


def _two_keys(geometry: Geometry) -> Array:
    """For each head in which a query sees most keys: the rows of the keys' input that hold the first two of those."""
    heads, rows = np.nonzero(geometry.counts == geometry.counts.max())
    heads, firsts = np.unique(heads, return_index=True)
    keys = np.argsort(~geometry.visible[heads, rows[firsts]], axis=1, kind="stable")[:, :2]
    return np.unique(geometry.key_heads[heads, None] * geometry.keys + keys, axis=0)


def _of_values(ask: Asker, geometry: Geometry) -> Domain:
    """Each output takes one feature of each value that its query sees. A key that none sees has no leaf."""
    shape, width = ask.result_shape[:-1], geometry.width
    keys = np.flatnonzero(geometry.visible.any(axis=(0, 1)))
    visible = geometry.visible[..., keys].reshape(*shape, -1)
    outputs = np.arange(math.prod(shape)).reshape(shape) * width
    firsts = np.broadcast_to(geometry.key_heads.reshape(*shape[:-1], 1), shape) * geometry.keys * width
    strands = [Strand(np.arange(width), np.arange(width)[:, None])]
    # An axis along which the mask does not change has a strand of its own, which keeps the table of keys small.
    for axis in reversed(range(len(shape))):
        if (visible == visible.take([0], axis)).all():
            line = tuple(slice(None) if each == axis else 0 for each in range(len(shape)))
            strands.insert(0, Strand(outputs[line], firsts[line][:, None]))
            visible = visible.take([0], axis)
            outputs, firsts = outputs.take([0], axis), firsts.take([0], axis)
    elements = np.where(visible, firsts[..., None] + keys * width, ABSENT).reshape(-1, len(keys))
    long_strands = (each for each in strands if len(each.outputs) > 1)
    return domain_of(ask, Form(Roles(_VALUES)), (*long_strands, Strand(outputs.ravel(), elements)))


def _of_queries(ask: Asker) -> Domain:
    """The wiring of the scores: each output takes the features of its query."""
    features, width = ask.shapes[0][-1], ask.result_shape[-1]
    queries = np.arange(math.prod(ask.result_shape[:-1]))
    strands = (
        Strand(queries * width, queries[:, None] * features),
        Strand(np.arange(width), np.zeros((width, 1), np.intp)),
        Strand(np.zeros(1, np.intp), np.arange(features)[None]),
    )
    return domain_of(ask, Form(Roles()), strands)
