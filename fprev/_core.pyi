from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

_T = TypeVar("_T")
_Ints = NDArray[np.int32]
_Floats = NDArray[np.float64]
_Lines = NDArray[np.int64]
_Call = Callable[[_Ints, _Ints, _Ints, _Ints, int], _Ints]
_View = NDArray[Any] | tuple[int, int, tuple[int, ...], tuple[int, ...]]
_Workers = tuple[str, int, int]

KERNELS: tuple[str, ...]
STEERED_AT_ONCE: int
WIDEST_NODE: int
RESIDUE_MODULUS: int
PLUS_MASK: int
MINUS_MASK: int

class Contradiction(Exception): ...

class EnvironmentPutAside:
    def swap(self) -> None: ...

class Topology:
    def __init__(self, parents: _Ints) -> None: ...
    leaves: int
    parents: _Ints
    sizes: _Ints
    first_leaf: _Ints
    last_leaf: _Ints
    child_start: _Ints
    child_list: _Ints
    def height(self) -> int: ...
    def heaviest_child(self, node: int) -> int: ...
    def leaf_set_hashes(self) -> NDArray[np.uint64]: ...
    def spine(self, node: int) -> _Ints: ...
    def path(self, node: int) -> _Ints: ...
    def nearest_marked(self, marks: NDArray[np.bool_]) -> _Ints: ...
    def canonical_numbers(self) -> _Ints: ...

class Program:
    def __init__(
        self,
        tree: Topology,
        step_of_node: _Ints,
        steps: Sequence[object],
        finish: object,
        factor_formats: Sequence[object],
        bias_format: object | None,
        block: int,
        least_scale_exponent: int,
        scale_span: int,
        live: _Ints | None,
    ) -> None: ...
    runs_in_lanes: bool
    def run(self, operands: object, rows: _Lines, columns: _Lines, kernels: str, threads: int) -> _Floats: ...
    def run_sparse(self, leaves: _Ints, x: _Floats, y: _Floats) -> _Floats: ...
    def fill(
        self, operands: object, rows: _Lines, columns: _Lines, kernels: str, threads: int, results: _Floats
    ) -> None: ...
    def validate(self) -> None: ...
    def steer(self, steering: object, seed: int, kernels: str, factors: NDArray[Any]) -> _Floats: ...

class Routine:
    def __init__(self, instructions: tuple[Any, ...], results: Sequence[int]) -> None: ...
    def run(
        self,
        arguments: Sequence[_View | float],
        results: Sequence[_View],
        workers: _Workers,
        totals: Sequence[_View] = (),
        divisor: float = 1.0,
    ) -> None: ...

def multiply(x: _View, y: _View, bias: _View | None, results: _View, lanes: int, workers: _Workers) -> None: ...
def fold_rows(
    routines: Sequence[Routine],
    steps: NDArray[Any],
    rows: NDArray[Any],
    parts: NDArray[Any],
    kernels: str,
    threads: int,
) -> None: ...
def error_bounds(
    program: Program, operands: object, rows: _Lines, columns: _Lines, scale_doubt: float, threads: int
) -> _Floats: ...
def exact_sums(
    operands: object, rows: _Lines, columns: _Lines, multiplier: float, divisor: float, threads: int
) -> tuple[_Floats, _Floats, _Floats]: ...
def find_originals(tree: Topology, steps: _Ints) -> _Ints: ...
def fold(tree: Topology, steps: _Ints) -> list[Any]: ...
def unfold(parts: Sequence[Any], leaves: int) -> tuple[_Ints, _Ints]: ...
def search_on_demand(
    call: _Call, width: int, capacity: int, blur: object, leaves: int, seed: int, may_guess: bool, suspects: _Ints
) -> tuple[_Ints, bool]: ...
def search_all_pairs(call: _Call, width: int, capacity: int, blur: object, leaves: int) -> tuple[_Ints, bool]: ...
def round_values(values: _Floats, rounding: object) -> _Floats: ...
def call_in_default_environment(function: Callable[[], _T]) -> _T: ...
