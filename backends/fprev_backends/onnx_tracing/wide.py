"""The values of a graph in float64, by ONNX's own reference implementation."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from fprev.targets.private import Array
from fprev_backends.array_tracing.buffers import is_float, wide_dtype
from fprev_backends.array_tracing.widening import as_written

_NARROW = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
_erf = np.vectorize(math.erf, otypes=[float])


def attributes_of(node: Any) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def _gelu(x: Array, approximate: bytes = b"none") -> Any:
    if approximate == b"tanh":
        return x * 0.5 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x * 0.5 * (1 + _erf(x / math.sqrt(2)))


def _layer_norm(x: Array, weight: Array, bias: Any = 0, *, axis: int = -1, epsilon: float = 1e-5, **_: Any) -> Any:
    axes = tuple(range(axis % x.ndim, x.ndim))
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + as_written(epsilon)) * weight + bias


#: The reference rounds these to float32 inside.
_FORMULAS: dict[str, Callable[..., Any]] = {"Erf": _erf, "Gelu": _gelu, "LayerNormalization": _layer_norm}


def reads_of(node: Any) -> list[str]:
    """Returns the names that it takes from its graph, with those that its branches or its body take."""
    names = list(filter(None, node.input))
    for graph in (each.g for each in node.attribute if each.HasField("g")):
        own = {each.name for each in (*graph.input, *graph.initializer)} | {it for n in graph.node for it in n.output}
        names += (name for inner in graph.node for name in reads_of(inner) if name not in own)
    return list(dict.fromkeys(names))


class WideGraph:
    def __init__(self, model: Any, nodes: Sequence[Any]) -> None:
        self._opsets = list(model.opset_import)
        self.makers = {name: node for node in nodes for name in node.output}
        self._evaluators: dict[str, Any] = {}

    def values(
        self, wanted: Sequence[str], known: Callable[[str], Array | None], widen: Callable[[Array], Array]
    ) -> list[Array]:
        """Computes them, back to the values that are ``known``. ``widen`` is for a constant that a node holds."""
        found: dict[str, Array] = {}
        pending = list(wanted)
        while pending:
            name = pending[-1]
            if name not in found and name not in wanted and (array := known(name)) is not None:
                found[name] = array
            if name in found:
                pending.pop()
            elif missing := [each for each in reads_of(self.makers[name]) if each not in found]:
                pending += missing
            else:
                found |= self._results(self.makers[name], found, widen)
        return [found[each] for each in wanted]

    def _evaluator(self, node: Any) -> Any:
        """Only a whole model tells it the version of an operator."""
        ends = (
            [helper.make_empty_tensor_value_info(it) for it in names if it] for names in (reads_of(node), node.output)
        )
        return ReferenceEvaluator(
            helper.make_model(helper.make_graph([node], "node", *ends), opset_imports=self._opsets)
        )

    def _results(self, node: Any, found: Mapping[str, Array], widen: Callable[[Array], Array]) -> dict[str, Array]:
        if node.op_type in _FORMULAS and len(node.output) == 1:
            return {
                node.output[0]: _FORMULAS[node.op_type](*(found[it] for it in node.input if it), **attributes_of(node))
            }
        if node.op_type == "Cast" and attributes_of(node)["to"] in _NARROW:
            return {node.output[0]: found[node.input[0]].astype(np.float64)}
        if node.output[0] not in self._evaluators:
            self._evaluators[node.output[0]] = self._evaluator(node)
        made = self._evaluators[node.output[0]].run(None, {each: found[each] for each in reads_of(node)})
        results = dict(zip(filter(None, node.output), map(np.asarray, made), strict=True))
        if node.op_type.startswith("Constant"):
            return {name: widen(each) for name, each in results.items()}
        if any(is_float(each.dtype) and each.dtype != wide_dtype(each.dtype) for each in results.values()):
            raise TypeError(f"{node.op_type} has no reference in float64")
        return results
