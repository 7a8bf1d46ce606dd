"""C99. It uses the processor's own operations where they round as the spec does, and small helpers elsewhere.

Supported: any format up to 51 bits in any mode, and float64 and x87 to nearest.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from fprev.export.expressions import block_stride, exception_tests, leaf_stride, offset
from fprev.export.plans.dialect import Dialect, Terms, Unsupported, indented, type_of
from fprev.export.plans.languages import C, c_format
from fprev.export.templates import C_BUILD, c_literal, c_prelude, helpers, kind_tests, template
from fprev.export.writer import Leaf, Operand, Writer
from fprev.model.numerics.formats import FLOAT32, FLOAT64, X87, Format
from fprev.model.numerics.rounding import Flush, Mode, Rounding
from fprev.model.problem.wiring import Direction, Port
from fprev.model.spec.spec import Spec
from fprev.model.summation.arithmetic import Arithmetic, Carry, Scaling, Step, Unit

_MOST_EMULATED_BITS = 51  # rounding to odd in a double needs two bits to spare
_NEEDS_X87 = '#if LDBL_MANT_DIG != 64\n#error "this program needs the x87 long double"\n#endif'
_REFUSING = """
    if (!fprev_excepts({}, result)) return {};
    for (long i = 0; i < (long)M * N; i++) result[i] = NAN;
    return (long)M * N;"""
_FLUSHED_DOUBLE = Rounding(FLOAT64, flush=Flush.AFTER_ROUNDING)


class CWriter(Writer):
    language = "C"
    comment = "//"
    inputs = ("X({})", "Y({})", "v->c")
    scale_inputs = ("SCALE_A({})", "SCALE_B({})")
    dialect: type[Dialect] | None = C
    divide = "/"
    shared_carry = "v->carry"
    qualifier = "static inline"
    types: ClassVar[dict[Format, str]] = {FLOAT32: "float", FLOAT64: "double", X87: "long double"}

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        steps = [step for each in self.claim.arithmetics for step in each.steps]
        used = [each.format for step in steps for each in step.roundings]
        if any(step.plus_zero and each.mode is Mode.DOWN for step in steps for each in step.roundings[:1]):
            raise self.unsupported("a start from +0 when rounding downward; export to Python instead")
        scales = [each for step in steps for each in step.scales]
        used += [each.format for scale in scales for each in scale.roundings]
        if fused := [each for each in scales if not each.roundings]:
            is_narrow = all(map(FLOAT32.holds, [*used, *self.domain.dtypes]))
            if not is_narrow or any(float(np.float32(each.constant)) != each.constant for each in fused):
                raise self.unsupported("a fused scaling that is wider than float32; export to Python instead")
            used.append(FLOAT64)  # which holds the product until it is added
        self._real = self._type_for([*used, *self.domain.dtypes])
        self._input = self._type_for(self.domain.dtypes)
        #: Whether a double holds any product exactly.
        self._narrow = not self.domain.has_products or all(FLOAT32.holds(each) for each in self.domain.factor_dtypes)

    def _type_for(self, formats: Sequence[Format]) -> Format:
        for candidate in self.types:
            if all(candidate.holds(format) for format in formats):
                return candidate
        raise self.unsupported(f"{max(formats, key=lambda format: format.precision)}; export to Python instead")

    def usage(self) -> list[str]:
        return [C_BUILD, *self.calling()]

    def calling(self) -> list[str]:
        lines = [
            "Run it to test it against results recorded from the target. With -DFPREV_NO_MAIN, call fprev_replay:",
            f"its arrays are in C order, the operands as {self.types[self._input]} and the result as double.",
        ]
        return (
            lines
            if self.spec.exact
            else [*lines, "It returns the number of outputs that it refuses, and leaves as NaN."]
        )

    def function(self, name: str, body: list[str], result: str) -> list[str]:
        signature = f"real {name}(Inputs *v, long i)" if result == "s" else f"double {name}(Inputs *v)"
        if len(body) == 1 and body[0].startswith("real s = "):
            body, result = [], body[0].removeprefix("real s = ").removesuffix(";")
        return [f"{self.qualifier} {signature} {{", *indented([*body, f"return {result};"]), "}"]

    def loop(self, counter: str, count: int, stride: int, body: list[str]) -> list[str]:
        head = f"for (long {counter} = 0; {counter} != {count * stride}; {counter} += {stride})"
        return [f"{head} {body[0]}"] if len(body) == 1 else [f"{head} {{", *indented(body), "}"]

    def assign(self, variable: str, value: str, declare: bool = False) -> str:
        return f"{'real ' if declare else ''}{variable} = {value};"

    def call_part(self, name: str, index: str) -> str:
        return f"{name}(v, {index})"

    def call_planned(self, name: str, terms: Terms) -> str:
        if type_of(terms.elements) != self._input or not all(map(leaf_stride, self.domain.wiring.factors)):
            raise Unsupported("terms that are of another type than the inputs, or unevenly spaced")
        arrays = (f"v->{each}" + f", v->{each}_stride" * terms.has_strides for each in terms.names)
        return f"{name}({', '.join(arrays)}, K{', v->c' * bool(self.domain.bias)})"

    def _emulated(self, rounding: Rounding) -> str:
        if rounding.format.precision > _MOST_EMULATED_BITS or not FLOAT64.holds(rounding.format) or self._real == X87:
            raise self.unsupported(f"this use of {rounding.format}, rounded {rounding.mode}; export to Python instead")
        return self.rounding_name(rounding)

    def rounded(self, value: str, roundings: Sequence[Rounding]) -> str:
        for rounding in roundings:
            if rounding.plus_zero:
                value, rounding = f"({value}) + 0", replace(rounding, plus_zero=False)
            if rounding.format in self.types and rounding == Rounding(rounding.format):
                value = f"({self.types[rounding.format]})({value})"
            else:
                name = self.rounding_name(rounding) if rounding.format == FLOAT64 else self._emulated(rounding)
                value = f"round_to({value}, {name})"
        return value

    def _is_fused(self, operand: Operand) -> bool:
        return isinstance(operand, Leaf) and len(self.factors(operand)) == 2 and not operand.step.roundings

    def _adds_zero(self, leaf: Leaf) -> bool:
        return leaf.step.plus_zero or any(each.padded for each in leaf.step.factors)

    def value(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        return self.scaled(self._unscaled(operand), operand.step.scales_of(None), operand.index)

    def _unscaled(self, operand: Leaf) -> str:
        factors, step = self.factors(operand), operand.step
        if len(factors) == 1 or self._narrow:
            exact = factors[0] if len(factors) == 1 else f"(double){factors[0]} * {factors[1]}"
            exact = " * ".join([exact, *self.block_scales(operand)])
            for factor, rounding in zip(factors, step.factors, strict=False):
                exact = f"({exact} + {factor} * 0.0)" if rounding.padded else exact
            return self.rounded(f"({exact} + 0.0)" if step.plus_zero else exact, step.roundings)
        if self._adds_zero(operand) and not step.plus_zero:
            raise self.unsupported("padded float64 factors; export to Python instead")
        if step.roundings[:1] == (Rounding(X87),):
            return self.rounded(
                f"((long double){factors[0]} * {factors[1]}{' + 0.0' if step.plus_zero else ''})", step.roundings[1:]
            )
        if step.roundings[:1] == (Rounding(FLOAT64),) and not step.plus_zero:
            return self.rounded(f"({factors[0]} * {factors[1]})", step.roundings[1:])
        return self.rounded(
            self._fma64(factors, "0.0" if step.plus_zero else "-0.0", step.roundings), step.roundings[1:]
        )

    def _fma64(self, factors: list[str], addend: str, roundings: Sequence[Rounding]) -> str:
        if not roundings or roundings[0] not in (Rounding(FLOAT64), _FLUSHED_DOUBLE):
            raise self.unsupported(
                "float64 products that are not rounded or fused to nearest; export to Python instead"
            )
        return f"{'fma_flushed' if roundings[0] == _FLUSHED_DOUBLE else 'fma'}({', '.join(factors)}, {addend})"

    def add(self, step: Step, a: Operand, b: Operand) -> str:
        rounding = step.roundings[0]
        other, product = (b, a) if self._is_fused(a) else (a, b)
        first = f"({self.value(other)} + 0)" if step.plus_zero else self.value(other)
        native = rounding == Rounding(self._real)
        if rounding == Rounding(FLOAT32) and not native and step in self.plain_additions:
            if not self._is_fused(product):
                return f"(float)({first}) + (float)({self.value(product)})"
            if isinstance(product, Leaf) and not (self._is_fused(other) or self._adds_zero(product)):
                return f"fmaf({', '.join(self.factors(product))}, (float)({first}))"
        if isinstance(product, Leaf) and self._is_fused(product):
            if not self._narrow and not self._adds_zero(product):
                return self._fma64(self.factors(product), first, step.roundings)
            if native and self._real == FLOAT32:
                if not (self._is_fused(other) or self._adds_zero(product) or self.domain.block):
                    return f"fmaf({', '.join(self.factors(product))}, {first})"
                native = False
        second = self.value(product)
        if native:
            return f"{self._as_real(first)} + {self._as_real(second)}"
        if rounding == _FLUSHED_DOUBLE and self._real == FLOAT64:
            return self.rounded(f"(double)({first}) + {second}", [rounding])
        return f"add_to({first}, {second}, {self._emulated(rounding)})"

    def _as_real(self, value: str) -> str:
        """A cast, wherever C would otherwise add in another type."""
        typed = re.match(r"-?(s|carry|running|term|given)$|(class\d+_)?part", value) or (
            value.startswith("X(") and self._real == self._input
        )
        return value if typed else f"(real)({value})"

    def add_compensated(self, step: Step, a: Operand, b: Operand) -> list[str]:
        if not self._narrow and (self._is_fused(a) or self._is_fused(b)):
            raise self.unsupported("compensated sums of fused float64 products; export to Python instead")
        plain, exact = (
            Step(step.roundings[:1]),
            {name for name, each in (("running", a), ("given", b)) if self._is_fused(each)},
        )

        def plus(first: str, second: str) -> str:
            """An unrounded product is a double, which the processor's own addition might round first."""
            if any(name in first + second for name in exact):
                return f"add_to({first}, {second}, {self._emulated(step.roundings[0])})"
            return self.add(plain, first, second)

        body = [
            f"{'double' if 'running' in exact else 'real'} running = {self.value(a)};",
            f"{'double' if 'given' in exact else 'real'} given = {self.value(b)};",
            f"real term = {plus('given', '-carry')};",
            f"s = {plus('(running + 0)' if step.plus_zero else 'running', 'term')};",
            f"carry = {plus('s', '-running')};",
            f"carry = {plus('carry', '-term')};",
            "if (!isfinite(carry)) carry = 0;",
        ]
        if step.carry is Carry.SETTLED:
            body.append(f"s = {plus('s', '-carry')};")
        return ["{", *indented(body), "}"]

    def fused_term(self, step: Step, operand: Operand) -> str:
        assert step.unit
        if isinstance(operand, str) or operand.is_bias:
            return f"group[n++] = term({self.value(operand)}, {step.roundings[0].format.min_exponent}, -1);"
        if step.unit.normalises_products and step.unit.run == 1:
            return f"group[n++] = term({self.value(operand)}, -900, {operand.index});"
        exponent = self.product_exponent(step.unit, operand, -900)
        return f"group[n++] = product({self.value(operand)}, {exponent}, {operand.index});"

    def fuse(self, step: Step, terms: list[str], width: int) -> list[str]:
        assert step.unit
        zero = ["group[n++] = term(0, 0, -1);"] if step.plus_zero else []
        count = f"in_runs(group, n, {step.unit.run})" if step.unit.run > 1 else "n"
        total = f"s = fuse(group, {count}, {self.unit_name(step.unit)}, {self._emulated(step.roundings[0])});"
        return ["{", *indented([f"Term group[{width + step.plus_zero}];", "int n = 0;", *zero, *terms, total]), "}"]

    def finish(self, arithmetic: Arithmetic, total: str) -> str:
        finish = arithmetic.finish
        total = f"({total} + 0)" if finish.plus_zero else total
        if finish.scaling is Scaling.NONE:
            total = self.rounded(total, finish.roundings)
        else:
            total = self.times(total, finish.constant.hex(), finish.scaling is Scaling.DIVIDE, finish.roundings)
        return self.rounded(f"sqrt((double)({total}))", finish.root) if finish.root else total

    def times(self, value: str, by: str, divides: bool, roundings: Sequence[Rounding]) -> str:
        if not roundings:
            return f"((double){value} * {by})"
        first, *later = roundings
        plain = replace(first, plus_zero=False)
        if plain.format == FLOAT64 and self._real != X87 and (plain == Rounding(FLOAT64) or divides):
            result = self.rounded(f"(double){value} {'/' if divides else '*'} {by}", [plain])
        elif plain == _FLUSHED_DOUBLE:
            result = self._fma64([value, by], "-0.0", [plain])
        else:
            result = f"{'divide_to' if divides else 'multiply_to'}({value}, {by}, {self._emulated(plain)})"
        if first.plus_zero:  # only an exact zero is changed, not one that has underflowed
            result = f"(({value}) == 0 || ({by}) == 0 ? {result} + 0 : {result})"
        return self.rounded(result, later)

    def literal(self, constant: float) -> str:
        return constant.hex()

    def _constants(self) -> list[str]:
        lines = [c_format(name, each) for each, name in self.roundings.items()]
        for unit, name in self.units.items():
            lines += [
                f"{self.qualifier} Unit make_{name.lower()}(void) {{",
                *indented(["Unit unit;", *_unit_fields(unit), "return unit;"]),
                "}",
            ]
            lines.append(f"#define {name} make_{name.lower()}()")
        return lines

    def _define(self, signature: str, body: list[str]) -> list[str]:
        return [f"{self.qualifier} {signature} {{", *indented(body), "}"]

    def _dispatch(self) -> list[str]:
        outputs, signature = self.spec.outputs, "double output(Inputs *v, long row, long column)"
        if not self.has_classes:
            return self._define(signature, ["(void)row, (void)column;", "return total(v);"])
        table = ", ".join("{" + ", ".join(map(str, row)) + "}" for row in outputs.table.tolist())
        body = [f"const int classes[][{outputs.table.shape[1]}] = {{{table}}};", "int row_kind = 0, column_kind = 0;"]
        for variable, kinds in (("row", outputs.row_kinds), ("column", outputs.column_kinds)):
            body += [f"if ({test}) {variable}_kind = {kind};" for test, kind in kind_tests(kinds, variable, "&&")]
        body += ["(void)row, (void)column;", "return classes[row_kind][column_kind];"]
        cases = [f"case {number}: return class{number}_total(v);" for number in self.classes]
        switch = ["switch (class_of(row, column)) {", *indented([*cases, "default: return NAN;"]), "}"]
        return self._define("int class_of(long row, long column)", body) + self._define(signature, switch)

    def _excepts(self) -> str:
        """For a partial spec: the function that says whether it excepts an input."""
        if self.spec.exact:
            return ""
        tests = exception_tests(self.claim, "&&", "||")
        covered = " || ".join(f"class_of(row, column) == {number}" for number in self.classes)
        notes = self.size_notes()
        values = self.entry_values() | {
            "notes": "\n    ".join(notes if self.domain.has_products else [*notes, "note_size(&y, 1);"]),
            "covered": "1" if self.claim.covers_all else covered,
            "tests": "".join(f"\n    if ({test}) return 1;  // {kind}" for kind, test in tests.items()),
        }
        return template("excepts.c.txt", values)

    def size_notes(self) -> list[str]:
        wiring = self.domain.wiring
        return [
            f"for (long i = 0; i < {math.prod(port.shape)}; i++) note_size(&{name}, {port.name}[i]);"
            for name, port in (*zip("xy", wiring.factors, strict=False), ("bias", wiring.bias))
            if port
        ]

    def entry_values(self) -> dict[str, object]:
        wiring, values, exact = self.domain.wiring, self.template_values(), self.spec.exact
        names = self.spec.domain.operand_names
        pointers = [f"{it.name} + {offset(it, '/', (Direction.ROW, Direction.COLUMN))}" for it in wiring.factors]
        strides = [str(leaf_stride(port)) for port in wiring.factors]
        bias = f"c[{values['bias_index']}]" if wiring.bias else "0"
        rows = [
            f"    {{{seed}, {row}, {column}, {c_literal(value)}}},"
            for seed, row, column, value in self.recorded_cells()
        ]
        scales = [f"{it.name} + {offset(it, '/', (Direction.ROW, Direction.COLUMN))}" for it in wiring.scales]
        scales += [str(block_stride(port)) for port in wiring.scales]
        samples = [f"y[{number} * K + k / SPAN] = fabs({each});" for number, each in enumerate(self.scale_samples(), 1)]
        return values | {
            "packed": 2 + len(samples),
            "scale_samples": "".join(f"\n            {each}" for each in samples),
            "packed_scales": ", y + K, y + 2 * K, 1, 1" if samples else "",
            "scales_on_device": ", v.scale_a = factors + 2 * K, v.scale_b = factors + 3 * K" if samples else "",
            "parameters": ", ".join(f"const input *{name}" for name in names),
            "inputs": ", ".join([*[*pointers, "0"][:2], *[*strides, "0"][:2], bias, "0", *scales]),
            "result_index": offset(wiring.result, "/"),
            "returns": "void" if exact else "long",
            "after": "" if exact else _REFUSING.format(", ".join(names), (~self.claim.covered).sum()),
            "recordings": "\n".join(rows),
        }

    def _element_macro(self, name: str, port: Port) -> str:
        """The self-test packs each output's terms, whatever the wiring, and gives a stride of 1."""
        at = f"(k) * v->{name}_stride"
        if not leaf_stride(port):
            at = f"v->{name}_stride ? (k) : " + offset(port, "/", [Direction.LEAF]).replace("k", "(k)")
        return f"#define {name.upper()}(k) v->{name}[{at}]"

    def declarations(self, code: str) -> list[str]:
        wiring, fields = self.domain.wiring, "const input *x, *y; long x_stride, y_stride; input c; real carry;"
        macros = [self._element_macro("x", wiring.factors[0]), self._element_macro("y", wiring.factors[-1])]
        macros = [each for name, each in zip("XY", macros, strict=True) if f"{name}(" in code]
        if wiring.scales:
            if not all(map(leaf_stride, wiring.factors)):
                raise self.unsupported("scales where several axes are summed; export to Python instead")
            fields += " const input *scale_a, *scale_b; long a_stride, b_stride;"
            macros.append(f"#define SPAN {wiring.scale_spans[Direction.LEAF]}  // terms that share a scale")
            macros += [f"#define SCALE_{it.upper()}(k) v->scale_{it}[(k) / SPAN * v->{it}_stride]" for it in "ab"]
        return ["// What one output is made of.", f"typedef struct {{ {fields} }} Inputs;", "\n".join(macros) + "\n"]

    def entry(self) -> str:
        return self.host_code("output(&v, row, column)")

    def host_code(self, evaluate: str) -> str:
        values = self.entry_values() | {"evaluate": evaluate}
        return template("entry.c.txt", values | {"main": self.self_test(values)})

    def self_test(self, values: dict[str, object]) -> str:
        return template("self_test.c.txt", values)

    def assemble(self, functions: list[str]) -> str:
        values, code = self.template_values(), "\n".join([*functions, *self._dispatch()])
        constants = "\n".join(self._constants())
        prelude = [
            c_prelude(["float.h", "math.h", "stdint.h", "stdio.h", "stdlib.h"]),
            _NEEDS_X87 if self._real == X87 else "",
            f"enum {{ M = {values['rows']}, K = {values['length']}, N = {values['columns']} }};",
            f"typedef {self.types[self._input]} input;\ntypedef {self.types[self._real]} real;",
            *self.declarations(code),
        ]
        runtime = helpers(C.runtime_file, constants + code).replace("static inline", self.qualifier)
        return "\n".join(
            filter(
                None, [*prelude, runtime, constants and f"{constants}\n", f"{code}\n", self._excepts(), self.entry()]
            )
        )


def _unit_fields(unit: Unit) -> list[str]:
    late = unit.late
    fields = {
        "alignment": unit.alignment,
        "mode": unit.mode.name,
        "floor": -900 if unit.floor is None else unit.floor,
        "overflows_to_infinity": int(unit.overflows_to_infinity),
        "product_limit": 900 if unit.product_limit is None else unit.product_limit,
        "odd_even_mode": unit.odd_even.name if unit.odd_even else "NONE",
        "late_mode": late.mode.name if late else "NONE",
        "sum_bits": late.sum_bits if late else 0,
        "accumulator_bits": late.accumulator_bits if late else 0,
        "drops_beyond": 9999 if late is None or late.drops_beyond is None else late.drops_beyond,
    }
    return [f"unit.{name} = {value};" for name, value in fields.items()]
