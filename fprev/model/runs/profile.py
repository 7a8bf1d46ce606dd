"""What one side learned of the kernel behind one result of one call."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fprev.model.causes import Cause, Word


class Repeat(Word):
    """What the call gives when it is made again, outside its run."""

    SAME = "same"
    VARIES = "varies"
    OTHER = "other"  #: steadily something else, so it depends on more than fprev sets up


@dataclass(frozen=True)
class Profile:
    """The specs of a call, named by their keys, and what else was measured of it."""

    repeat: Repeat
    shape: tuple[int, ...] = ()  #: of the outputs that were asked about
    #: The spec of all those outputs, if one gives their real values.
    spec: str | None = None
    #: The specs of one tile of them, whether or not they replay: by the stage, for attention, and otherwise under "".
    trees: Mapping[str, str] = field(default_factory=dict)
    outputs_checked: int = 0  #: whose real values that tile's spec gives
    operands: str = ""  #: the hash of that tile's real operands
    numbers: str = ""  #: likewise, but equal wherever the same numbers stand, as after a transpose
    constants: str = ""  #: the hashes of the inputs that keep their real values, such as masks
    refusal: Cause | None = None
    reason: str | None = None
    #: Hashes of the results on fixed inputs, by the name of the result.
    samples: Mapping[str, str] = field(default_factory=dict)
    exponentials: str = ""  #: of a softmax or attention: the hash of many results that no order can change
    #: Of a function, in a recording: the spec with its formula, and the outputs whose real values that gives.
    formula: str | None = None
    outputs_of_formula: int = 0

    @property
    def spec_keys(self) -> set[str]:
        return set(filter(None, (self.spec, self.formula, *self.trees.values())))
