"""Specs built by hand or at random, and operands for them."""

from dataclasses import replace

import numpy as np

from fprev.model.numerics.formats import DTYPES, arithmetic_format, convert
from fprev.model.numerics.rounding import Flush, Mode, Rounding
from fprev.model.problem.domain import Domain
from fprev.model.problem.layout import Layout
from fprev.model.problem.reductions import Op
from fprev.model.problem.wiring import Bias
from fprev.model.spec.spec import Spec
from fprev.model.summation.arithmetic import Arithmetic, Carry, Finish, Scaling, Step
from fprev.model.summation.evidence import Evidence, SampledResult, Status, sample_operands
from fprev.model.summation.outputs import OutputMap
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree
from fprev.targets.options import Options
from fprev.targets.request import resolve
from fprev.units import Kernel, Simulation
from tests.support import trees


def make_spec(domain, tree, arithmetic):
    """Its recording comes from its own replay, so it shows only that an export agrees with that."""
    at = domain.output(0, 0)
    evidence = Evidence(Status.EXACT, None, "by hand", 0, 0, {}, 0.0, {}, (), ())
    outputs = OutputMap.from_grid(np.zeros(domain.grid, np.int32))
    spec = Spec("by hand", domain, (OutputClass(tree, arithmetic),), outputs, at, evidence)
    arrays = [
        convert(values, format)
        for values, (_, _, format) in zip(sample_operands(domain, 0), domain.operands, strict=True)
    ]
    return replace(
        spec, evidence=replace(evidence, recordings=(SampledResult(0, at, float(replay(spec, arrays)[at])),))
    )


def replay(spec, arrays):
    domain = spec.domain
    bias = arrays[domain.factors] if domain.bias else None
    return np.asarray(spec.replay(*arrays[: domain.factors], c=bias, scales=arrays[len(domain.dtypes) :]))


def random_spec(random, formats=("bfloat16", "float16", "tf32", "float32", "float64", "x87", "float128", "e6m13")):
    """A small sum or dot product in which every field of every step varies."""
    dtype = DTYPES[random.choice(["float64", "float32", "float16", "bfloat16"])]
    op, bias = (Op.SUM, None) if random.random() < 0.3 else (Op.DOT, Bias.FULL if random.random() < 0.3 else None)
    operands = op.factors + (bias is not None)
    domain = Domain(op, (int(random.integers(1, 12)),), (dtype,) * operands, (Layout(),) * operands, dtype, bias)
    palette = [arithmetic_format(name) for name in random.choice(formats, 2)]

    def pick(choices, chance):
        return choices[random.integers(len(choices))] if random.random() < chance else choices[0]

    def rounding(format=None):
        return Rounding(format or pick(palette, 0.5), pick(list(Mode), 0.4), pick(list(Flush), 0.3))

    def leaf(factors):
        narrowed = tuple(rounding(arithmetic_format("bfloat16")) for _ in range(factors * (random.random() < 0.2)))
        narrowed = tuple(replace(each, padded=factors == 2 and random.random() < 0.3) for each in narrowed)
        return Step((rounding(),) * (random.random() < 0.5), narrowed, random.random() < 0.2)

    def node():
        return Step(
            (rounding(), rounding())[: 1 + (random.random() < 0.2)],
            (),
            random.random() < 0.2,
            pick(list(Carry), 0.3),
        )

    tree = Tree(trees.irregular(domain.leaves, random))
    steps = [leaf(op.factors) for _ in range(domain.length)] + [leaf(1)] * (bias is not None)
    steps += [node() for _ in range(tree.n - 1)]
    scaling = pick(list(Scaling), 0.4)
    constant = 1.0 if scaling is Scaling.NONE else float(random.choice([3, 7, 0.1, 1 / 3]))
    finish = Finish((rounding(dtype),), scaling, constant, random.random() < 0.3)
    return make_spec(domain, tree, Arithmetic.canonical(steps, np.arange(len(steps), dtype=np.int32), finish))


def awkward(random, shape, format, kind):
    """0: ordinary. 1: ties and cancellation. 2: near underflow. 3: near overflow. 4: with special values."""
    values = random.standard_normal(shape)
    if kind in (1, 2):
        values = random.integers(-3, 4, shape) * (1 + random.integers(0, 2, shape) * 2.0 ** (1 - format.precision))
        values = np.ldexp(values, random.integers(0, 2, shape) * -min(format.precision, -format.min_exponent))
    if kind in (2, 3):
        edge = format.min_exponent if kind == 2 else format.max_exponent - 2
        values = np.ldexp(values, random.choice([edge, edge // 2, 0], shape))
    if kind == 4:
        special = random.choice([np.inf, -np.inf, np.nan, 0.0, -0.0, -0.0], shape)
        values = np.where(random.random(shape) < random.choice([0.02, 0.3, 1]), special, values)
    return nearest(values, format)


def operands(domain, random, kind):
    return [awkward(random, shape, format, kind) for shape, _, format in domain.operands]


def simulated(row, name, grid, random):
    """A product with a bias on one instruction, with a ragged end where its format allows one."""
    shape = (grid[0], 2 * row.span + (32 if "fp" in name else 3), grid[1])
    domain = resolve(
        "sim.addmm", Options(shape=shape, dtype=name.replace("tf32", "float32"), out_dtype=row.accumulator)
    ).domain
    simulation = Simulation(Kernel(row, split_k=int(random.integers(1, 3))), domain)
    return make_spec(domain, simulation.tree, simulation.arithmetic)


def nearest(values, format):
    if format.largest:
        values = np.clip(values, -format.largest, format.largest)
    return convert(Rounding(format).apply(np.abs(values) if format.precision == 1 else values), format)
