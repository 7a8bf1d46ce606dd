"""What is known of JAX's primitives, and each as the work of a step."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from fprev.targets.private import Array, Dependence, Kind, Operator
from fprev_backends.array_tracing.buffers import Shown, is_float
from fprev_backends.array_tracing.works import Work
from fprev_backends.jax_tracing.regions import bound

_KINDS = {
    Kind.SUM: "dot_general reduce_sum conv_general_dilated cumsum reduce_window_sum scatter-add",
    Kind.ELEMENTWISE: (
        "add add_any sub mul div rem pow integer_pow square sqrt rsqrt cbrt exp exp2 expm1 log log1p logistic "
        "sin cos tan sinh cosh tanh asin acos atan atan2 asinh acosh atanh erf erfc erf_inv lgamma digamma"
    ),
    Kind.SELECT: (
        "max min abs neg sign clamp floor ceil round is_finite eq ne lt le gt ge "
        "reduce_max reduce_min reduce_window_max argmax argmin cummax cummin sort top_k"
    ),
    Kind.COPY: "copy copy_p device_put stage stop_gradient optimization_barrier sharding_constraint name",
    Kind.MOVE: (
        "broadcast_in_dim reshape transpose squeeze slice dynamic_slice dynamic_update_slice concatenate split "
        "gather scatter pad rev select_n iota tile stack unstack"
    ),
}
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names.split()}
_NOUNS = {"dot_general": "matrix product", "reduce_sum": "sum", "conv_general_dilated": "convolution"}
_DTYPE_PARAMETERS = ("new_dtype", "dtype", "preferred_element_type", "out_dtype")


def kind_of(name: str, params: Mapping[str, Any], inputs: Sequence[Any]) -> Kind:
    if name != "convert_element_type":
        return _KIND_OF.get(name, Kind.OTHER)
    source, wanted = inputs[0].dtype, np.dtype(params["new_dtype"])
    is_narrowing = is_float(wanted) and source not in (wanted, bool) and wanted.itemsize <= source.itemsize
    return Kind.CAST if is_narrowing else Kind.COPY


def at_least(dtype: Any, primitive: Any, params: Mapping[str, Any], arrays: Sequence[Any]) -> list[Array]:
    """Makes the call with this dtype in place of any narrower float."""

    def widened(own: Any) -> Any:
        return np.promote_types(np.float32 if own.itemsize < 4 else own, dtype) if is_float(own) else own

    if primitive.name == "custom_linear_solve":
        raise TypeError("it holds jaxprs of its own dtype")
    dtypes = {name: widened(np.dtype(params[name])) for name in _DTYPE_PARAMETERS if params.get(name) is not None}
    with jax.enable_x64(True):
        given = [np.asarray(each).astype(widened(each.dtype)) for each in arrays]
        return list(map(np.asarray, bound(primitive, {**params, **dtypes}, given)))


def _as_matrices(params: Mapping[str, Any], x: Sequence[int], y: Sequence[int]) -> dict[str, Shown]:
    (x_terms, y_terms), (x_batch, y_batch) = params["dimension_numbers"]
    rows = [axis for axis in range(len(x)) if axis not in (*x_terms, *x_batch)]
    columns = [axis for axis in range(len(y)) if axis not in (*y_terms, *y_batch)]
    result = [*(x[axis] for axis in (*x_batch, *rows)), *(y[axis] for axis in columns)]
    batch, others = range(len(x_batch)), range(len(x_batch), len(result))
    first = not x_batch  # with no batch, it is not shown as one of a single product
    return {
        "x": Shown.grouping(x, *[x_batch, rows, x_terms][first:]),
        "y": Shown.grouping(y, *[y_batch, y_terms, columns][first:]),
        "0": Shown.grouping(result, *[batch, others[: len(rows)], others[len(rows) :]][first:]),
    }


def _as_rows(params: Mapping[str, Any], x: Sequence[int]) -> dict[str, Shown]:
    kept = [axis for axis in range(len(x)) if axis not in params["axes"]]
    return {
        "x": Shown.grouping(x, kept, params["axes"]),
        "0": Shown.grouping([x[axis] for axis in kept], range(len(kept))),
    }


def shown_for(name: str, params: Mapping[str, Any], shapes: Sequence[Sequence[int]]) -> dict[str, Shown]:
    """So that `vmap` only adds rows to them."""
    if name == "dot_general":
        return _as_matrices(params, *shapes)
    return _as_rows(params, *shapes) if name == "reduce_sum" else {}


def operator_of(name: str, kind: Kind, key: str) -> Operator:
    op = f"jax.{name}"
    return Operator(op=op, kind=kind, overload=key, label=name, family=op, is_addition=name in ("add", "add_any"))


def work_of(primitive: Any, params: Mapping[str, Any], inputs: Sequence[Any]) -> Work:
    name = primitive.name
    names = ["x", "y", "z", *(f"input {place}" for place in range(3, len(inputs)))][: len(inputs)]
    shown = shown_for(name, params, [each.shape for each in inputs])
    floats = tuple(own for own, each in zip(names, inputs, strict=True) if is_float(each.dtype))
    is_product = name == "dot_general"
    free = Dependence.of_matrices("x", "y", len(shown["0"].shape)) if is_product else {0: {"x": 0}} if shown else {}
    has_a_formula = name not in ("add", "add_any", "sub", "mul")
    dependence = Dependence(
        _NOUNS.get(name, "call"), floats, free, is_product=is_product, may_have_a_formula=has_a_formula
    )
    key = repr([name, params, [(each.shape, each.dtype) for each in inputs]])
    arguments = {own: json.dumps(it) for own, it in params.items() if isinstance(it, bool | int | float | str)}
    return Work(
        operator_of(name, kind_of(name, params, inputs), key),
        dependence,
        names,
        partial(bound, primitive, params),
        partial(at_least, np.float64, primitive, params),
        {own: text for own, text in arguments.items() if own != "weak_type"},
        shown,
    )
