"""What a spec knows of a function that has a sum inside it. Its trees are those of that sum, and it does not replay."""

from dataclasses import dataclass

from fprev.model.causes import Word


class Function(Word):
    SOFTMAX = "softmax"
    LOG_SOFTMAX = "log-softmax"
    LOGSUMEXP = "logsumexp"
    CROSS_ENTROPY = "cross-entropy"
    VARIANCE = "variance"
    DEVIATION = "standard deviation"
    RMS_NORM = "RMS norm"
    LAYER_NORM = "layer norm"
    RUNNING_NORM = "batch norm in inference"  #: which is given its mean and its variance, and so has no sum
    ATTENTION = "attention"


SOFTMAX_AND_KIN = (Function.SOFTMAX, Function.LOG_SOFTMAX, Function.LOGSUMEXP, Function.CROSS_ENTROPY)


class Stage(Word):
    """The three sums of attention."""

    SCORES = "scores"  #: a query times a key
    WEIGHTS = "weights"  #: the softmax's
    VALUES = "values"  #: the weights times the values


class Normalising(Word):
    DIVISION = "division"
    RECIPROCAL = "reciprocal"


class Moments(Word):
    """How a variance is taken."""

    TWO_PASSES = "two passes"  #: the squares of the distances from the mean
    ONE_PASS = "one pass"  #: the mean of the squares, less the square of the mean
    WELFORD = "Welford's method"  #: a running mean, which has no tree


@dataclass(frozen=True)
class InnerSum:
    function: Function
    stage: Stage | None = None
    #: None if it has no such step, or neither fits.
    normalising: Normalising | None = None
    #: Of an online softmax: the terms that it takes before it first rescales its sum.
    block: int | None = None
    moments: Moments | None = None
    #: What the first output was for each of `fprev.inputs.inner.plain_rows`, whose sums no order can change.
    samples: tuple[float, ...] = ()
    scale: float = 1.0  #: on attention's scores
