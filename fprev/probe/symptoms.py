"""All that the prober can find wrong with a target. A stage names a symptom and its facts, and writes no sentence."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, Self

from fprev.model.causes import Cause

#: Sound ways to add, which leave some outputs with no tree. Any other refusal is a fault that may touch all outputs.
TREELESS_BUT_SOUND = (Cause.POSITION_FREE, Cause.COMPENSATED)

_BY_VALUES = "so the order may depend on the values, as when zeros are skipped"
_UNSTEADY = "equal inputs give different results, as when the order is random or threads race"
_POSITION_FREE = "the result is independent of position: exact or sorted"
_UNABSORBED = (
    "order matters, but large terms do not absorb small ones: the sum is compensated (as by Neumaier's method)"
)
_OR_TOO_WIDE = ", or added in a format too wide for {format} values to mask each other"
_ELEMENTWISE = "it is an elementwise function that is no known algorithm, and "
_NO_TREE = "; the order may depend on the values, or the sum may be compensated"


class Symptom(Enum):
    """What the prober saw, with its cause and its words for people."""

    ZEROS_GIVE_MORE = Cause.NOT_A_SUM, "operands of zeros give {value:g}, where a sum gives 0"
    ZEROS_GIVE_NAN = Cause.NOT_A_SUM, "operands of zeros give NaN, where a sum gives 0"
    ONE_TERM_NOT_FINITE = Cause.NOT_A_SUM, "a single finite term gives NaN or infinity"
    ONE_TERM_GIVES_ZERO = Cause.NOT_A_SUM, "a single non-zero term gives 0, so the result is not the sum of the terms"
    LIKE_A_MAXIMUM = Cause.NOT_A_SUM, "two equal terms give the same as one, as in a maximum: the terms are not added"
    NOT_ODD = Cause.NOT_A_SUM, "negating a term does not negate the result, so masks cannot cancel"
    NOT_LINEAR = Cause.NOT_A_SUM, "doubling a term does not double the result, so this is not a sum"
    NOT_PAIRED = Cause.NOT_A_SUM, "doubling y[0] does not double the term of x[0], so this is not a sum of x[i] * y[i]"
    NEGATED = Cause.NOT_A_SUM, "a positive term gives a negative result"
    NOT_ADDITIVE = Cause.NOT_A_SUM, "two terms do not give the sum of what each gives alone"
    CANNOT_COUNT = Cause.NOT_A_SUM, "small whole numbers do not add up to their sum"
    NO_CANCELLING = (
        Cause.NOT_A_SUM,
        "two large terms of opposite sign do not cancel, so this is not a sum of the terms as given",
    )
    NOTHING_FEEDS = Cause.NOT_A_SUM, "no input, and no two inputs together, make the result anything but 0"
    NOT_PROPORTIONAL = (
        Cause.NOT_A_SUM,
        "the result is not proportional to input {input}, nor is it a softmax, a variance, a norm or attention",
    )
    TRANSFORMED = (
        Cause.TRANSFORM,
        "a lone product comes out only nearly right, and the other factors disturb it, so it is not computed as a sum "
        "of its terms, but through a transform, as in a Winograd or FFT convolution",
    )

    SEVERAL_SUMS = (
        Cause.WIRING,
        "it mixes its inputs in another way than one sum of elements, or of products of two, with at most one bias",
    )
    SHARED_FACTOR = (
        Cause.WIRING,
        "an element of input {input} is in several terms of one output, so those cannot be set apart; "
        "broadcast it outside the function",
    )
    NO_WIRING = Cause.WIRING, "whole numbers do not add up to the totals of the elements that were seen to feed them"
    WINDOWS_INTERFERE = (
        Cause.WIRING,
        "output {output} is explained while few outputs have terms, but not when all do, so other elements reach it",
    )
    UNLISTED = Cause.WIRING, "its terms follow no pattern, and its first factor has over {limit:,} elements to list"
    TOO_MANY_KINDS = Cause.INCONCLUSIVE, "it has too many kinds of window for all of them to be revealed"
    OWN_WEIGHTS = (
        Cause.MISCOUNTED,
        "the terms of output {output} have weights of their own; make those an input of the function",
    )
    UNEVEN_TERMS = Cause.MISCOUNTED, "an element counts more than once, as when an index is repeated"
    DROPPED = Cause.MISCOUNTED, "term {leaf} is dropped: it does not reach the result"
    BIAS_DROPPED = Cause.MISCOUNTED, "the bias does not reach the result; reveal the product without it"
    SEVERAL_DROPPED = Cause.MISCOUNTED, "{count} terms are dropped, and do not reach the result: {listed}"
    SCALED_APART = (
        Cause.MISCOUNTED,
        "term {leaf} alone gives a slightly different result than another does, so each is scaled on its own",
    )
    WEIGHTED = (
        Cause.MISCOUNTED,
        "term {leaf} counts {weight:g} times as much as other terms or outputs, so this is not a plain sum",
    )
    UNEVEN_SCALES = Cause.MISCOUNTED, "some outputs are scaled differently from others, so this is not a plain sum"

    DISTURBED = (
        Cause.WIRING,
        "the terms of other outputs change an output, as when a running sum adds them and later takes them off",
    )
    STRAY_BIAS = Cause.WIRING, "{output} does not get its own element of the bias, and that alone"
    STRAY_ELEMENT = Cause.WIRING, "x{element} reaches {output}, to which it does not belong"
    MISSING_ELEMENT = Cause.WIRING, "{output} does not get x{element}"
    MISSING_PRODUCT = Cause.WIRING, "{output} does not get x{element} times its own element of y"
    MISSING_SCALES = Cause.WIRING, "{output} does not get x{element} times its own element of y and its own scales"

    UNSTEADY = Cause.NONDETERMINISTIC, _UNSTEADY
    PROBE_NOT_REPEATED = (
        Cause.UNKNOWN,
        "an output once gave another result for the same terms: threads race, or it depends on the terms of others",
    )
    TWINS_DIFFER = (
        Cause.NONDETERMINISTIC,
        "outputs that were found to be computed alike gave different results for one input, and not again",
    )

    POSITION_FREE = Cause.POSITION_FREE, _POSITION_FREE
    POSITION_FREE_OR_WIDE = Cause.POSITION_FREE, _POSITION_FREE + _OR_TOO_WIDE
    UNABSORBED = Cause.COMPENSATED, _UNABSORBED
    UNABSORBED_OR_WIDE = Cause.RANGE, _UNABSORBED + _OR_TOO_WIDE
    MASKS_OVERFLOW = (
        Cause.RANGE,
        "finite terms that cancel give NaN or infinity, even at the smallest size that could mask others",
    )
    NO_TREE_FITS = Cause.UNKNOWN, "{contradiction}" + _NO_TREE
    MEETINGS_VARY = Cause.UNKNOWN, "which terms meet first differs from one masked input to another" + _NO_TREE
    ONE_STEP = Cause.UNKNOWN, "all terms meet in one step" + _NO_TREE
    SPARSE_DIFFERS = (
        Cause.VALUE_DEPENDENT,
        "dense inputs fit one tree, but not one with {zeros:.0%} zeros, " + _BY_VALUES,
    )
    MASKED_DIFFERS = Cause.VALUE_DEPENDENT, "some masked inputs fit one tree and others do not, " + _BY_VALUES

    ODD_ROOT = (
        Cause.FUNCTION,
        "its {root} is not the nearest number in {count:,} of {tried:,} totals, and fprev has no model of it",
    )
    INSIDE = Cause.FUNCTION, "the sum lies inside another function ({function}), and no known formula fits that"
    ORDER_HIDDEN = (
        Cause.FUNCTION,
        "it computes {function}, and its results do not show the order of the sum inside, as when that is added in a "
        "wider format than the result's",
    )
    NO_EXPONENTIAL = (
        Cause.FUNCTION,
        "it computes {function}, and no known exponential, logarithm and last steps give its results for two terms",
    )
    NO_KNOWN_ORDER = (
        Cause.FUNCTION,
        "it computes {function}, and a formula gives its results for two terms, but with no order that was tried does "
        "it give those for many, as when the sum is rescaled or compensated",
    )
    NO_LAST_STEPS = Cause.FUNCTION, "it computes {function}, and no known steps give all its results"
    ATTENTION_UNLIKE = Cause.FUNCTION, "it computes attention, but no known way gives the bits of its {part}"
    ATTENTION_NARROW = Cause.FUNCTION, "it computes attention, but it has too few {what} to show each step"
    UNTABULATED = (
        Cause.FUNCTION,
        "it computes {function} with its library's own {inside}, which no known algorithm gives and no table can hold",
    )
    RIVALS_LEFT = Cause.INCONCLUSIVE, "it computes {function}, and its results did not choose among several formulas"
    WINDOWS_UNLIKE = (
        Cause.FUNCTION,
        "it computes {function} in more ways, from window to window, than one formula holds",
    )
    ODD_WINDOWS = (
        Cause.FUNCTION,
        "it computes {function}, but fprev replays that only of one input, along whole axes, with no later step",
    )
    LOSSES_UNORDERED = (
        Cause.FUNCTION,
        "it computes cross-entropy, and each loss is explained, but {left} known orders fit their total, and not one",
    )
    FORMULA_FAILS = (
        Cause.FUNCTION,
        "it computes {function}, and the one formula that fits chosen inputs fails on others",
    )
    WELFORD = (
        Cause.WELFORD,
        "it computes {function} by Welford's method, which updates a running mean: two opposite elements among zeros, "
        "whose sums are all exact, give results that depend on where they stand; and no known formula fits the call",
    )
    NO_ALGORITHM = Cause.FUNCTION, _ELEMENTWISE + "no table can be read for {what}"
    TABLE_NOT_ASKED_FOR = Cause.FUNCTION, _ELEMENTWISE + "only `fprev reveal` takes the time to read a table of it"
    NO_REFERENCE = Cause.FUNCTION, _ELEMENTWISE + "it is near no function from which a table could hold its distance"
    TABLE_TOO_LARGE = (
        Cause.FUNCTION,
        _ELEMENTWISE + "it differs from {reference} on about {count:,} inputs, which is past a table's {limit:,}",
    )
    TOO_SMALL_TO_READ = (
        Cause.FUNCTION,
        _ELEMENTWISE + "a table would take too many calls: {outputs:,} output(s) are computed so, at this shape alone",
    )
    NO_ROUTINE_HOLDS = Cause.FUNCTION, "it is an elementwise function, but each routine that was tried fails a check"
    NOT_ITS_OWN = (
        Cause.VALUE_DEPENDENT,
        "it seems to be an elementwise function, but an output gave two results for the same arguments, so it depends "
        "on other elements or on earlier calls",
    )
    MAGNITUDES_HIDE_ORDER = (
        Cause.MAGNITUDES,
        "it adds magnitudes or squares, and positive terms show no single order, as when some are added in a wider "
        "format than the result's, or all are scaled by the largest",
    )
    CARRIES = (
        Cause.COMPENSATED,
        "the sum is compensated (as by Kahan's method): terms too small to survive one addition add up over several",
    )

    NOT_MONOTONIC = Cause.ARITHMETIC, "a step keeps a smaller term but loses a larger one"
    NO_FORMAT = Cause.ARITHMETIC, "a step behaves like no floating-point format"
    NO_PRODUCT_FORMAT = Cause.ARITHMETIC, "a product is rounded to an unknown format"
    NO_STEPS_FIT = Cause.ARITHMETIC, "no choice of precisions, roundings and fused products reproduces its results"
    FAILS_A_CHECK = (
        Cause.ARITHMETIC,
        "the arithmetic that fprev found holds on its first tests, but fails the check on {check}",
    )
    CONTRADICTS_A_PROBE = Cause.ARITHMETIC, "replay passes the checks, but contradicts a probe that was made on the way"
    NO_SCALING_FITS = (
        Cause.SCALING,
        "the sum is scaled by about {scale:.6g}, and no division or product that was tried fits",
    )
    ODD_TOTAL = Cause.SCALING, "the total is rounded or scaled in a way that no model reproduces"
    ODD_SIGN = Cause.SCALING, "the terms count negatively, and no model of where their sign is turned fits"
    ODD_BIAS = (
        Cause.SCALING,
        "the bias counts {bias:.4g} times and each term {terms:.4g}, and no model of how they are added fits",
    )
    ODD_SCALES = (
        Cause.SCALING,
        "with scales of 1 it is explained, but others are applied in a way that no model reproduces",
    )
    NO_UNIT_FITS = Cause.FUSED_UNIT, "a node adds several terms in one step, and no model of a fused unit fits it"
    UNIT_BESIDE_WIDE = Cause.FUSED_UNIT, "a fused unit is combined with additions wider than float64"
    SPLIT_FACTORS = (
        Cause.SPLIT_FACTORS,
        "each factor is split into pieces of {bits} bits, so that one term becomes several products, "
        "as in 3xTF32 (11 bits) or BF16x9 (8 bits)",
    )
    TOO_FEW_BLOCKS = Cause.BLOCK_SCALES, "too few blocks meet in one step for the unit to be measured"
    ODD_BLOCK_SCALES = Cause.BLOCK_SCALES, "the scales are applied in a way that no model reproduces"

    SKIPS_ZEROS = Cause.NAN, "zero times infinity does not give NaN, as when NaN or zero factors are skipped"
    INFINITY_GIVES_NAN = Cause.INFINITIES, "infinite terms of one sign give NaN"
    ODD_FUSION = Cause.OVERFLOW, "some products are fused and some rounded, in a pattern that only overflow shows"
    UNEVEN_FLUSHING = Cause.SUBNORMALS, "subnormal values are not treated alike at every node"
    ODD_UNDERFLOW = (
        Cause.SUBNORMALS,
        "results near underflow follow no known rule, as when outputs flush at different steps, "
        "or a total is scaled twice",
    )
    ODD_ZEROS = Cause.SIGNED_ZEROS, "the sign of a zero result follows no known rule"

    def given(self, **facts: Any) -> "Why":
        return Why(self, facts)


@dataclass(frozen=True)
class Why:
    """A symptom, and the facts that its words take."""

    symptom: Symptom
    facts: Mapping[str, Any]

    @property
    def cause(self) -> Cause:
        return self.symptom.value[0]

    def __str__(self) -> str:
        return self.symptom.value[1].format_map(self.facts)


class _Stop(Exception):
    def __init__(self, symptom: Symptom, **facts: Any) -> None:
        self.why = Why(symptom, facts)
        self.cause = self.why.cause

    def __str__(self) -> str:
        return str(self.why)

    @classmethod
    def of(cls, why: Why) -> Self:
        return cls(why.symptom, **why.facts)


class Refusal(_Stop):
    """These outputs have no summation tree, and no more care would find one."""


class Unmodelled(_Stop):
    """Ends a measurement, at whatever depth: the arithmetic is none that a spec can state."""
