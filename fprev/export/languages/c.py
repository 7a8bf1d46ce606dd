"""C99."""

import math
from collections.abc import Iterable, Sequence
from typing import ClassVar

from fprev.export.dialect import Dialect, Expr, Signature, Summands, Unsupported, indented, type_of
from fprev.export.header import RUN_IT, file_of
from fprev.export.indexing import leaf_stride, least_stride, offset, start_of
from fprev.export.lowering import Expected, LoweredRule, LoweredSpec
from fprev.export.steps import HardwareSteps, narrowest
from fprev.export.templates import template
from fprev.model.numerics.formats import FLOAT32, FLOAT64, X87, Format
from fprev.model.numerics.rounding import Rounding
from fprev.model.problem.domain import Domain
from fprev.model.problem.wiring import Direction
from fprev.model.rules.rule import Rule
from fprev.model.spec.spec import Spec

_BUILD = "Build: cc -O3 -march=native this.c -lm   (never -ffast-math or -ffp-contract=fast, nor flushed subnormals)"
_EACH_LEAF = "for (long k = 0; k < K; k++)"
_NEEDS_X87 = ["#if LDBL_MANT_DIG != 64", '#error "this program needs the x87 long double"', "#endif"]


class _Headed(str):
    """A loop or an `if` on one line. Within another, it gets a line of its own."""


class C(Dialect):
    """Plans take pointers and a length. Parts read their inputs through macros."""

    runtime_file = "runtime.c.txt"
    types: ClassVar = {FLOAT32: "float", FLOAT64: "double", X87: "long double"}
    sum_types: Sequence[Format] = (FLOAT32, FLOAT64, X87)
    has_strides = True
    qualifier = "static inline"

    testing = "{} ({})".format
    counting = "for (size_t {0} = 0; {0} < {1}; {0}++)".format
    striding = "for (long {0} = 0; {0} != {3}; {0} += {2})".format
    choice = "({} ? {} : {})".format
    declare_index = "const size_t {} = {};".format
    declare_counter = "size_t {} = {};".format
    declare_sum = "{1} {0} = {2};".format
    push = "{}[count++] = {};".format
    refusal = "if (n < {} || n > {}) return NAN;  // nothing is known of other lengths".format
    length = "({})n".format
    magnitude = "fabs({})".format
    root = "sqrt((double)({}))".format
    is_finite = "isfinite({})".format
    rounding_constant = (
        "#define {0} format({1.format.precision}, {1.format.min_exponent}, {1.format.max_exponent}, "
        "{1.mode.name}, {1.flush.name}, {1.padded:d})"
    ).format
    unit_constant = (
        "static inline Unit make_{0}(void) {{\n    Unit unit;\n{1}\n    return unit;\n}}\n#define {0} make_{0}()".format
    )
    unit_field = "unit.{} = {};".format
    table = "static const int {}[] = {{{}}};".format
    local_table = "const int {}[] = {{{}}};".format
    part_head = "real {}(Inputs *v, long i)".format
    total_head = "double {}(Inputs *v)".format
    uncovered = "NAN"
    factors = "X({})".format, "Y({})".format
    scales = "SCALE_A({})".format, "SCALE_B({})".format
    bias = "v->c"
    shared_carry = "v->carry"

    def definitions(self) -> list[str]:
        return [line.replace(C.qualifier, self.qualifier) for line in super().definitions()]

    def headed(self, head: str, body: list[str]) -> list[str]:
        if len(body) != 1:
            return super().headed(head, body)
        return [head, *indented(body)] if isinstance(body[0], _Headed) else [_Headed(f"{head} {body[0]}")]

    def rounds(self, condition: str, step: int, body: list[str]) -> list[str]:
        return self.headed(f"for (; {condition}; {'i++' if step == 1 else f'i += {step}'})", body)

    def define(self, head: str, body: list[str], result: str) -> list[str]:
        return super().headed(f"{self.qualifier} {head}", [*body, self.returning(result)])

    def function(self, signature: Signature, body: list[str], result: str) -> list[str]:
        terms = signature.terms
        parameters = []
        for name in terms.names:
            parameters.append(f"const {self.types[type_of(terms.elements)]} *{name}")
            if terms.has_strides:
                parameters.append(f"size_t {name}_step")
        parameters.append("size_t n")
        if signature.extra:
            parameters.append(f"{self.types[signature.extra]} c")
        linkage = "" if signature.is_public else "static "
        head = f"{linkage}{self.types[signature.returns]} {signature.name}({', '.join(parameters)})"
        return [*super().headed(head, [*body, self.returning(result)]), ""]

    def call(self, name: str, terms: Summands, start: str = "", end: str = "", extra: Sequence[str] = ()) -> str:
        arguments = []
        for each in terms.names:
            if terms.has_strides:
                arguments += [f"{each} + {start} * {each}_step" if start else each, f"{each}_step"]
            else:
                arguments.append(f"{each} + {start}" if start else each)
        count = f"{end or 'n'} - {start}" if start else end or "n"
        return f"{name}({', '.join([*arguments, count, *extra])})"

    def planned_arguments(self, terms: Summands, domain: Domain) -> list[str]:
        is_even = all(map(leaf_stride, domain.wiring.factors))
        if type_of(terms.elements) != narrowest(self.sum_types, domain.dtypes) or not is_even:
            raise Unsupported("terms that are of another type than the inputs, or unevenly spaced")
        arrays = [f"v->{each}, v->{each}_stride" if terms.has_strides else f"v->{each}" for each in terms.names]
        return [*arrays, "K", self.bias] if domain.bias else [*arrays, "K"]

    def lanes(self, name: str, kind: Format, count: int, zero: float) -> list[str]:
        array = f"{self.types[kind]} {name}[{count}]"
        if math.copysign(1, zero) > 0:
            return [f"{array} = {{0}};"]
        return [f"{array};", *self.counted("j", count, [self.assign(f"{name}[j]", self.literal(zero, kind))])]

    def collecting(
        self, block: Expr, most: str, outer: str, extra: Sequence[str], result: Format
    ) -> tuple[list[str], str, list[str]]:
        kind = self.types[type_of(block.rounding)]
        allocation = f"{kind} *totals = ({kind} *){self.helper('calloc', most, 'sizeof *totals')};"
        total = f"const {self.types[result]} total = {outer}({', '.join(['totals', 'count', *extra])});"
        before = [allocation, "if (!totals) abort();", "size_t count = 0;"]
        return before, self.push("totals", block.text), [total, "free(totals);"]

    def fusing(self, filling: list[str], width: int, run: int, constants: Sequence[str]) -> list[str]:
        count = self.helper("in_runs", "group", "count", run) if run > 1 else "count"
        total = self.assign("s", self.helper("fuse", "group", count, *constants))
        return ["{", *indented([f"Term group[{width}];", "int count = 0;", *filling, total]), "}"]

    def least(self, a: str, b: str) -> str:
        return self.helper("smaller", a, b)

    def element(self, terms: Summands, name: str, index: str) -> str:
        return f"{name}[({index}) * {name}_step]" if terms.has_strides else f"{name}[{index}]"

    def literal(self, value: float, kind: Format) -> str:
        return (repr(value) if float(value).is_integer() else value.hex()) + ("f" if kind == FLOAT32 else "")

    def cast(self, value: Expr, kind: Format) -> Expr:
        return Expr(f"({self.types[kind]}){value.enclosed}", Rounding(kind))

    def fma(self, x: str, y: str, addend: str, kind: Format) -> str:
        return self.helper("fmaf" if kind == FLOAT32 else "fma", x, y, addend)

    def converted(self, value: str, kind: Format) -> str:
        return f"({self.types[kind]})({value})"


def _prelude(includes: Iterable[str]) -> list[str]:
    """The headers, and what makes the compiler keep each rounding, or else refuse the file."""
    return [*(f"#include <{each}>" for each in includes), "", *template("ieee.c.txt", {}), ""]


def _self_test(recorded: list[Expected], factors: list[str], scales: list[str], **values: object) -> list[str]:
    """It packs the factors and the scales of each leaf `k` in `x`, one array after another."""
    special = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}
    rows = [f"{{{it.n}, {it.seed}, {it.row}, {it.column}, {special.get(it.bits, it.bits)}}}," for it in recorded]
    packing = [f"x[{number} * n + k] = {each};" for number, each in enumerate(factors)]
    packing += [f"x[{number} * n + k / SPAN] = {each};" for number, each in enumerate(scales, 2)]
    return template("test.c.txt", {"recordings": rows, "packed": 2 + len(scales), "packing": packing, **values})


def of_rule(rule: Rule) -> str:
    dialect = C()
    lowered = LoweredRule(rule, dialect)
    types = [f"typedef {dialect.types[type_of(lowered.terms.elements)]} input;"]
    evaluate = f"{lowered.name}({'x, x + n' if rule.domain.has_products else 'x'}, n)"
    test = _self_test(lowered.recorded, lowered.samples, [], types=types, inputs=[], evaluate=evaluate)
    prelude = _prelude(["float.h", "math.h", "stdlib.h" if "calloc" in dialect.needs else "stddef.h"])
    usage = [_BUILD, f"{RUN_IT} -DFPREV_NO_MAIN leaves that out."]
    return file_of(rule, usage, dialect.comment, [*prelude, *dialect.definitions(), *lowered.lines, *test])


def of_spec(spec: Spec) -> str:
    return CProgram(spec, C()).source(_BUILD, "output(&v, row, column)")


class CProgram(LoweredSpec):
    """The file of a spec. An output reads its terms in place, unless they must be gathered through tables."""

    steps: HardwareSteps

    def __init__(self, spec: Spec, dialect: C) -> None:
        super().__init__(spec, dialect)
        self._wiring = self.plain.wiring
        if self._wiring.scales and not all(map(leaf_stride, self._wiring.factors)):
            raise Unsupported("scales where several axes are summed")
        self.values |= {
            "qualifier": dialect.qualifier,
            "parameters": ", ".join(f"const input *{name}" for name in self.domain.operand_names),
            "inputs": self._inputs(),
            "dispatch": self.write_totals(),
        }

    def source(self, build: str, evaluate: str, more_usage: Sequence[str] = (), more_code: Sequence[str] = ()) -> str:
        """``evaluate`` is how the self-test computes an output."""
        types, steps = self.dialect.types, self.steps
        usage = [
            build,
            f"{RUN_IT} With -DFPREV_NO_MAIN, call fprev_replay:",
            f"its arrays are in C order, the operands as {types[steps.input]} and the result as double.",
        ]
        if not self.spec.exact:
            usage.append("It returns the number of outputs that it refuses, and leaves as NaN.")
        declarations = [
            *_prelude(["float.h", "math.h", "stdint.h", "stdio.h", "stdlib.h"]),
            *(_NEEDS_X87 if steps.real == X87 else []),
            "enum {{ M = {rows}, K = {length}, N = {columns} }};".format_map(self.values),
            f"typedef {types[steps.input]} input;",
            f"typedef {types[steps.real]} real;",
            *self._declarations(),
            "",
        ]
        return self.file([*usage, *more_usage], declarations, [*self._replay(), *more_code, *self._test(evaluate)])

    def _declarations(self) -> list[str]:
        """`Inputs`, and the macros through which parts read them."""
        fields = "const input *x, *y; long x_stride, y_stride; input c; real carry;"
        macros = []
        for name, port in zip("xy", self._wiring.factors, strict=False):
            at = f"(k) * v->{name}_stride"
            if not leaf_stride(port):  # then only the self-test, which packs the terms, gives a stride
                at = f"v->{name}_stride ? (k) : {offset(port, '/', [Direction.LEAF], leaf='(k)')}"
            macros.append(f"#define {name.upper()}(k) v->{name}[{at}]")
        if self._wiring.scales:
            fields += " const input *scale_a, *scale_b; long a_stride, b_stride;"
            macros.append(f"#define SPAN {self.values['span']}  // terms that share a scale")
            macros += [f"#define SCALE_{it.upper()}(k) v->scale_{it}[(k) / SPAN * v->{it}_stride]" for it in "ab"]
        struct = ["// What one output is made of.", f"typedef struct {{ {fields} }} Inputs;"]
        return struct + macros if self.has_parts else struct

    def _inputs(self) -> list[str]:
        """Statements that leave the inputs of one output in `v`."""
        bias = self.indexing.bias(self.read)
        if not self.indexing.ports:
            factors = [f"terms[{number} * K + k] = {it};" for number, it in enumerate(self.indexing.factors(self.read))]
            return [*self.dialect.headed(_EACH_LEAF, factors), f"Inputs v = {{terms, terms + K, 1, 1, {bias}, 0}};"]
        x, y = self._wiring.factors[0], self._wiring.factors[-1]
        fields = [f"{port.name} + {start_of(port)}" for port in (x, y)]
        fields += [str(leaf_stride(x)), str(leaf_stride(y)), bias, "0"]
        fields += [f"{port.name} + {start_of(port)}" for port in self._wiring.scales]
        fields += [str(least_stride(port)) for port in self._wiring.scales]
        return [f"Inputs v = {{{', '.join(fields)}}};"]

    def _excepts(self) -> list[str]:
        """The function that says whether a partial spec excepts an input."""
        once: list[str] = [] if self.plain.has_products else ["note_size(&y, 1);"]
        each_output = []
        if self.indexing.ports:
            for name, port in (*zip("xy", self._wiring.factors, strict=False), ("bias", self._wiring.bias)):
                if port:
                    once.append(
                        f"for (long i = 0; i < {math.prod(port.shape)}; i++) note_size(&{name}, {port.name}[i]);"
                    )
        else:
            factors = zip("xy", self.indexing.factors(self.read), strict=False)
            each_output += self.dialect.headed(_EACH_LEAF, [f"note_size(&{name}, {it});" for name, it in factors])
            each_output.append(f"note_size(&bias, {self.indexing.bias(self.read)});")
        values = {
            "once": once,
            "each_output": each_output + self.classifying(),
            "covered": " || ".join(f"number == {number}" for number in self.claim.programs),
            "tests": self.exceptions("return 1;  // {}"),
        }
        return template("excepts.c.txt", self.values | values)

    def _replay(self) -> list[str]:
        opening, ending = [], []
        if not self.indexing.ports:
            opening += ["input *terms = (input *)calloc(2 * K, sizeof(input));", "if (!terms) abort();"]
            ending.append("free(terms);")
        values = {"returns": "void", "excepts": [], "opening": opening, "ending": ending}
        if not self.spec.exact:
            values |= {"returns": "long", "excepts": self._excepts()}
            ending.append(f"if (!fprev_excepts({self.values['names']}, result)) return {(~self.claim.covered).sum()};")
            ending += ["for (long i = 0; i < (long)M * N; i++) result[i] = NAN;", "return (long)M * N;"]
        return template("replay.c.txt", self.values | values)

    def _test(self, evaluate: str) -> list[str]:
        indexing, sample = self.indexing, self.indexing.sample
        scales = indexing.scales(sample)
        packed_scales = ", x + 2 * n, x + 3 * n, 1, 1" if scales else ""
        inputs = f"Inputs v = {{x, x + n, 1, 1, {indexing.bias(sample)}, 0{packed_scales}}};"
        return _self_test(self.recorded, indexing.factors(sample), scales, types=[], inputs=inputs, evaluate=evaluate)
