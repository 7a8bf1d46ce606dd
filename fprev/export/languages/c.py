"""C99."""

import math
from collections.abc import Iterable, Sequence
from typing import ClassVar

from fprev.export.dialect import (
    Compiled,
    Signature,
    Terms,
    Unsupported,
    Value,
    Visibility,
    indented,
    type_of,
    unit_fields,
)
from fprev.export.header import RUN_IT, file_of
from fprev.export.lowering import LoweredRule, LoweredSpec, Recorded
from fprev.export.reading import leaf_stride, least_stride, offset, start_of
from fprev.export.steps import HardwareSteps, narrowest
from fprev.export.templates import template
from fprev.model.numerics.formats import FLOAT32, FLOAT64, X87, Format
from fprev.model.numerics.rounding import Rounding
from fprev.model.problem.domain import Domain
from fprev.model.problem.wiring import Direction
from fprev.model.rules.rule import Rule
from fprev.model.spec.spec import Spec, claim_of
from fprev.model.summation.arithmetic import Unit

_BUILD = "Build: cc -O3 -march=native this.c -lm   (never -ffast-math or -ffp-contract=fast, nor flushed subnormals)"
_NEEDS_X87 = ["#if LDBL_MANT_DIG != 64", '#error "this program needs the x87 long double"', "#endif"]


class _Headed(str):
    """A loop or an `if` on one line. Within another, it gets a line of its own."""


def _headed(head: str, body: list[str]) -> list[str]:
    if len(body) != 1:
        return [f"{head} {{", *indented(body), "}"]
    return [head, *indented(body)] if isinstance(body[0], _Headed) else [_Headed(f"{head} {body[0]}")]


class C(Compiled):
    runtime_file = "runtime.c.txt"
    types: ClassVar[dict[Format, str]] = {FLOAT32: "float", FLOAT64: "double", X87: "long double"}
    sum_types: tuple[Format, ...] = (FLOAT32, FLOAT64, X87)
    has_strides = True
    factors = ("X({})", "Y({})")
    scales = ("SCALE_A({})", "SCALE_B({})")
    bias = "v->c"
    shared_carry = "v->carry"
    qualifier = "static inline"

    def definitions(self) -> list[str]:
        return [line.replace(C.qualifier, self.qualifier) for line in super().definitions()]

    def define(self, head: str, body: list[str]) -> list[str]:
        return [f"{self.qualifier} {head} {{", *indented(body), "}"]

    def rounding_constant(self, name: str, rounding: Rounding) -> str:
        format = rounding.format
        fields = f"{format.precision}, {format.min_exponent}, {format.max_exponent}"
        return f"#define {name} format({fields}, {rounding.mode.name}, {rounding.flush.name}, {int(rounding.padded)})"

    def unit_constant(self, name: str, unit: Unit) -> str:
        fields = [f"unit.{field} = {value};" for field, value in unit_fields(unit).items()]
        maker = self.define(f"Unit make_{name.lower()}(void)", ["Unit unit;", *fields, "return unit;"])
        return "\n".join([*maker, f"#define {name} make_{name.lower()}()"])

    def block(self, keyword: str, condition: str, body: list[str]) -> list[str]:
        return _headed(f"{keyword} ({condition})", body)

    def counted(self, counter: str, times: int, body: list[str]) -> list[str]:
        return _headed(f"for (size_t {counter} = 0; {counter} < {times}; {counter}++)", body)

    def declare_index(self, name: str, value: str, changes: bool = False) -> str:
        return f"{'' if changes else 'const '}size_t {name} = {value};"

    def choice(self, condition: str, then: str, otherwise: str) -> str:
        return f"({condition} ? {then} : {otherwise})"

    def least(self, a: str, b: str) -> str:
        return self.helper("smaller", a, b)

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
        linkage = "" if signature.visibility is Visibility.PUBLIC else "static "
        head = f"{linkage}{self.types[signature.returns]} {signature.name}({', '.join(parameters)}) {{"
        return [head, *indented([*body, self.returning(result)]), "}", ""]

    def call(self, name: str, terms: Terms, start: str | None, end: str | None, extra: Sequence[str] = ()) -> str:
        arguments = []
        for each in terms.names:
            if terms.has_strides:
                arguments += [f"{each} + {start} * {each}_step" if start else each, f"{each}_step"]
            else:
                arguments.append(f"{each} + {start}" if start else each)
        count = f"{end or 'n'} - {start}" if start else end or "n"
        return f"{name}({', '.join([*arguments, count, *extra])})"

    def declare_sum(self, name: str, kind: Format, value: str) -> str:
        return f"{self.types[kind]} {name} = {value};"

    def declare_lanes(self, name: str, kind: Format, count: int, zero: float) -> list[str]:
        array = f"{self.types[kind]} {name}[{count}]"
        if math.copysign(1, zero) > 0:
            return [f"{array} = {{0}};"]
        return [f"{array};", *self.counted("j", count, [self.assign(f"{name}[j]", self.literal(zero, kind))])]

    def collecting(
        self, block: Value, most: str, outer: str, extra: Sequence[str], result: Format
    ) -> tuple[list[str], str, list[str]]:
        kind = self.types[type_of(block.rounding)]
        allocation = f"{kind} *totals = ({kind} *){self.helper('calloc', most, 'sizeof *totals')};"
        total = f"const {self.types[result]} total = {outer}({', '.join(['totals', 'count', *extra])});"
        before = [allocation, "if (!totals) abort();", "size_t count = 0;"]
        return before, f"totals[count++] = {block.text};", [total, "free(totals);"]

    def refusal(self, first: int, last: int) -> list[str]:
        return [f"if (n < {first} || n > {last}) return NAN;  // nothing is known of other lengths"]

    def rounds(self, condition: str, step: int, body: list[str]) -> list[str]:
        return _headed(f"for (; {condition}; {'i++' if step == 1 else f'i += {step}'})", body)

    def element(self, terms: Terms, name: str, index: str) -> str:
        return f"{name}[({index}) * {name}_step]" if terms.has_strides else f"{name}[{index}]"

    def cast(self, value: Value, kind: Format) -> Value:
        return Value(f"({self.types[kind]}){value.enclosed}", Rounding(kind))

    def literal(self, value: float, kind: Format) -> str:
        return (repr(value) if float(value).is_integer() else value.hex()) + ("f" if kind == FLOAT32 else "")

    def length(self, kind: Format) -> str:
        return f"({self.types[kind]})n"

    def fma(self, x: Value, y: Value, addend: Value, kind: Format) -> str:
        return self.helper("fmaf" if kind == FLOAT32 else "fma", x.text, y.text, addend.text)

    def part(self, name: str, body: list[str], result: str) -> list[str]:
        return self.define(f"real {name}(Inputs *v, long i)", [*body, self.returning(result)])

    def total(self, name: str, result: str) -> list[str]:
        return self.define(f"double {name}(Inputs *v)", [self.returning(result)])

    def planned_arguments(self, terms: Terms, domain: Domain) -> list[str]:
        if type_of(terms.elements) != narrowest(self.sum_types, domain.dtypes):
            raise Unsupported("terms that are of another type than the inputs")
        if not all(map(leaf_stride, domain.wiring.factors)):
            raise Unsupported("terms that are unevenly spaced")
        arrays = [f"v->{each}, v->{each}_stride" if terms.has_strides else f"v->{each}" for each in terms.names]
        return [*arrays, "K", self.bias] if domain.bias else [*arrays, "K"]

    def stepping(self, counter: str, count: int, stride: int, body: list[str]) -> list[str]:
        return _headed(f"for (long {counter} = 0; {counter} != {count * stride}; {counter} += {stride})", body)

    def declare_real(self, name: str, value: str, is_double: bool = False) -> str:
        return f"{'double' if is_double else 'real'} {name} = {value};"

    def grouped(self, term: str) -> str:
        return f"group[n++] = {term};"

    def fusing(self, filling: list[str], width: int, run: int, constants: Sequence[str]) -> list[str]:
        count = self.helper("in_runs", "group", "n", run) if run > 1 else "n"
        total = self.assign("s", self.helper("fuse", "group", count, *constants))
        return ["{", *indented([f"Term group[{width}];", "int n = 0;", *filling, total]), "}"]

    def table(self, name: str, entries: str) -> str:
        return f"static const int {name}[] = {{{entries}}};"

    def converted(self, value: str, kind: Format) -> str:
        return f"({self.types[kind]})({value})"


def _prelude(includes: Iterable[str]) -> list[str]:
    """The headers, and what makes the compiler keep each rounding, or else refuse the file."""
    return [*(f"#include <{each}>" for each in includes), "", *template("ieee.c.txt", {}), ""]


def _self_test(recorded: list[Recorded], samples: list[str], values: dict[str, object]) -> list[str]:
    """``samples`` are the factors of the leaf `k`, which it packs in `x`, one array after another."""
    special = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}
    rows = [
        f"{{{n}, {seed}, {row}, {column}, {special.get(value.hex(), value.hex())}}},"
        for n, seed, row, column, value in recorded
    ]
    packing = [f"x[{number} * n + k] = {each};" for number, each in enumerate(samples)]
    return template("test.c.txt", {"recordings": rows, "factors": packing, **values})


def of_rule(rule: Rule) -> str:
    dialect = C()
    lowered = LoweredRule(rule, dialect)
    values: dict[str, object] = {
        "types": [f"typedef {dialect.types[type_of(lowered.terms.elements)]} input;"],
        "packed": 2,
        "scales": [],
        "inputs": [],
        "evaluate": f"{lowered.name}({'x, x + n' if rule.domain.has_products else 'x'}, n)",
    }
    prelude = _prelude(["float.h", "math.h", "stdlib.h" if "calloc" in dialect.needs else "stddef.h"])
    lines = [*prelude, *dialect.definitions(), *lowered.lines, *_self_test(lowered.recorded, lowered.samples, values)]
    return file_of(rule, [_BUILD, f"{RUN_IT} -DFPREV_NO_MAIN leaves that out."], dialect.comment, lines)


def of_spec(spec: Spec) -> str:
    return CProgram(spec, C()).source(_BUILD, "output(&v, row, column)")


class CProgram:
    """The file of a spec. An output reads its terms in place, unless they must be gathered through tables."""

    def __init__(self, spec: Spec, dialect: C) -> None:
        self._spec = spec
        self._dialect = dialect
        self._steps = HardwareSteps(dialect, claim_of(spec, "export"))
        self._lowered = LoweredSpec(spec, dialect, self._steps)
        self._reading = self._lowered.reading
        self._wiring = self._lowered.plain.wiring
        if self._wiring.scales and not all(map(leaf_stride, self._wiring.factors)):
            raise Unsupported("scales where several axes are summed")
        #: What the templates of its entry points take.
        self.values: dict[str, object] = {
            **self._lowered.sizes(),
            "parameters": ", ".join(f"const input *{name}" for name in spec.domain.operand_names),
            "inputs": self._inputs(),
            "result_index": self._reading.result_index(),
            "packed": 2 + len(self._wiring.scales),
        }

    def source(self, build: str, evaluate: str, more_usage: Sequence[str] = (), more_code: Sequence[str] = ()) -> str:
        """``evaluate`` is how the self-test computes an output."""
        dialect, steps = self._dialect, self._steps
        usage = [
            build,
            f"{RUN_IT} With -DFPREV_NO_MAIN, call fprev_replay:",
            f"its arrays are in C order, the operands as {dialect.types[steps.input]} and the result as double.",
        ]
        if not self._spec.exact:
            usage.append("It returns the number of outputs that it refuses, and leaves as NaN.")
        entry = [*self._dispatch(), "", *self._excepts(), *more_code, *self._replay(), *self._test(evaluate)]
        lines = [
            *_prelude(["float.h", "math.h", "stdint.h", "stdio.h", "stdlib.h"]),
            *(_NEEDS_X87 if steps.real == X87 else []),
            "enum {{ M = {rows}, K = {length}, N = {columns} }};".format_map(self.values),
            f"typedef {dialect.types[steps.input]} input;",
            f"typedef {dialect.types[steps.real]} real;",
            *self._declarations(),
            "",
            *self._reading.tables(),
            *dialect.definitions(),
            *self._lowered.lines,
        ]
        return file_of(self._spec, [*usage, *more_usage], dialect.comment, lines + entry)

    def _read(self, number: int, index: str) -> str:
        return f"{self._spec.domain.operand_names[number]}[{index}]"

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
        return struct + macros if self._lowered.has_parts else struct

    def _inputs(self) -> list[str]:
        """Statements that leave the inputs of one output in `v`."""
        bias = self._reading.bias(self._read)
        if not self._reading.ports:
            factors = self._reading.factors(self._read)
            gathering = [f"terms[{number} * K + k] = {each};" for number, each in enumerate(factors)]
            loop = _headed("for (long k = 0; k < K; k++)", gathering)
            return [*loop, f"Inputs v = {{terms, terms + K, 1, 1, {bias}, 0}};"]
        x, y = self._wiring.factors[0], self._wiring.factors[-1]
        fields = [f"{port.name} + {start_of(port)}" for port in (x, y)]
        fields += [str(leaf_stride(x)), str(leaf_stride(y)), bias, "0"]
        fields += [f"{port.name} + {start_of(port)}" for port in self._wiring.scales]
        fields += [str(least_stride(port)) for port in self._wiring.scales]
        return [f"Inputs v = {{{', '.join(fields)}}};"]

    def _dispatch(self) -> list[str]:
        """`output`, which calls the function of an output's class."""
        define, lowered, table = self._dialect.define, self._lowered, self._spec.outputs.table
        head = "double output(Inputs *v, long row, long column)"
        unused = "(void)row, (void)column;"
        if not lowered.has_classes:
            return define(head, [unused, "return total(v);"])
        rows = ", ".join("{" + ", ".join(map(str, row)) + "}" for row in table.tolist())
        classes = f"const int classes[][{table.shape[1]}] = {{{rows}}};"
        finding = [classes, *lowered.kinds(), unused, "return classes[row_kind][column_kind];"]
        cases = [f"case {number}: return {total}(v);" for number, total in lowered.totals.items()]
        switch = ["switch (class_of(row, column)) {", *indented([*cases, "default: return NAN;"]), "}"]
        return define("int class_of(long row, long column)", finding) + define(head, switch)

    def _excepts(self) -> list[str]:
        """For a partial spec: the function that says whether it excepts an input."""
        if self._spec.exact:
            return []
        lowered = self._lowered
        covered = " || ".join(f"class_of(row, column) == {number}" for number in lowered.totals)
        values = {
            "notes": self._size_notes() + ([] if lowered.plain.has_products else ["note_size(&y, 1);"]),
            "covered": "1" if lowered.claim.covers_all else covered,
            "tests": [f"if ({test}) return 1;  // {kind}" for kind, test in lowered.exceptions().items()],
        }
        return [*template("excepts.c.txt", self.values | values), ""]

    def _size_notes(self) -> list[str]:
        """Statements that note every element that some output reads."""
        if self._reading.ports:
            ports = [*zip("xy", self._wiring.factors, strict=False), ("bias", self._wiring.bias)]
            return [
                f"for (long i = 0; i < {math.prod(port.shape)}; i++) note_size(&{name}, {port.name}[i]);"
                for name, port in ports
                if port
            ]
        factors = zip("xy", self._reading.factors(self._read), strict=False)
        notes = _headed("for (long k = 0; k < K; k++)", [f"note_size(&{name}, {each});" for name, each in factors])
        notes.append(f"note_size(&bias, {self._reading.bias(self._read)});")
        return _headed(
            "for (long row = 0; row < M; row++)", _headed("for (long column = 0; column < N; column++)", notes)
        )

    def _replay(self) -> list[str]:
        opening, ending = [], []
        if not self._reading.ports:
            opening += ["input *terms = (input *)calloc(2 * K, sizeof(input));", "if (!terms) abort();"]
            ending.append("free(terms);")
        if not self._spec.exact:
            arrays = ", ".join(self._spec.domain.operand_names)
            ending += [
                f"if (!fprev_excepts({arrays}, result)) return {(~self._lowered.claim.covered).sum()};",
                "for (long i = 0; i < (long)M * N; i++) result[i] = NAN;",
                "return (long)M * N;",
            ]
        values = {"returns": "void" if self._spec.exact else "long", "opening": opening, "ending": ending}
        return [*template("replay.c.txt", self.values | values), ""]

    def _test(self, evaluate: str) -> list[str]:
        reading = self._reading
        scales = reading.scales(reading.sample)
        fields = f"x, x + n, 1, 1, {reading.bias(reading.sample)}, 0"
        values: dict[str, object] = {
            "types": [],
            "packed": self.values["packed"],
            "scales": [f"x[{number} * n + k / SPAN] = fabs({each});" for number, each in enumerate(scales, 2)],
            "inputs": [f"Inputs v = {{{fields}{', x + 2 * n, x + 3 * n, 1, 1' if scales else ''}}};"],
            "evaluate": evaluate,
        }
        return _self_test(self._lowered.recorded, reading.factors(reading.sample), values)
