"""What the name of a built-in target means, in every library alike."""

from collections.abc import Callable
from typing import Any

from fprev.targets import Bias, Domain, FprevError, Op, Operation

#: The side of an image, and the number of output channels or of a head's features. They are small, for a quick reveal.
_IMAGE = 12
_FEATURES = 16


def _found(inputs: Callable[[int], list[tuple[int, ...]]], default_n: int = Operation.default_n) -> Operation:
    """Returns an operation whose wiring fprev finds. Its n is the number of terms, or of a convolution's channels."""
    return Operation(Op.SUM, inputs=inputs, default_n=default_n)


def _elementwise(arguments: int) -> Operation:
    """Returns an operation on n elements. By default they do not fill whole vectors, so that any tail is among them."""
    return Operation(Op.SUM, inputs=lambda n: [(n,)] * arguments, default_n=1004, is_surveyed=False)


#: Elementwise functions that NumPy, PyTorch and JAX all have under one name, and those that networks add.
FUNCTIONS = ("exp", "exp2", "expm1", "log", "log2", "log1p", "tanh", "sin", "cos", "sqrt", "reciprocal")
_OF_NETWORKS = ("rsqrt", "erf", "sigmoid", "silu", "gelu", "gelu_tanh", "softplus")

_OPERATIONS = {
    **dict.fromkeys([*FUNCTIONS, *_OF_NETWORKS], _elementwise(1)),
    "pow": _elementwise(2),
    **dict.fromkeys(["addcmul", "addcdiv", "lerp"], _elementwise(3)),
    "sum": Operation(Op.SUM),
    "mean": Operation(Op.SUM),
    "dot": Operation(Op.DOT),
    "matvec": Operation(Op.MATVEC),
    "matmul": Operation(Op.MATMUL),
    "addmm": Operation(Op.MATMUL, Bias.FULL),
    # The second operand is the weight's transpose, so "F" is a weight stored as usual.
    "linear": Operation(Op.MATMUL, Bias.ROW, ("C", "F", "C")),
    # FP8 products, whose scales are 1 unless they are operands. cuBLASLt takes only this layout.
    "scaled_mm": Operation(Op.MATMUL, layouts=("C", "F")),
    # Sizes of 19 and 35 are ragged, so that the edges of tiles are in them.
    "column_sums": _found(lambda n: [(n, 19)]),
    "bmm": _found(lambda n: [(3, 19, n), (3, n, 35)]),
    "convolve": _found(lambda n: [(4 * n,), (n,)], 16),
    "conv1d": _found(lambda n: [(1, n, 3 * _IMAGE), (_FEATURES, n, 3)], 16),
    "conv2d": _found(lambda n: [(1, n, _IMAGE, _IMAGE), (_FEATURES, n, 3, 3)], 16),
    "conv_transpose2d": _found(lambda n: [(1, n, _IMAGE, _IMAGE), (n, _FEATURES, 3, 3)], 16),
    "avg_pool2d": _found(lambda n: [(1, n, _IMAGE, _IMAGE)], 16),
    "attention": _found(lambda n: [(1, 2, 4, _FEATURES), (1, 2, n, _FEATURES), (1, 2, n, _FEATURES)]),
    **dict.fromkeys(["mse_loss", "l1_loss"], _found(lambda n: [(n,), (n,)])),
    **dict.fromkeys(["cumsum", "norm", "var", "std"], _found(lambda n: [(n,)])),
    **dict.fromkeys(["softmax", "log_softmax", "logsumexp", "rms_norm", "layer_norm"], _found(lambda n: [(n,)])),
}


def operations(*names: str) -> dict[str, Operation]:
    return {name: _OPERATIONS[name] for name in names}


def require_own_result_type(label: str, domain: Domain) -> None:
    if domain.out_dtype_asked and domain.out_dtype != domain.dtypes[0]:
        raise FprevError(f"{label} cannot choose its result type; give a function that does")


def taking_complex(
    function: Callable[..., Any], domain: Domain, as_complex: Callable[[Any], Any]
) -> Callable[..., Any]:
    """Returns the function for inputs as fprev holds them: a complex one as pairs, which ``as_complex`` joins."""
    numbers = domain.wiring.complex_inputs
    if not numbers:
        return function
    return lambda *inputs: function(*(as_complex(it) if number in numbers else it for number, it in enumerate(inputs)))
