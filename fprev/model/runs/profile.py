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
    """Specs are named by their keys. Each is of one tile: a block of the outputs that were asked about."""

    repeat: Repeat
    shape: tuple[int, ...] = ()  #: of those outputs
    #: For each tile that was checked, by its number: the spec that reproduces its real outputs, if one does.
    tiles: Mapping[str, str | None] = field(default_factory=dict)
    outputs_checked: int = 0
    #: Of the first tile, whether or not they replay: by the stage, for attention, and otherwise under "".
    trees: Mapping[str, str] = field(default_factory=dict)
    operands: str = ""  #: the hash of that tile's real operands
    constants: str = ""  #: and of the inputs that keep their real values, such as masks
    refusal: Cause | None = None
    reason: str | None = None
    #: Hashes of the results on fixed inputs, by the name of the result.
    samples: Mapping[str, str] = field(default_factory=dict)
    exponentials: str = ""  #: of a softmax or attention: the hash of many results that no order can change

    @property
    def reproduces(self) -> bool:
        return bool(self.tiles) and all(self.tiles.values())

    @property
    def spec_keys(self) -> set[str]:
        return {*filter(None, self.tiles.values()), *self.trees.values()}
