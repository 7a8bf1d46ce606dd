"""C99. An output reads its terms in place, through macros."""

import math
from collections.abc import Sequence
from typing import ClassVar

from fprev.export.dialect import Dialect, Expr, Signature, Summands, indented
from fprev.export.excepted import exception_tests
from fprev.export.header import RUN_IT
from fprev.export.indexing import Indexing
from fprev.export.lowering import Lowered, LoweredRule, LoweredSpec
from fprev.export.templates import template
from fprev.model.numerics.formats import FLOAT32, FLOAT64, X87, Format
from fprev.model.problem.domain import Domain
from fprev.model.rules.rule import Rule
from fprev.model.spec.spec import Spec

BUILD = "Build: cc -O3 -march=native this.c -lm   (never -ffast-math or -ffp-contract=fast, nor flushed subnormals)"
_SUFFIXES = {FLOAT32: "f", FLOAT64: "", X87: "L"}  # of literals


class _Headed(str):
    """A loop or an `if` on one line. Within another, it gets a line of its own."""


class C(Dialect):
    """A list is a pointer and `count`. A plan's terms are pointers and `n`, or else `n` leaves of `v` from `first`."""

    runtime_file = "runtime.c.txt"
    types: ClassVar = {FLOAT32: "float", FLOAT64: "double", X87: "long double"}
    fmas: ClassVar = {FLOAT32: "fmaf", FLOAT64: "fma", X87: "fmal"}
    ufuncs: ClassVar = {"absolute": "fabs", "sqrt": "sqrt"}
    infinity = "INFINITY"
    gathers = False
    qualifier = "static inline"

    testing = "{} ({})".format
    counting = "for (size_t {0} = 0; {0} < {1}; {0}++)".format
    choice = "({} ? {} : {})".format
    declare_index = "const size_t {} = {};".format
    declare_counter = "size_t {} = {};".format
    declare_sum = "{1} {0} = {2};".format
    push = "{}[count++] = {};".format
    borrowed = "{}, count".format
    refusal = "if (n < {} || n > {}) return NAN;  // nothing is known of other lengths".format
    length = "({})n".format
    not_finite = "!isfinite({})".format
    rounding_constant = (
        "#define {0} format({1.format.precision}, {1.format.min_exponent}, {1.format.max_exponent}, "
        "{1.mode.name}, {1.flush.name}, {1.padded:d})"
    ).format
    table = "static const int {}[] = {{{}}};".format
    part_head = "{1} {0}(Inputs *v, long i)".format
    field = "v->{}".format
    uncovered = "NAN"
    unit_head = "double {}(Term *group, int count)".format
    in_runs = "count = in_runs(group, count, {});".format
    each_term = "for (const Term *t = group; t != group + count; t++)"
    term_field = "t->{}".format
    declare_exponent = "int {} = {};".format

    def leaf_input(self, name: str, index: str) -> str:
        return f"{name.upper()}({index})"

    def array_type(self, format: Format, domain: Domain) -> Format:
        return self.type_of(*domain.dtypes)

    def table_entry(self, number: int) -> str:
        return "INT64_MIN" if number == -(2**63) else str(number)  # whose magnitude no literal can hold

    def definitions(self) -> list[str]:
        return [line.replace(C.qualifier, self.qualifier) for line in super().definitions()]

    def headed(self, head: str, body: list[str]) -> list[str]:
        if len(body) != 1:
            return super().headed(head, body)
        return [head, *indented(body)] if isinstance(body[0], _Headed) else [_Headed(f"{head} {body[0]}")]

    def scoped(self, body: list[str]) -> list[str]:
        return ["{", *indented(body), "}"]

    def rounds(self, condition: str, step: int, body: list[str]) -> list[str]:
        return self.headed(f"for (; {condition}; {'i++' if step == 1 else f'i += {step}'})", body)

    def define(self, head: str, body: list[str], result: str) -> list[str]:
        return super().headed(f"{self.qualifier} {head}", [*body, self.returning(result)])

    def function(self, signature: Signature, body: list[str], result: str) -> list[str]:
        name, terms, start, returns, is_public = signature
        parameters = ["Inputs *v", "size_t first"]
        if terms.are_arrays:
            parameters = [f"const {self.type_name(terms.elements.format)} *{each}" for each in terms.names]
        parameters.append("size_t n")
        if start:
            parameters.append(f"{self.types[start]} c")
        head = f"{'' if is_public else 'static '}{self.types[returns]} {name}({', '.join(parameters)})"
        return [*super().headed(head, [*body, self.returning(result)]), ""]

    def arguments(self, terms: Summands, start: str = "", end: str = "") -> list[str]:
        origins = terms.names if terms.are_arrays else ["first"]
        moved = [f"{each} + {start}" if start else each for each in origins]
        count = f"{end or 'n'} - {start}" if start else end or "n"
        return [*moved, count] if terms.are_arrays else ["v", *moved, count]

    def output_arguments(self, terms: Summands) -> list[str]:
        return [*["v->a", "v->b"][: len(terms.names)], "K"] if terms.are_arrays else ["v", "0", "K"]

    def element(self, terms: Summands, name: str, index: str) -> str:
        return f"{name}[{index}]" if terms.are_arrays else self.leaf_input(name, f"first + {index}")

    def lanes(self, name: str, kind: Format, count: int, zero: float) -> list[str]:
        array = f"{self.types[kind]} {name}[{count}]"
        if math.copysign(1, zero) > 0:
            return [f"{array} = {{0}};"]
        return [f"{array};", *self.counted("j", count, [self.assign(f"{name}[j]", self.literal(zero, kind))])]

    def collecting(self, block: Expr, most: str, total: Expr) -> tuple[list[str], str, list[str]]:
        kind = self.types[block.kind]
        allocation = f"{kind} *totals = ({kind} *)calloc({most}, sizeof *totals);"
        before = [allocation, "if (!totals) abort();", "size_t count = 0;"]
        after = [self.declare(total._replace(text="total"), total), "free(totals);"]
        return before, self.push("totals", block.text), after

    def group(self, most: int) -> list[str]:
        return [f"Term group[{most}];", "int count = 0;"]

    def least(self, a: str, b: str) -> str:
        return self.helper("smaller", a, b)

    def literal(self, value: float, kind: Format) -> str:
        return (repr(value) if value.is_integer() else value.hex()) + _SUFFIXES[kind]

    def cast(self, value: Expr, kind: Format) -> Expr:
        if kind == FLOAT32 and value.kind == FLOAT64 and not kind.holds(value.format):
            return Expr(self.helper("single", value.text), kind, value.rounding)
        return Expr(f"({self.types[kind]}){value.enclosed}", kind, value.rounding)


def self_test(lowered: Lowered, evaluate: str, inputs: Sequence[str], types: list[str]) -> list[str]:
    """The function `main`. After the statements ``inputs``, it computes each recorded result by ``evaluate``."""
    special = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}
    rows = [f"{{{place}, {special.get(value.hex(), value.hex())}}}," for place, value in lowered.recordings()]
    values = {
        "types": types,
        "recordings": rows,
        "inputs": [*(f"input *{each.name} = sampled({each.sampling});" for each in lowered.arguments), *inputs],
        "evaluate": evaluate,
        "freeing": [f"free({each.name});" for each in lowered.arguments],
    }
    return template("test.c.txt", values)


def of_rule(rule: Rule) -> str:
    lowered = LoweredRule(rule, C())
    typedef = f"typedef {lowered.dialect.type_name(*rule.domain.dtypes)} input;"
    test = self_test(lowered, f"{lowered.name}({', '.join(rule.domain.operand_names)}, n)", [], [typedef])
    return lowered.file([BUILD, f"{RUN_IT} -DFPREV_NO_MAIN leaves that out."], template("prelude.c.txt", {}), test)


def of_spec(spec: Spec) -> str:
    return CProgram(spec, C()).text(BUILD, "output(&v, row, column)")


class CProgram(LoweredSpec):
    """The file of a spec."""

    def __init__(self, spec: Spec, dialect: C) -> None:
        super().__init__(spec, dialect)
        self._inputs = f"{{{self.values['names']}, row, column, {self.indexing.bias()}, 0}}"
        self.values |= {
            "input": dialect.type_name(*self.domain.dtypes),
            "qualifier": dialect.qualifier,
            "parameters": ", ".join(f"const input *{each.name}" for each in self.arguments),
            "inputs": self._inputs,
        }

    def text(self, build: str, evaluate: str, more_usage: Sequence[str] = (), more_code: Sequence[str] = ()) -> str:
        """The whole file, whose self-test computes an output by ``evaluate``."""
        usage = [
            build,
            f"{RUN_IT} With -DFPREV_NO_MAIN, call fprev_replay:",
            f"its arrays are in C order, the operands as {self.values['input']} and the result as double.",
        ]
        if not self.spec.exact:
            usage.append("It returns the number of outputs that it refuses, and leaves as NaN.")
        entry = [*self._replay(), *more_code, *self_test(self, evaluate, [f"Inputs v = {self._inputs};"], [])]
        return self.file([*usage, *more_usage], [*template("prelude.c.txt", {}), *self._declarations()], entry)

    def _declarations(self) -> list[str]:
        """`Inputs`, and the macros through which the functions read them."""
        in_place = Indexing(self.domain, self.steps, ("v->row", "v->column", "(k)"), "v->")
        values = {
            "pointers": ", ".join(f"*{each.name}" for each in self.arguments),
            "bias": self.dialect.types[self.steps.bias().kind],
            "carry": self.dialect.types[X87 if X87.name in self.dialect.needs else FLOAT64],
            "macros": [f"#define {name.upper()}(k) {it.enclosed}" for name, it in in_place.leaf_inputs().items()],
        }
        return template("inputs.c.txt", self.values | values)

    def _replay(self) -> list[str]:
        if self.spec.exact:
            return template("replay.c.txt", self.values | {"returns": "void", "excepts": [], "ending": []})
        reading = [f"const Inputs inputs = {self._inputs}, *v = &inputs;", "(void)v;"]
        tests = exception_tests(self, reading, f"result[{self.values['result_index']}]", "return 1;  /* {} */")
        excepts = [
            "// Whether the spec excepts this input, so that no output holds. `result` has what they came to.",
            f"int fprev_excepts({self.values['parameters']}, const double *result) {{",
            *indented([*tests, "return 0;"]),
            "}",
            "",
        ]
        ending = [
            f"if (!fprev_excepts({self.values['names']}, result)) return {(~self.claim.covered).sum()};",
            "for (long i = 0; i < (long)M * N; i++) result[i] = NAN;",
            "return (long)M * N;",
        ]
        return template("replay.c.txt", self.values | {"returns": "long", "excepts": excepts, "ending": ending})
