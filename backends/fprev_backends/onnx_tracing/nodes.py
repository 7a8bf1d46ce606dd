"""What is known of ONNX's operators, and some nodes as the work of a step."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from fprev.targets.private import Array, Dependence, Kind, Operator
from fprev_backends.array_tracing.buffers import Shown, is_float
from fprev_backends.array_tracing.works import Compute, Work
from fprev_backends.onnx_tracing.wide import attributes_of

_KINDS = {
    Kind.SUM: "MatMul Gemm FusedMatMul Conv ConvTranspose ReduceSum ReduceMean CumSum AveragePool GlobalAveragePool",
    Kind.NORM: "LayerNormalization SimplifiedLayerNormalization RMSNormalization InstanceNormalization",
    Kind.INNER: "Softmax LogSoftmax ReduceL2 ReduceLogSumExp",
    Kind.ELEMENTWISE: (
        "Add Sub Mul Div Pow Sqrt Reciprocal Exp Log Tanh Erf Sigmoid Sin Cos Gelu FastGelu BiasGelu QuickGelu "
        "Softplus Elu LeakyRelu HardSigmoid HardSwish Mish BatchNormalization"
    ),
    Kind.SELECT: (
        "Relu Abs Neg Sign Clip Max Min ReduceMax ReduceMin ArgMax ArgMin TopK MaxPool Floor Ceil Round IsNaN IsInf "
        "Equal Less Greater LessOrEqual GreaterOrEqual"
    ),
    Kind.COPY: "Identity Dropout",
    Kind.CAST: "Cast CastLike",
    Kind.MOVE: (
        "Reshape Transpose Squeeze Unsqueeze Flatten Expand Tile Concat Split Slice Gather GatherND GatherElements "
        "Where Pad Trilu ConstantOfShape Shape Size ReorderInput ReorderOutput"
    ),
    Kind.RANDOM: "RandomNormal RandomUniform RandomNormalLike RandomUniformLike Multinomial Bernoulli",
}
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names.split()}
_NOUNS = {"MatMul": "matrix product", "Gemm": "linear layer", "LayerNormalization": "layer norm", "Softmax": "softmax"}


def kind_of(node: Any) -> Kind:
    return _KIND_OF.get(node.op_type, Kind.OTHER)


def module_of(nodes: Sequence[Any]) -> str:
    """PyTorch's exporters keep it: the older one in a node's name, as in /encoder/layer.0/output/Add."""
    for node in nodes:
        facts = {each.key: each.value for each in node.metadata_props}
        if scopes := facts.get("pkg.torch.onnx.name_scopes"):
            return str(scopes).strip("[]").replace("'", "").split(", ")[-2:][0]
        if node.name.startswith("/"):
            path = [each for each in node.name.split("/")[1:] if each]
            own = next((place for place, each in enumerate(path) if each.partition("_")[0] in _KIND_OF), len(path) - 1)
            return ".".join(path[:own])
    return ""


def _of_a_product(product: Any, nodes: Sequence[Any], arrays: Mapping[str, Array]) -> Any:
    """Returns its factors and any bias, and how to show each, if they are all that the nodes compute with."""
    floats = [name for name, array in arrays.items() if is_float(array.dtype)]
    attributes = attributes_of(product)
    weight = product.input[1]
    others = [name for name in floats if name != weight]
    if weight not in arrays or arrays[weight].ndim != 2 or attributes.get("transA") or len(others) not in (1, 2):
        return None
    if any(kind_of(each) is not Kind.MOVE and each.op_type not in ("Add", product.op_type) for each in nodes):
        return None
    x, *bias = sorted(others, key=lambda name: -arrays[name].ndim)
    terms, columns = ([1], [0]) if attributes.get("transB") else ([0], [1])
    as_matrix = Shown.grouping(arrays[weight].shape, terms, columns)
    shape = arrays[x].shape
    if shape[-1:] != as_matrix.shape[:1] or any(arrays[each].shape != as_matrix.shape[1:] for each in bias):
        return None
    leading = range(len(shape) - 1)
    shown = {x: Shown.grouping(shape, leading, [len(shape) - 1]), weight: as_matrix}
    return [x, weight, *bias], shown, Shown.grouping((*shape[:-1], as_matrix.shape[1]), leading, [len(shape) - 1])


def work_of(
    nodes: Sequence[Any],
    arrays: Mapping[str, Array],
    constants: Mapping[str, bool],
    machine: str,
    compute: Compute,
    wide: Compute,
) -> Work:
    """``machine`` has the options of the session that choose kernels."""
    rounding = [each for each in nodes if not kind_of(each).is_exact] or [nodes[-1]]
    main = rounding[0]
    names = {own: f"input {place + 1}" for place, own in enumerate(arrays)}
    operands = [own for own, array in arrays.items() if is_float(array.dtype)]
    kind = kind_of(main) if len(rounding) == 1 else Kind.OTHER
    free: Mapping[int, Mapping[str, int]] = {}
    shown: dict[str, Shown] = {}
    attributes = {name: it for name, it in attributes_of(main).items() if isinstance(it, int | float)}
    if main.op_type in ("MatMul", "Gemm") and (found := _of_a_product(main, nodes, arrays)):
        operands, own_forms, shown["0"] = found
        shown |= {names[own]: form for own, form in own_forms.items()}
        kind = Kind.SUM
        x, weight, *bias = (names[each] for each in operands)
        free = {0: {x: 0}, 1: {weight: 1, **dict.fromkeys(bias, 0)}}
    elif len(nodes) == 1 and main.op_type in ("LayerNormalization", "Softmax", "LogSoftmax"):
        rank = arrays[operands[0]].ndim
        if attributes.get("axis", -1) % rank == rank - 1:
            free = {axis: {names[operands[0]]: axis} for axis in range(rank - 1)}

    label = " and ".join(dict.fromkeys(each.op_type for each in rounding))
    places = {own: place for place, own in enumerate([*arrays, *(it for each in nodes for it in each.output)])}
    steps = [(it.domain, it.op_type, attributes_of(it), [places.get(own) for own in it.input]) for it in nodes]
    sizes = [(it.shape, it.dtype, constants[own]) for own, it in arrays.items()]
    op = f"onnx.{main.op_type}"
    operator = Operator(
        op=op,
        kind=kind,
        overload=repr([machine, steps, sizes]),
        label=label,
        family=f"onnx.{label}",
        is_addition=label == "Add",
    )
    dependence = Dependence(
        _NOUNS.get(main.op_type, "call"),
        tuple(names[each] for each in operands),
        free,
        is_product=bool(shown),
        may_have_a_formula=label not in ("Add", "Sub", "Mul"),
    )
    arguments = {name: json.dumps(it) for name, it in attributes.items()}
    return Work(operator, dependence, list(names.values()), compute, wide, arguments, shown)
