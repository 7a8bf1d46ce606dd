"""The method of an elementwise call. Its routines are learned once, and each shape only shows where each is used."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fprev.model.errors import UnexplainedError
from fprev.model.functions.nodes import Applied
from fprev.model.functions.routine import Routine, Table
from fprev.model.numerics.formats import Array, convert, dtype_format, dtype_named
from fprev.model.runs.methods import Elementwise
from fprev.model.runs.privacy import formula_may_leak
from fprev.model.runs.trace import Call
from fprev.probe.functions.elementwise import arguments
from fprev.studies.runs.kernels.revealer import Revealer
from fprev.studies.runs.kernels.tiles import Tile, Tiling
from fprev.studies.runs.reproducing.arithmetic import arithmetic_routines, kind_of
from fprev.studies.runs.tensors.gaps import differing
from fprev.studies.runs.tensors.placing import whole
from fprev.targets.tracing import CallForm, Rerun, Tracer

#: Elements that leave the longest tail after a loop in vectors of any width.
_WITH_A_TAIL = 2**12 + 63
#: Arguments among which to seek those that part two routines. Arithmetic's differ on many, and functions' on few.
_POOL_OF_ARITHMETIC, _POOL_OF_FUNCTIONS = 2**12, 2**20
#: Outputs on which a method is checked at last, within bounds on the calls for them.
_CHECKED, _FEWEST_CALLS, _MOST_CALLS = 2**14, 2, 32


class _Telling(NamedTuple):
    """Arguments on which some routines differ."""

    columns: list[Array]
    results: Array  #: routines by arguments


class ElementLearner:
    def __init__(self, tracer: Tracer, revealer: Revealer) -> None:
        self._tracer = tracer
        self._revealer = revealer
        self._random = np.random.default_rng(0)
        #: By the operator, its arguments and its dtypes.
        self._routines: dict[str, list[Routine]] = {}
        self._revealed: dict[tuple[str, int], UnexplainedError | None] = {}
        self._telling: dict[object, _Telling] = {}

    def method(self, call: Call, form: CallForm) -> Elementwise:
        dtypes = tuple(_dtype_of(call, name) for name in form.operands)
        if form.arithmetic:
            routines = arithmetic_routines(form.arithmetic, dtypes, call.results[0].dtype)
            if found := self._placed(call, form, routines):
                return found
            raise UnexplainedError("it is not made of IEEE operations in any known way")
        if not all(each.is_float for each in call.inputs) or not call.inputs:
            raise UnexplainedError("it makes real numbers from whole ones, in a way that fprev does not learn")
        if formula_may_leak(call):
            raise UnexplainedError("its spec would hold a number that may be the run's data")
        key = repr([call.op, call.overload, call.arguments, call.state, dtypes])
        routines = self._routines.setdefault(key, [])
        tile = Tiling(call, call.results[0].name, self._tracer.dependence(call, call.results[0].name), {}).whole
        # Strided elements may have a routine of their own, which differs too seldom to show at this shape.
        is_strided = any(1 not in each.strides for each in call.inputs if each.size > 1)
        for step in (1, 2) if is_strided else (1,):
            if (key, step) not in self._revealed:
                self._revealed[key, step] = self._add(routines, tile.laid_out_as(np.empty(step * _WITH_A_TAIL)[::step]))
        if routines and (found := self._placed(call, form, routines)):
            return found
        # A shape that is too small to show its function could be given a wrong one.
        if refusal := self._revealed[key, 1] or self._add(routines, tile):
            raise refusal
        if found := self._placed(call, form, routines):
            return found
        raise UnexplainedError("its routines do not hold on fresh inputs")

    def _add(self, routines: list[Routine], tile: Tile) -> UnexplainedError | None:
        """Reveals the tile, and adds its routines. Returns any refusal."""
        try:
            spec = self._revealer.reveal(tile, seeks_formulas=True, reads_tables=True)
        except UnexplainedError as error:
            return error
        node = spec.formula.nodes[0] if spec.formula and len(spec.formula.nodes) == 1 else None
        if not (spec.exact and isinstance(node, Applied)):
            return UnexplainedError("it is no function of single elements that fprev can state")
        routines += [each for each in node.routines if each not in routines]
        return None

    def _placed(self, call: Call, form: CallForm, routines: Sequence[Routine]) -> Elementwise | None:
        """Returns the method that gives each output the first routine that fits it, if that holds."""
        result = call.results[0]
        telling = self._telling_arguments(call, form, routines)
        fits = np.ones((len(routines), *result.shape), bool)
        left = np.arange(len(routines))
        with self._tracer.rerun(call) as rerun:
            for turn, expected in enumerate(telling.results.T):
                if arguments.unlike(expected[left], expected[left[:1]]).any():
                    got = _called(rerun, call, form, [each[turn] for each in telling.columns]).astype(expected.dtype)
                    for number in left:
                        fits[number] &= ~arguments.unlike(got, expected[number : number + 1]).reshape(got.shape)
                    left = np.flatnonzero(fits.reshape(len(routines), -1).any(axis=1))
            if not fits.any(axis=0).all():
                return None
            method = _with_places(form, routines, fits)
            for turn in range(np.clip(_CHECKED // result.size, _FEWEST_CALLS, _MOST_CALLS)):
                operands = [self._values(call, name, _shape_of(call, name), turn % 2 == 1) for name in form.operands]
                spread = [np.broadcast_to(each, result.shape) for each in operands]
                expected = method.result(spread, result.shape, result.dtype)
                if differing(_called(rerun, call, form, operands), expected).any():
                    return None
        return method

    def _telling_arguments(self, call: Call, form: CallForm, routines: Sequence[Routine]) -> _Telling:
        dtypes = [_dtype_of(call, name) for name in form.operands]
        key = *routines, *dtypes
        if key not in self._telling:
            size = (_POOL_OF_ARITHMETIC if form.arithmetic else _POOL_OF_FUNCTIONS) if len(routines) > 1 else 1
            parts = ([self._values(call, name, (size,), it) for name in form.operands] for it in (False, True))
            pool = arguments.joined(*parts)

            def results(columns: Sequence[Array]) -> list[Array]:
                held = [convert(each, kind_of(dtype).as_format) for each, dtype in zip(columns, dtypes, strict=True)]
                return [each(*held) for each in routines]

            columns = arguments.parting(pool, results(pool))
            self._telling[key] = _Telling(columns, np.array(results(columns)))
        return self._telling[key]

    def _values(self, call: Call, name: str, shape: tuple[int, ...], of_every_size: bool) -> Array:
        """Returns random values for one operand. A number stays moderate, since an operator may refuse others."""
        dtype = _dtype_of(call, name)
        count = math.prod(shape)
        if "float" in dtype:
            draw = arguments.scattered if of_every_size and call.input(name) else arguments.moderate
            values = convert(draw([dtype_format(dtype)], count, self._random)[0], dtype_format(dtype))
        else:
            counts = self._random.integers(-(2**40), 2**40, count) >> self._random.integers(42, size=count)
            values = (counts % 2 if dtype == "bool" else counts).astype(dtype_named(dtype))
        return values.reshape(shape)


def _dtype_of(call: Call, operand: str) -> str:
    tensor = call.input(operand)
    return tensor.dtype if tensor else "float64"


def _shape_of(call: Call, operand: str) -> tuple[int, ...]:
    tensor = call.input(operand)
    return tensor.distinct_shape if tensor else ()


def _called(rerun: Rerun, call: Call, form: CallForm, operands: Sequence[Array]) -> Array:
    for name, values in zip(form.operands, operands, strict=True):
        if tensor := call.input(name):
            rerun.write(name, whole(tensor.shape), np.asarray(values))
        else:
            rerun.set(name, float(values))
    return rerun.call()[call.results[0].name].read()


def _with_places(form: CallForm, routines: Sequence[Routine], fits: Array) -> Elementwise:
    operands = tuple(range(len(form.operands)))
    shares = fits.reshape(len(routines), -1).mean(axis=1)
    # The first routine is run on all elements, so it should be the commonest.
    order = np.argsort(-shares, kind="stable")
    if shares.max() == 1:
        return Elementwise(operands, (routines[order[0]],))
    used, places = np.unique(fits[order].argmax(axis=0), return_inverse=True)
    table = Table(places.reshape(fits.shape[1:]).astype(np.int8))
    return Elementwise(operands, tuple(routines[each] for each in order[used]), table)
