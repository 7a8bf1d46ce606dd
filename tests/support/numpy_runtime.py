"""A tiny runtime in NumPy, with a tracer: all that `fprev explain` needs in order to follow another library."""

import json
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from types import MappingProxyType

import numpy as np

from fprev.model.runs.trace import Kind, Operator, Tensor
from fprev.targets import Backend
from fprev.targets.tracing import CallForm, Dependence, WatchedRun


def _product(a, b):
    """It adds backwards for a single row. That is the planted source."""
    terms = a[:, None] * b.T
    return np.cumsum(terms[..., ::-1] if len(a) == 1 else terms, axis=-1)[..., -1]


_OPERATORS = {
    "product": (Kind.SUM, _product),
    "plus": (Kind.ELEMENTWISE, lambda a, b: a + b),
    "times": (Kind.ELEMENTWISE, lambda a, factor: a * a.dtype.type(factor)),
    "ramp": (Kind.SELECT, lambda a: np.maximum(a, 0)),
}
_runs = []


class Buffer:
    """An array of this runtime, with its float64 twin in a widened run."""

    def __init__(self, array, twin=None, place=None):
        self.array = array
        self.twin = twin
        self.place = place or object()

    def __getitem__(self, rows):
        return Buffer(self.array[rows], None if self.twin is None else self.twin[rows], self.place)

    def wide(self):
        return self.array.astype(np.float64) if self.twin is None else self.twin


def call(op, module="", **arguments):
    """Calls an operator. This is the runtime's one loop."""
    if not _runs:
        plain = {name: it.array if isinstance(it, Buffer) else it for name, it in arguments.items()}
        return Buffer(_OPERATORS[op][1](**plain))
    _runs[-1].calls += 1
    return _Step(op, module, arguments, _runs[-1].hooks).make()[0].buffer


@dataclass
class _Run:
    hooks: list
    is_widened: bool
    calls: int = 0


class _Value:
    is_outside = is_read = is_all_its_memory = True
    lasting = None

    def __init__(self, name, buffer):
        array = buffer.array
        self.buffer = buffer
        self.place = buffer.place
        self.described = Tensor(
            name, array.dtype.name, array.shape, tuple(it // array.itemsize for it in array.strides)
        )
        self.wide = None if buffer.twin is None else _Value(name, Buffer(buffer.twin))

    def read(self):
        return self.buffer.array

    view = read

    def write(self, values):
        self.buffer.array[...] = values

    def copy(self, shape=None):
        return _Value(self.described.name, Buffer(self.buffer.array.copy(), self.buffer.wide().copy()))


class _Step:
    writes_inputs = leaves_empty = False

    def __init__(self, op, module, given, hooks):
        self._given = given
        self._hooks = hooks
        self._results = None
        self.operator = Operator(op=op, kind=_OPERATORS[op][0], family=op, is_addition=op == "plus")
        self.module = module
        self.state = {}
        self.is_widened = _runs[-1].is_widened
        self.inputs = [_Value(name, it) for name, it in given.items() if isinstance(it, Buffer)]
        self.arguments = {
            name: json.dumps(it, default=lambda _, name=name: {"tensor": name}) for name, it in given.items()
        }

    def shapes(self):
        return None

    def make(self):
        if not self._hooks:
            twin = self._computed(Buffer.wide) if self.is_widened else None
            return [_Value("0", Buffer(self._computed(lambda buffer: buffer.array), twin))]
        given = self._hooks[0](self)
        if given and not self._results:
            return [_Value("0", Buffer(getattr(given["0"], "array", given["0"])))]
        if given:
            self._results[0].write(given["0"])
        return self._results or self.run()

    def run(self, inputs=None):
        given = self._given | {name: value.buffer for name, value in (inputs or {}).items()}
        self._results = _Step(self.operator.op, self.module, given, self._hooks[1:]).make()
        return self._results

    def _computed(self, elements):
        arguments = {name: elements(it) if isinstance(it, Buffer) else it for name, it in self._given.items()}
        return np.array(_OPERATORS[self.operator.op][1](**arguments))


class _Rerun:
    def __init__(self, made, widened):
        self._op = made.op
        self._arguments = {name: made.argument(name) for name in made.arguments}
        self._arguments |= {it.name: np.zeros(it.shape, "float64" if widened else it.dtype) for it in made.inputs}

    def write(self, name, index, values):
        self._arguments[name][np.ix_(*index)] = values

    def set(self, name, number):
        self._arguments[name] = number

    def call(self):
        return {"0": _Value("0", Buffer(_OPERATORS[self._op][1](**self._arguments)))}


class NumpyTracer:
    settings = MappingProxyType({})

    def watch(self, function, hooks, widening, is_first, opens):
        _runs.append(_Run(hooks, bool(widening)))
        try:
            return WatchedRun(self.run_plainly(function), _runs[-1].calls)
        finally:
            _runs.pop()

    def run_plainly(self, function):
        return [_Value("", function())]

    def random_state(self):
        return lambda: None

    def configured(self, settings):
        return nullcontext()

    def environment(self, device, operators):
        return {"library": "a toy"}

    def dependence(self, made, result):
        found = Dependence(made.op, tuple(each.name for each in made.inputs))
        return replace(found, free_axes={0: {"a": 0}, 1: {"b": 1}}, is_product=True) if made.kind is Kind.SUM else found

    def switches(self):
        return {}

    def form(self, operator, arguments, inputs):
        if operator.kind.is_exact:
            return None
        signature = repr([operator.op, [(each.dtype, each.shape) for each in inputs]])
        operands = ("a", "factor" if operator.op == "times" else "b")
        return CallForm(signature, operands, {"plus": "add", "times": "mul"}.get(operator.op), None, False)

    def following(self, ops, mend):
        return nullcontext()

    @contextmanager
    def substituting(self, hook):
        _runs.append(_Run([hook], is_widened=False))
        try:
            yield
        finally:
            _runs.pop()

    @contextmanager
    def rerun(self, made, widened=False):
        yield _Rerun(made, widened)


BACKEND = Backend(module="numpy", install="", operations={}, open=None, tracer=NumpyTracer)
