"""Python, with the standard library alone. It supports every format and rounding, by working in exact fractions."""

from collections.abc import Sequence
from dataclasses import asdict

from fprev.export.expressions import coordinate, exception_tests
from fprev.export.plans.dialect import Terms, indented
from fprev.export.plans.languages import Python, python_format
from fprev.export.templates import helpers, kind_tests, template, with_python_imports
from fprev.export.writer import Operand, Writer
from fprev.model.numerics.rounding import Rounding
from fprev.model.problem.wiring import Port
from fprev.model.summation.arithmetic import Arithmetic, Carry, Scaling, Step


class PythonWriter(Writer):
    language = "Python"
    comment = "#"
    inputs = ("v.x[{}]", "v.y[{}]", "v.c")
    scale_inputs = ("v.scale_a[({}) // SPAN]", "v.scale_b[({}) // SPAN]")
    dialect = Python
    divide = "//"
    shared_carry = "v.carry"

    def usage(self) -> list[str]:
        return [
            f"Call replay({self._parameters()}) with nested sequences or arrays; it returns nested floats.",
            "With at=(i, j) it returns that output alone. It raises ValueError for what a partial spec leaves out.",
            "Run this file to test it against results recorded from the target. It needs Python 3.9 or later.",
        ]

    def _parameters(self) -> str:
        return ", ".join(self.spec.domain.operand_names)

    def function(self, name: str, body: list[str], result: str) -> list[str]:
        return [f"def {name}(v{', i' if result == 's' else ''}):", *indented([*body, f"return {result}"]), "", ""]

    def loop(self, counter: str, count: int, stride: int, body: list[str]) -> list[str]:
        bounds = f"{count}" if stride == 1 else f"0, {count * stride}, {stride}"
        return [f"for {counter} in range({bounds}):", *indented(body)]

    def assign(self, variable: str, value: str, declare: bool = False) -> str:
        return f"{variable} = {'0.0' if value == '0' else value}"

    def call_part(self, name: str, index: str) -> str:
        return f"{name}(v, {index})"

    def call_planned(self, name: str, terms: Terms) -> str:
        return f"{name}({', '.join(f'v.{each}' for each in (*terms.names, *'c' * bool(self.domain.bias)))})"

    def rounded(self, value: str, roundings: Sequence[Rounding]) -> str:
        for rounding in roundings:
            if rounding.plus_zero:
                value = f"plus_zero({value})"
            value = f"rounded({value}, {self.rounding_name(rounding)})"
        return value

    def value(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        factors = self.factors(operand)
        exact = f"product({', '.join(factors)})" if len(factors) == 2 else factors[0]
        for factor, rounding in zip(factors, operand.step.factors, strict=False):
            exact = f"padded({exact}, {factor})" if rounding.padded else exact
        for scale in self.block_scales(operand):
            exact = f"product({exact}, {scale})"
        value = self.rounded(f"plus_zero({exact})" if operand.step.plus_zero else exact, operand.step.roundings)
        return self.scaled(value, operand.step.scales_of(None), operand.index)

    def times(self, value: str, by: str, divides: bool, roundings: Sequence[Rounding]) -> str:
        return self.rounded(f"{'quotient' if divides else 'product'}({value}, {by})", roundings)

    def literal(self, constant: float) -> str:
        return repr(constant)

    def _arguments(self, step: Step) -> str:
        return self.rounding_name(step.roundings[0]) + (", from_zero=True" if step.plus_zero else "")

    def add(self, step: Step, a: Operand, b: Operand) -> str:
        return f"add({self.value(a)}, {self.value(b)}, {self._arguments(step)})"

    def add_compensated(self, step: Step, a: Operand, b: Operand) -> list[str]:
        lines = [f"s, carry = kahan({self.value(a)}, {self.value(b)}, carry, {self._arguments(step)})"]
        if step.carry is Carry.SETTLED:
            lines.append(f"s = add(s, -carry, {self.rounding_name(step.roundings[0])})")
        return lines

    def fused_term(self, step: Step, operand: Operand) -> str:
        assert step.unit
        if isinstance(operand, str) or operand.is_bias:
            return (
                f"group.append((t := {self.value(operand)}, binade(t, {step.roundings[0].format.min_exponent}), None))"
            )
        is_normalised = step.unit.normalises_products and step.unit.run == 1
        exponent = "binade(t, -9999)" if is_normalised else self.product_exponent(step.unit, operand, -9999)
        return f"group.append((t := {self.value(operand)}, {exponent}, {operand.index}))"

    def fuse(self, step: Step, terms: list[str], width: int) -> list[str]:
        assert step.unit
        group = f"in_runs(group, {step.unit.run})" if step.unit.run > 1 else "group"
        total = f"fuse({group}, {self.unit_name(step.unit)}, {self.rounding_name(step.roundings[0])})"
        return ["group = [(0.0, 0, None)]" if step.plus_zero else "group = []", *terms, f"s = {total}"]

    def finish(self, arithmetic: Arithmetic, total: str) -> str:
        finish = arithmetic.finish
        total = f"plus_zero({total})" if finish.plus_zero else total
        if finish.scaling is Scaling.NONE:
            total = self.rounded(total, finish.roundings)
        else:
            total = self.times(total, repr(finish.constant), finish.scaling is Scaling.DIVIDE, finish.roundings)
        return f"float({self.rounded(f'math.sqrt({total})', finish.root) if finish.root else total})"

    def _constants(self) -> list[str]:
        lines = [python_format(name, each) for each, name in self.roundings.items()]
        for unit, name in self.units.items():
            wanted = ("alignment", "mode", "floor", "overflows_to_infinity", "product_limit", "odd_even", "late")
            lines += [f"{name} = {{", *(f'    "{key}": {_literal(asdict(unit)[key])},' for key in wanted), "}"]
        return lines

    def _dispatch(self) -> list[str]:
        if not self.has_classes:
            return ["def output(v, row, column):", "    return total(v)"]
        outputs, lines = self.spec.outputs, ["def output(v, row, column):"]
        for variable, kinds in (("row", outputs.row_kinds), ("column", outputs.column_kinds)):
            lines.append(f"    {variable}_kind = 0")
            for test, kind in kind_tests(kinds, variable, "and"):
                lines += [f"    if {test}:", f"        {variable}_kind = {kind}"]
        totals = ", ".join(f"{number}: class{number}_total" for number in self.classes)
        lines += [f"    number = {outputs.table.tolist()}[row_kind][column_kind]", f"    totals = {{{totals}}}"]
        return [
            *lines,
            "    return totals[number](v)" + ("" if self.claim.covers_all else " if number in totals else None"),
        ]

    def _element(self, port: Port) -> str:
        return port.name + "".join(f"[{coordinate(each, self.divide)}]" for each in port.coordinates)

    def refusals(self) -> list[str]:
        if not self.claim.excepted:
            return []
        lines = [
            "every = {(row, column): inputs(row, column) for row in range(M) for column in range(N)}",
            "x = sizes(each for v in every.values() for each in v.x)",
            "y = sizes(each for v in every.values() for each in v.y or [1.0])",
            "bias = sizes(v.c for v in every.values())",
            "out = sizes(each for cell, v in every.items() if (each := output(v, *cell)) is not None)",
            "term, magnitude = min(x.least * y.least, bias.least), x.most * y.most * K + bias.most",
        ]
        for kind, test in exception_tests(self.claim, "and", "or").items():
            lines += [f"if {test}:", f'    raise ValueError("this input meets the excepted case: {kind}")']
        return lines

    def entry(self) -> list[str]:
        wiring = self.domain.wiring
        factors = [f"[{self._element(port)} for k in range(K)]" for port in wiring.factors]
        scales = [f"[{self._element(port)} for k in range(0, K, SPAN)]" for port in wiring.scales]
        inputs = ", ".join([*[*factors, "[]"][:2], self._element(wiring.bias) if wiring.bias else "0", *scales])
        sizes = {f"i{axis}": size for axis, size in enumerate(wiring.result.shape)}
        position: list[list[str]] = [[], []]
        for index, each in zip(sizes, wiring.result.coordinates, strict=True):
            position[each.direction].append(index if each.divisor == 1 else f"{index} * {each.divisor}")
        rows, columns = (" + ".join(each) or "0" for each in position)
        in_range = " and ".join(f"0 <= {index} < {size}" for index, size in sizes.items()) or "True"
        one = [
            f"row, column = {rows}, {columns}",
            f"result = output(inputs(row, column), row, column) if {in_range} else None",
            "if result is None:",
            '    raise ValueError("there is no such output, or the spec does not cover it")',
            "return result",
        ]
        whole = f"one({', '.join(sizes)})"
        body = ["def inputs(row, column):", f"    return Inputs({inputs})", "", f"def {whole}:", *indented(one), ""]
        for index, size in reversed(sizes.items()):
            whole = f"[{whole} for {index} in range({size})]"
        body += [*self.refusals(), f"return {whole} if at is None else one(*at)"]
        return [f"def replay({self._parameters()}, at=None):", *indented(body)]

    def sampling(self, scales: str) -> list[str]:
        """Statements that leave the inputs of a recorded output in `v`."""
        values = self.template_values() | {"y_length": "K" if self.domain.has_products else "0"}
        return [
            "x = [sample(seed, 0, {x_index}, {x_format}) for k in range(K)]".format_map(values),
            "y = [sample(seed, 1, {y_index}, {y_format}) for k in range({y_length})]".format_map(values),
            "c = sample(seed, {bias_operand}, {bias_index}, {c_format})".format_map(values),
            f"v = Inputs(x, y, c{scales})",
        ]

    def assemble(self, functions: list[str]) -> str:
        values = self.template_values()
        recordings = [
            f'    ({seed}, {row}, {column}, "{value.hex()}"),' for seed, row, column, value in self.recorded_cells()
        ]
        blocks = [[*functions, *self._dispatch()], self.entry(), ["RECORDINGS = [", *recordings, "]"]]
        tail = "\n\n\n".join("\n".join(block) for block in blocks) + "\n\n"
        scales = "".join(f", [abs({each}) for k in range(0, K, SPAN)]" for each in self.scale_samples())
        test = template("self_test.py.txt", {"inputs": "\n        ".join(self.sampling(scales))})
        span = [f"SPAN = {values['span']}  # terms that share a scale"] if scales else []
        constants = "\n".join(
            [f"M, K, N = {values['rows']}, {values['length']}, {values['columns']}", *span, *self._constants()]
        )
        return with_python_imports(f"{helpers(Python.runtime_file, constants + tail)}{constants}\n\n\n{tail}\n{test}")


def _literal(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{key}": {_literal(each)}' for key, each in value.items()) + "}"
    return f'"{value}"' if isinstance(value, str) else repr(value)
