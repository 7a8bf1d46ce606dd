"""Specs of functions, built by hand, with a choice for each thing that a diff must name."""

import math

import numpy as np

from fprev.model.functions.building import FormulaBuilder, plain_order
from fprev.model.functions.expressions import at_least, fma, inlined, rint, sqrt, traced
from fprev.model.functions.nodes import Folded
from fprev.model.functions.routine import Table, ValueKind
from fprev.model.numerics.formats import DTYPES, FLOAT32
from fprev.model.problem.domain import Domain
from fprev.model.problem.layout import Layout
from fprev.model.problem.strands import Strand, Wired
from fprev.model.spec.spec import Spec
from fprev.model.summation.evidence import Evidence, SampledResult, Status, sample_operands
from fprev.model.summation.inner import Function, InnerSum, Moments, Stage
from fprev.model.summation.outputs import NO_CLASS, OutputMap
from fprev.model.summation.tree import Tree

F32 = ValueKind.FLOAT32


def exponential(degree):
    def function(x):
        x = at_least(x, -87.0)
        whole = rint(x * math.log2(math.e))
        rest = fma(whole, 2.12194440e-4, fma(whole, -0.693359375, x))
        total = 1 / math.factorial(degree)
        for power in reversed(range(degree)):
            total = fma(rest, total, 1 / math.factorial(power))
        return total * ((whole.to(ValueKind.INT32) + 127) << 23).reinterpreted()

    return traced(f"an exp of degree {degree}", function, F32)


def in_lanes(n, lanes):
    """Each lane is a chain, and so are their totals."""
    parents = [-1] * n

    def chain(nodes):
        total, *others = nodes
        for each in others:
            parents[total] = parents[each] = len(parents)
            total = len(parents)
            parents.append(-1)
        return total

    chain([chain(range(lane, n, lanes)) for lane in range(min(lanes, n))])
    return Tree(parents)


def builder_for(shapes, result_shape, dtype="float32"):
    size = math.prod(result_shape)
    strand = Strand(np.arange(size), np.arange(size)[:, None] % math.prod(shapes[0]))
    op = Wired(tuple(map(len, shapes)), tuple(result_shape), (strand,))
    dtypes = (DTYPES[dtype],) * len(shapes)
    return FormulaBuilder(Domain(op, sum(map(tuple, shapes), ()), dtypes, (Layout(),) * len(shapes), dtypes[0]))


def spec_of(builder, inner=None):
    domain = builder.domain
    at = domain.output(0, 0)
    sample = SampledResult(0, at, float(builder.formula().result(sample_operands(domain, 0))[at]))
    evidence = Evidence(Status.EXACT, None, "by hand", 0, 0, {}, 0.0, {}, (), (sample,))
    outputs = OutputMap.from_grid(np.full(domain.grid, NO_CLASS, np.int32))
    return Spec("by hand", domain, (), outputs, at, evidence, {}, inner, builder.formula())


def elementwise(shape, body, tail=None, lanes=16, dtype="float32"):
    """``body`` and ``tail`` are routines. The tail is what whole vectors leave of the flat array."""
    routines = [body, tail or body]
    builder = builder_for([shape] * len(body.input_kinds), shape, dtype)
    size = math.prod(shape)
    places = (np.arange(size) >= size - size % lanes).reshape(shape)
    builder.apply_each("the result", routines, places, *builder.inputs)
    return spec_of(builder)


def softmax(shape, lanes=8, degree=6, divides=True, tail_degree=None, axis=-1, dtype="float32"):
    axis %= len(shape)
    n = shape[axis]
    builder = builder_for([shape], shape, dtype)
    (x,) = builder.inputs
    greatest = builder.greatest("each row's maximum", x, [axis])
    routines = [
        traced(each.name, lambda x, m, each=each: inlined(each, x - m), F32, F32)
        for each in map(exponential, (degree, tail_degree or degree))
    ]
    places = (np.arange(n) >= n - n % 8).reshape([n] + [1] * (len(shape) - 1 - axis))
    powers = builder.apply_each("the exponentials", routines, places, x, greatest)
    total = builder.sum("their sum", plain_order(in_lanes(n, lanes), FLOAT32), [axis], powers)
    if divides:
        builder.apply("the result", "a division", lambda e, s: e / s, powers, total)
    else:
        inverse = builder.apply("the reciprocal", "a division", lambda s: 1 / s, total)
        builder.apply("the result", "a product", lambda e, r: e * r, powers, inverse)
    return spec_of(builder, InnerSum(Function.SOFTMAX))


def layer_norm(shape, lanes=8, two_passes=True, fused=True, epsilon=1e-5):
    n = shape[-1]
    builder = builder_for([shape, (n,), (n,)], shape)
    x, weight, bias = builder.inputs
    order = plain_order(in_lanes(n, lanes), FLOAT32, FLOAT32)
    total = builder.sum("the sum", plain_order(order.tree, FLOAT32), [1], x)
    mean = builder.apply("the mean", "a division", lambda s: s / n, total)
    centred = builder.apply("the centred elements", "a difference", lambda x, m: x - m, x, mean)
    if two_passes:
        squares = builder.sum("the sum of squares", order, [1], centred, centred)
        variance = builder.apply("the variance", "a division", lambda s: s / n, squares)
    else:
        squares = builder.sum("the sum of squares", order, [1], x, x)
        variance = builder.apply("the variance", "less the mean's square", lambda s, m: s / n - m * m, squares, mean)
    scale = builder.apply("the scale", "1 / sqrt", lambda v: 1 / sqrt(v + epsilon), variance)
    affine = (lambda c, r, w, b: fma(c * r, w, b)) if fused else (lambda c, r, w, b: c * r * w + b)
    builder.apply("the result", "a line", affine, centred, scale, weight, bias)
    return spec_of(builder, InnerSum(Function.LAYER_NORM))


def welford(shape, lanes=4, fused=True):
    """A variance, whose lanes are merged from left to right."""
    rows, n = shape

    def update(count, mean, squares, x):
        new = mean + (x - mean) / (count + 1)
        return count + 1, new, fma(x - mean, x - new, squares) if fused else (x - mean) * (x - new) + squares

    def merge(count, mean, squares, other_count, other_mean, other_squares):
        step = (other_mean - mean) * (other_count / (count + other_count))
        return count + other_count, mean + step, squares + other_squares + step * (other_mean - mean) * count

    routines = traced("an update", update, *[F32] * 4), traced("a merge", merge, *[F32] * 6)
    steps = [(0, each % lanes, each) for each in range(n)] + [(1, 0, lane) for lane in range(1, lanes)]
    builder = builder_for([shape], (rows,))
    moments = builder.add(Folded("the moments", (0,), (1,), routines, Table(np.int32(steps))))
    builder.apply("the variance", "a division", lambda squares: squares / n, builder.sliced(moments, 0, 2, 3))
    return spec_of(builder, InnerSum(Function.VARIANCE, moments=Moments.WELFORD))


def attention(queries, keys, width, block, lanes=4, degree=6):
    """An online softmax over blocks of keys."""
    builder = builder_for([(queries, width), (keys, width), (keys, width)], (queries, width))
    q, k, v = builder.inputs
    exp = exponential(degree)
    rows, columns = builder.reshaped(q, (queries, 1, width)), builder.reshaped(k, (1, keys, width))
    scores = builder.sum("the scores", plain_order(in_lanes(width, 1), FLOAT32), [2], rows, columns)
    scores = builder.apply("the scaled scores", "a product", lambda s: s * width**-0.5, scores)
    values = builder.reshaped(v, (1, keys, width))
    total = weighted = greatest = None
    for start in range(0, keys, block):
        old, greatest = greatest, builder.greatest("the maximum", builder.sliced(scores, 1, 0, start + block), [1])
        own = builder.sliced(scores, 1, start, start + block)
        weights = builder.apply("the weights", exp.name, lambda s, m: inlined(exp, s - m), own, greatest)
        part = builder.sum("their sum", plain_order(in_lanes(block, lanes), FLOAT32), [1], weights)
        own = builder.sliced(values, 1, start, start + block)
        product = builder.sum("the weighted values", plain_order(in_lanes(block, 1), FLOAT32), [1], weights, own)
        if old is None:
            total, weighted = part, product
            continue
        factor = builder.apply("the rescaling", exp.name, lambda a, b: inlined(exp, a - b), old, greatest)
        total = builder.apply("the sum so far", "a fused step", fma, total, factor, part)
        weighted = builder.apply("the values so far", "a fused step", fma, weighted, factor, product)
    builder.apply("the result", "a division", lambda a, s: a / s, weighted, total)
    return spec_of(builder, InnerSum(Function.ATTENTION, Stage.WEIGHTS, scale=width**-0.5))
