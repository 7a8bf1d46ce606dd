"""Why a target has no exact spec, as fixed words. Programs act on these, and never on a sentence."""

from enum import StrEnum


class Word(StrEnum):
    """Members print as the plain strings that they equal, in a tuple too."""

    def __repr__(self) -> str:
        return repr(self.value)


class Cause(Word):
    NOT_A_SUM = "not a sum"
    MISCOUNTED = "miscounted"  #: a term is dropped, or counts more or less than the others
    WIRING = "wiring"
    NONDETERMINISTIC = "nondeterministic"
    POSITION_FREE = "exact or sorted"
    VALUE_DEPENDENT = "depends on values"
    COMPENSATED = "compensated"
    MAGNITUDES = "magnitudes"
    TRANSFORM = "transform"  #: as in a Winograd or FFT convolution
    WELFORD = "welford"
    FUNCTION = "function"  #: the sum lies inside another function, or its root is not the nearest number
    RANGE = "range"  #: too short for masks
    ARITHMETIC = "arithmetic"
    SCALING = "scaling"
    FUSED_UNIT = "fused unit"
    SPLIT_FACTORS = "split factors"
    BLOCK_SCALES = "block scales"
    NAN = "nan"
    INFINITIES = "infinities"
    OVERFLOW = "overflow"
    SUBNORMALS = "subnormals"
    SIGNED_ZEROS = "signed zeros"
    SEVERAL = "several"  #: outputs are left out for different causes
    NO_RULE = "no rule"  #: for that length
    INCONCLUSIVE = "inconclusive"
    UNKNOWN = "unknown"


#: The kinds of input that a partial spec may except, the rarest in real data first.
EXCEPTABLE = (Cause.NAN, Cause.INFINITIES, Cause.OVERFLOW, Cause.SUBNORMALS, Cause.SIGNED_ZEROS)
