"""The four dialects."""

import re
from typing import ClassVar

from fprev.export.plans.dialect import Dialect, Terms, enclosed, indented, type_of
from fprev.model.numerics.formats import FLOAT32, FLOAT64, Format
from fprev.model.numerics.rounding import Flush, Rounding


def c_format(name: str, rounding: Rounding) -> str:
    format = rounding.format
    fields = f"{format.precision}, {format.min_exponent}, {format.max_exponent}"
    return f"#define {name} format({fields}, {rounding.mode.name}, {rounding.flush.name}, {int(rounding.padded)})"


def python_format(name: str, rounding: Rounding) -> str:
    format = rounding.format
    fields = f"{format.precision}, {format.min_exponent}, {format.max_exponent}"
    return f'{name} = Format({fields}, "{rounding.mode}", "{rounding.flush}", {rounding.padded})'


class C(Dialect):
    name, comment, runtime_file = "C", "//", "runtime.c.txt"
    types: ClassVar = {FLOAT32: "float", FLOAT64: "double"}

    def function(self, name: str, terms: Terms, extra: Format | None, returns: Format, body: list[str]) -> list[str]:
        kind = self.types[type_of(terms.elements)]
        arrays = [f"const {kind} *{each}" + f", size_t {each}_step" * terms.has_strides for each in terms.names]
        parameters = ", ".join([*arrays, "size_t n", *([f"{self.types[extra]} c"] if extra else [])])
        linkage = "" if name.startswith("fprev_") else "static "
        return [f"{linkage}{self.types[returns]} {name}({parameters}) {{", *indented(body), "}", ""]

    def call(self, name: str, terms: Terms, start: str, end: str, extra: str | None = None) -> str:
        def array(each: str) -> str:
            pointer = each if start == "0" else f"{each} + {start}" + f" * {each}_step" * terms.has_strides
            return pointer + f", {each}_step" * terms.has_strides

        count = end if start == "0" else f"{end} - {start}"
        return f"{name}({', '.join([*map(array, terms.names), count, *filter(None, [extra])])})"

    def element(self, terms: Terms, name: str, index: str) -> str:
        return f"{name}[{enclosed(index)} * {name}_step]" if terms.has_strides else f"{name}[{index}]"

    def _headed(self, head: str, body: list[str]) -> list[str]:
        if len(body) == 1 and not body[0].startswith(("for", "if")):
            return [f"{head} {body[0]}"]
        return [head, *indented(body)] if len(body) == 1 else [f"{head} {{", *indented(body), "}"]

    def block(self, keyword: str, condition: str, body: list[str]) -> list[str]:
        return self._headed(f"{keyword} ({condition})", body)

    def counted(self, counter: str, times: int, body: list[str]) -> list[str]:
        return self._headed(f"for (size_t {counter} = 0; {counter} < {times}; {counter}++)", body)

    def rounds(self, condition: str, step: int, body: list[str]) -> list[str]:
        return self._headed(f"for (; {condition}; {'i++' if step == 1 else f'i += {step}'})", body)

    def declare_index(self, name: str, value: str, changes: bool = False) -> str:
        return f"{'' if changes else 'const '}size_t {name} = {value};"

    def declare_sums(self, name: str, kind: Format, count: int, value: str) -> list[str]:
        if count == 1:
            return [f"{self.types[kind]} {name} = {value};"]
        if not value.startswith("-"):
            return [f"{self.types[kind]} {name}[{count}] = {{0}};"]
        return [f"{self.types[kind]} {name}[{count}];", *self.counted("j", count, [f"{name}[j] = {value};"])]

    def collecting(self, kind: Format, most: str, outer: str, result: Format) -> tuple[list[str], str, list[str]]:
        own = self.types[kind]
        before = [
            f"{own} *totals = ({own} *)calloc({most}, sizeof *totals);",
            "if (!totals) abort();",
            "size_t count = 0;",
        ]
        return (
            before,
            "totals[count++] = {};",
            [f"const {self.types[result]} total = {outer.format('totals, count')};", "free(totals);"],
        )

    def refusal(self, first: int, last: int) -> list[str]:
        return [f"if (n < {first} || n > {last}) return NAN;  // nothing is known of other lengths"]

    def constant(self, name: str, rounding: Rounding) -> str:
        return c_format(name, rounding)

    def least(self, a: str, b: str) -> str:
        return f"smaller({a}, {b})"

    def cast(self, text: str, kind: Format) -> str:
        return f"({self.types[kind]}){enclosed(text)}"

    def literal(self, value: float, kind: Format) -> str:
        return (repr(value) if value == round(value) else value.hex()) + "f" * (kind == FLOAT32)

    def fma(self, x: str, y: str, addend: str, kind: Format) -> str:
        return f"fma{'f' * (kind == FLOAT32)}({x}, {y}, {addend})"


class Rust(Dialect):
    name, comment, runtime_file = "Rust", "//", "runtime.rs.txt"
    types: ClassVar = {FLOAT32: "f32", FLOAT64: "f64"}

    def function(self, name: str, terms: Terms, extra: Format | None, returns: Format, body: list[str]) -> list[str]:
        arrays = [f"{each}: &[{self.types[type_of(terms.elements)]}]" for each in terms.names]
        parameters = ", ".join([*arrays, *([f"c: {self.types[extra]}"] if extra else [])])
        # This lets the compiler drop its checks of y's bounds.
        start = ["let n = x.len();"] * _uses_n(body, terms) + ["assert_eq!(y.len(), n);"] * ("y" in terms.names)
        body = [*start, *body[:-1], body[-1].removeprefix("return ").removesuffix(";")]
        linkage = "pub " * name.startswith("fprev_")
        return [f"{linkage}fn {name}({parameters}) -> {self.types[returns]} {{", *indented(body), "}", ""]

    def call(self, name: str, terms: Terms, start: str, end: str, extra: str | None = None) -> str:
        part = f"{start.removeprefix('0')}..{'' if end == 'n' else end}"
        arrays = [each if part == ".." else f"&{each}[{part}]" for each in terms.names]
        return f"{name}({', '.join([*arrays, *filter(None, [extra])])})"

    def block(self, keyword: str, condition: str, body: list[str]) -> list[str]:
        return [f"{keyword} {condition} {{", *indented(body), "}"]

    def counted(self, counter: str, times: int, body: list[str]) -> list[str]:
        return self.block("for", f"{counter} in 0..{times}", body)

    def declare_index(self, name: str, value: str, changes: bool = False) -> str:
        return f"let {'mut ' * changes}{name} = {value};"

    def declare_sums(self, name: str, kind: Format, count: int, value: str) -> list[str]:
        return [f"let mut {name} = {value if count == 1 else f'[{value}; {count}]'};"]

    def collecting(self, kind: Format, most: str, outer: str, result: Format) -> tuple[list[str], str, list[str]]:
        return ["let mut totals = Vec::new();"], "totals.push({});", [f"let total = {outer.format('&totals')};"]

    def refusal(self, first: int, last: int) -> list[str]:
        return [f'assert!(({first}..={last}).contains(&n), "nothing is known of {{}} terms", n);']

    def constant(self, name: str, rounding: Rounding) -> str:
        format = rounding.format
        flush = {Flush.NEVER: "Never", Flush.AFTER_ROUNDING: "After", Flush.BEFORE_ROUNDING: "Before"}[rounding.flush]
        fields = f"precision: {format.precision}, least: {format.min_exponent}, most: {format.max_exponent}"
        return f"const {name}: Format = Format {{ {fields}, flush: Flush::{flush} }};"

    def least(self, a: str, b: str) -> str:
        return f"usize::min({a}, {b})"

    def cast(self, text: str, kind: Format) -> str:
        return f"f64::from({text})" if kind == FLOAT64 else f"{enclosed(text)} as f32"

    def length(self, kind: Format) -> str:
        return f"n as {self.types[kind]}"

    def literal(self, value: float, kind: Format) -> str:
        return f"{value!r}_{self.types[kind]}"

    def fma(self, x: str, y: str, addend: str, kind: Format) -> str:
        return f"{enclosed(x)}.mul_add({y}, {addend})"


def _uses_n(body: list[str], terms: Terms) -> bool:
    return "y" in terms.names or any(re.search(r"\bn\b", line) for line in body)


class Python(Dialect):
    """Every value is a float, and `single` rounds one to float32."""

    name, comment, runtime_file = "Python", "#", "runtime.py.txt"
    end, divide = "", "//"

    def function(self, name: str, terms: Terms, extra: Format | None, returns: Format, body: list[str]) -> list[str]:
        start = self._conversion(terms) if name.startswith("fprev_") else []
        start += ["n = len(x)"] * any(re.search(r"\bn\b", line) for line in body)
        return [f"def {name}({', '.join([*terms.names, *'c' * bool(extra)])}):", *indented([*start, *body]), "", ""]

    def _conversion(self, terms: Terms) -> list[str]:
        kind = "single" if type_of(terms.elements) == FLOAT32 else "float"
        lines = [f"{each} = [{kind}(each) for each in {each}]" for each in terms.names]
        return lines + self._same_lengths(terms, "len(y) != len(x)")

    def _same_lengths(self, terms: Terms, unequal: str) -> list[str]:
        return self.block("if", unequal, ['raise ValueError("x and y differ in length")']) * ("y" in terms.names)

    def call(self, name: str, terms: Terms, start: str, end: str, extra: str | None = None) -> str:
        part = f"[{start.removeprefix('0')}:{'' if end == 'n' else end}]".replace("[:]", "")
        return f"{name}({', '.join([*(each + part for each in terms.names), *filter(None, [extra])])})"

    def block(self, keyword: str, condition: str, body: list[str]) -> list[str]:
        return [f"{keyword} {condition}:", *indented(body)]

    def counted(self, counter: str, times: int, body: list[str]) -> list[str]:
        return self.block("for", f"{counter} in range({times})", body)

    def declare_index(self, name: str, value: str, changes: bool = False) -> str:
        return f"{name} = {value}"

    def declare_sums(self, name: str, kind: Format, count: int, value: str) -> list[str]:
        return [f"{name} = {value if count == 1 else f'[{value}] * {count}'}"]

    def collecting(self, kind: Format, most: str, outer: str, result: Format) -> tuple[list[str], str, list[str]]:
        return ["totals = []"], "totals.append({})", [f"total = {outer.format('totals')}"]

    def refusal(self, first: int, last: int) -> list[str]:
        return self.block("if", f"not {first} <= n <= {last}", ['raise ValueError(f"nothing is known of {n} terms")'])

    def constant(self, name: str, rounding: Rounding) -> str:
        return python_format(name, rounding)

    def cast(self, text: str, kind: Format) -> str:
        return text if kind == FLOAT64 or text.startswith(("round_to(", "add_to(")) else f"single({text})"

    def length(self, kind: Format) -> str:
        return "n"

    def literal(self, value: float, kind: Format) -> str:
        return repr(value)

    def operation(self, a: str, operator: str, b: str, kind: Format) -> str:
        return f"{a} {operator} {b}" if kind == FLOAT64 else f"single({a} {operator} {b})"

    def fma(self, x: str, y: str, addend: str, kind: Format) -> str:
        return f"fma{kind.name.removeprefix('float')}({x}, {y}, {addend})"


class NumPy(Python):
    """Terms lie along the first axis. Any others are a batch."""

    name, runtime_file, has_vectors = "NumPy", "runtime.numpy.txt", True

    def function(self, name: str, terms: Terms, extra: Format | None, returns: Format, body: list[str]) -> list[str]:
        quiet = ['@np.errstate(all="ignore")'] * (name.startswith(("fprev_", "class")))
        return quiet + super().function(name, terms, extra, returns, body)

    def _conversion(self, terms: Terms) -> list[str]:
        lines = [f"{each} = np.asarray({each}, np.{type_of(terms.elements)})" for each in terms.names]
        return lines + self._same_lengths(terms, "y.shape != x.shape")

    def declare_sums(self, name: str, kind: Format, count: int, value: str) -> list[str]:
        return [f"{name} = np.full(({count}, *x.shape[1:]), {value}, np.{kind})"]

    def collecting(self, kind: Format, most: str, outer: str, result: Format) -> tuple[list[str], str, list[str]]:
        return ["totals = []"], "totals.append({})", [f"total = {outer.format('np.array(totals)')}"]

    def cast(self, text: str, kind: Format) -> str:
        return f"{enclosed(text)}.astype(np.{kind})"

    def length(self, kind: Format) -> str:
        return f"np.{kind}(n)"

    def literal(self, value: float, kind: Format) -> str:
        return f"np.{kind}({value!r})" if value else repr(value)

    def operation(self, a: str, operator: str, b: str, kind: Format) -> str:
        return f"{a} {operator} {b}"
