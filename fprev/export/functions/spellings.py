"""How each language spells the primitives of a routine, and whole arrays."""

from collections.abc import Mapping
from dataclasses import dataclass

from fprev.export.dialect import Spelling
from fprev.model.functions.routine import ValueKind


@dataclass(frozen=True)
class ArraySpelling:
    types: Mapping[ValueKind, str]
    #: By a primitive's name, or more narrowly by "name:kind of result", where a kind may be just "float" or "int". A
    #: conversion may add ":kind of argument". Patterns have the arguments as {0} to {2}, and the result's {type},
    #: {bits}, {last} bit and {half} of its range. A pattern's helpers follow it, after an "@".
    primitives: Mapping[str, str]
    #: Whether a float32 result must be rounded by the helper `single`.
    computes_in_float64: bool
    finite_float: Spelling  #: a float, a type
    integer: Spelling  #: an integer, a type, its bits
    table: Spelling  #: a name, the entries, a type
    entry: Spelling  #: an int32 that is no less than 0, as an index

    head: Spelling  #: a name, the parameters, a type
    procedure: Spelling  #: a name, the parameters
    scalar: Spelling  #: a parameter's name, its type
    array: Spelling  #: likewise
    filled_array: Spelling  #: likewise, for one that is written
    constant: Spelling  #: a name, a type, a value

    new_array: Spelling  #: a name, a type, a size
    freeing: Spelling | None
    lent: Spelling  #: an array, as an argument
    lent_for_writing: Spelling
    passes_lengths: bool  #: whether a plan's function takes its number of terms
    inputs: Spelling  #: declares `v`, from x, y and a bias


C = ArraySpelling(
    types={
        ValueKind.FLOAT32: "float",
        ValueKind.FLOAT64: "double",
        ValueKind.INT32: "int32_t",
        ValueKind.INT64: "int64_t",
    },
    primitives={
        "add": "{0} + {1}",
        "subtract": "{0} - {1}",
        "multiply": "{0} * {1}",
        "add:int": "({type})((u{type}){0} + (u{type}){1})",
        "subtract:int": "({type})((u{type}){0} - (u{type}){1})",
        "multiply:int": "({type})((u{type}){0} * (u{type}){1})",
        "divide": "{0} / {1}",
        "fma:float32": "fmaf({0}, {1}, {2})",
        "fma": "fma({0}, {1}, {2})",
        "sqrt:float32": "sqrtf({0})",
        "sqrt": "sqrt({0})",
        "negate": "-{0}",
        "abs": "fabs({0})",
        "rint": "rint({0})",
        "floor": "floor({0})",
        "less": "{0} < {1}",
        "less_equal": "{0} <= {1}",
        "equal": "{0} == {1}",
        "select": "{0} ? {1} : {2}",
        "and": "{0} & {1}",
        "or": "{0} | {1}",
        "xor": "{0} ^ {1}",
        "shift_left": "({type})((u{type}){0} << ({1} & {last}))",
        "shift_right": "{0} >> ({1} & {last})",
        "convert": "({type}){0}",
        "convert:float32:float64": "single({0}) @single",
        "convert:int:float": "fabs({0}) < {half}.0 ? ({type}){0} : INT{bits}_MIN",
        "reinterpret:int": "bits{bits}({0}) @bits{bits}",
        "reinterpret:float": "from_bits{bits}({0}) @from_bits{bits}",
    },
    computes_in_float64=False,
    finite_float=lambda value, type: f"{value!r}{'f' if type == 'float' else ''}",
    integer=lambda value, type, bits: f"INT{bits}_MIN" if value == -(2 ** (bits - 1)) else f"INT{bits}_C({value})",
    table="static const {2} {0}[] = {{{1}}};".format,
    entry="{}".format,
    head="{2} {0}({1})".format,
    procedure="static void {}({})".format,
    scalar="{1} {0}".format,
    array="const {1} *{0}".format,
    filled_array="{1} *{0}".format,
    constant="const {1} {0} = {2};".format,
    new_array="{1} *{0} = allocated({2}, sizeof({1})); @allocated".format,
    freeing="free({});".format,
    lent="{}".format,
    lent_for_writing="{}".format,
    passes_lengths=True,
    inputs="Inputs inputs = {{{}, {}, {}, 0}}, *v = &inputs;".format,
)

RUST = ArraySpelling(
    types={ValueKind.FLOAT32: "f32", ValueKind.FLOAT64: "f64", ValueKind.INT32: "i32", ValueKind.INT64: "i64"},
    primitives={
        "add": "{0} + {1}",
        "subtract": "{0} - {1}",
        "multiply": "{0} * {1}",
        "add:int": "{0}.wrapping_add({1})",
        "subtract:int": "{0}.wrapping_sub({1})",
        "multiply:int": "{0}.wrapping_mul({1})",
        "divide": "{0} / {1}",
        "fma": "{0}.mul_add({1}, {2})",
        "sqrt": "{0}.sqrt()",
        "negate": "-{0}",
        "abs": "{0}.abs()",
        "rint": "rint({0}.into()) as {type} @rint",
        "floor": "{0}.floor()",
        "less": "i32::from({0} < {1})",
        "less_equal": "i32::from({0} <= {1})",
        "equal": "i32::from({0} == {1})",
        "select": "if {0} != 0 {{ {1} }} else {{ {2} }}",
        "and": "{0} & {1}",
        "or": "{0} | {1}",
        "xor": "{0} ^ {1}",
        "shift_left": "{0}.wrapping_shl({1} as u32)",
        "shift_right": "{0}.wrapping_shr({1} as u32)",
        "convert": "{0} as {type}",
        "convert:int:float": "if {0}.abs() < {half}.0 {{ {0} as {type} }} else {{ {type}::MIN }}",
        "reinterpret:int": "{0}.to_bits() as {type}",
        "reinterpret:float": "{type}::from_bits({0} as u{bits})",
    },
    computes_in_float64=False,
    finite_float="{!r}_{}".format,
    integer="{}_{}".format,
    table="static {0}: &[{2}] = &[{1}];".format,
    entry="{} as usize".format,
    head="#[allow(unused)]\nfn {}({}) -> {}".format,
    procedure="#[allow(unused)]\nfn {}({})".format,
    scalar="{}: {}".format,
    array="{}: &[{}]".format,
    filled_array="{}: &mut [{}]".format,
    constant="let {}: {} = {};".format,
    new_array="let mut {} = vec![0 as {}; {}];".format,
    freeing=None,
    lent="&{}".format,
    lent_for_writing="&mut {}".format,
    passes_lengths=False,
    inputs="let v = &mut Inputs {{ x: &{}, y: &{}, bias: {}, carry: 0.0 }};".format,
)

PYTHON = ArraySpelling(
    types=dict.fromkeys(ValueKind, ""),
    primitives={
        "add": "{0} + {1}",
        "subtract": "{0} - {1}",
        "multiply": "{0} * {1}",
        "add:int": "wrapped({0} + {1}, {bits}) @wrapped",
        "subtract:int": "wrapped({0} - {1}, {bits}) @wrapped",
        "multiply:int": "wrapped({0} * {1}, {bits}) @wrapped",
        "divide": "divided({0}, {1}) @divided",
        "fma": "fma{bits}({0}, {1}, {2}) @fma{bits}",
        "sqrt": "sqrt({0}) @sqrt",
        "negate": "-{0}",
        "abs": "abs({0})",
        "rint": "whole(round, {0}) @whole",
        "floor": "whole(math.floor, {0}) @whole",
        "less": "int({0} < {1})",
        "less_equal": "int({0} <= {1})",
        "equal": "int({0} == {1})",
        "select": "{1} if {0} else {2}",
        "and": "{0} & {1}",
        "or": "{0} | {1}",
        "xor": "{0} ^ {1}",
        "shift_left": "wrapped({0} << ({1} & {last}), {bits}) @wrapped",
        "shift_right": "{0} >> ({1} & {last})",
        "convert:float": "float({0})",
        # A float cannot hold every int64, so one that is rounded keeps a last bit of 1, and is not rounded twice.
        "convert:float32:int64": "float({0} if abs({0}) < 2**53 else {0} >> 11 << 11 | ({0} % 2048 > 0) << 11)",
        "convert:int": "wrapped({0}, {bits}) @wrapped",
        "convert:int:float": "int({0}) if abs({0}) < {half} else -{half}",
        "reinterpret:int32": 'reinterpreted({0}, "f", "i") @reinterpreted',
        "reinterpret:int64": 'reinterpreted({0}, "d", "q") @reinterpreted',
        "reinterpret:float32": 'reinterpreted({0}, "i", "f") @reinterpreted',
        "reinterpret:float64": 'reinterpreted({0}, "q", "d") @reinterpreted',
    },
    computes_in_float64=True,
    finite_float="{!r}".format,
    integer="{}".format,
    table="{} = [{}]".format,
    entry="{}".format,
    head="def {}({})".format,
    procedure="def {}({})".format,
    scalar="{}".format,
    array="{}".format,
    filled_array="{}".format,
    constant="{0} = {2}".format,
    new_array="{0} = [0.0] * {2}".format,
    freeing=None,
    lent="{}".format,
    lent_for_writing="{}".format,
    passes_lengths=False,
    inputs="v = SimpleNamespace(x={}, y={}, bias={}) @SimpleNamespace".format,
)
