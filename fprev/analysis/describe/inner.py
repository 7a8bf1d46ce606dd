"""What a function does around its sum, in words."""

from fprev.model.summation.inner import InnerSum, Moments, Normalising, Stage

_STAGES = {
    Stage.SCORES: "the product of a query and its first key",
    Stage.WEIGHTS: "the sum of its softmax, with a term for each key",
    Stage.VALUES: "the sum of the weights times the values",
}
NORMALISING = {Normalising.DIVISION: "divides", Normalising.RECIPROCAL: "multiplies by a reciprocal"}
MOMENTS = {
    Moments.TWO_PASSES: "takes the mean first, and then the squares of the distances from it",
    Moments.ONE_PASS: "takes the mean of the squares, less the square of the mean",
    Moments.WELFORD: "updates a running mean, by Welford's method",
}


def describe_inner(inner: InnerSum) -> list[str]:
    of_squares = "its sum of squares" if inner.moments else "the sum inside it"
    lines = [f"{inner.function}: the tree is that of {_STAGES[inner.stage] if inner.stage else of_squares}"]
    if inner.moments:
        lines.append(f"it {MOMENTS[inner.moments]}")
    if inner.block:
        lines.append(f"it is an online softmax, which rescales its sum after a block of {inner.block:,} terms")
    if inner.normalising:
        lines.append(f"to normalise, it {NORMALISING[inner.normalising]}")
    return lines
