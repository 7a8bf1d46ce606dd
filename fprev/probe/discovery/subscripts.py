"""A wiring that einsum can state is given its subscripts, and is then probed whole, like a built-in product."""

from dataclasses import replace

from fprev.model.errors import FprevError
from fprev.model.problem.domain import Domain
from fprev.model.problem.reductions import parse_op
from fprev.model.problem.wiring import Bias
from fprev.probe.discovery.assembling import Axes
from fprev.probe.discovery.axes import AxisWiring
from fprev.probe.discovery.partners import AxisPair

_LETTERS = "ijklmnopqrstuvwxyzabcdefgh"


def with_subscripts(domain: Domain, axes: Axes, pairs: list[AxisPair] | None) -> Domain | None:
    """The same domain with subscripts, if it can have any. Axes of size 1 could be named in many ways, so cannot."""
    wiring = domain.wiring
    roles = [each for each in wiring.roles if each is not None]
    is_complex = wiring.complex_inputs or wiring.complex_result
    if roles != list(range(len(wiring.operands))) or is_complex or 1 in (*domain.shape, *domain.result_shape):
        return None
    if "y" in axes.wirings and (pairs is None or any(pair.is_reversed for pair in pairs)):
        return None
    letters = {name: _letters(name, axes, pairs or []) for name in axes.wirings}
    if None in letters.values() or len(domain.result_shape) + len(axes.shapes["x"]) > len(_LETTERS):
        return None
    factors = [str(letters[name]) for name in "xy" if name in letters]
    try:
        return _domain(domain, factors, _LETTERS[: len(domain.result_shape)], letters.get("bias"))
    except FprevError:  # it sums nothing
        return None


def _letters(name: str, axes: Axes, pairs: list[AxisPair]) -> str | None:
    """The result's axes have the first letters, and the summed ones are named by their place in x."""
    partners = {pair.y_axis: pair.x_axis for pair in pairs}
    letters = ""
    for axis, (each, size) in enumerate(zip(axes.wirings[name], axes.shapes[name], strict=True)):
        if not _is_whole(each, size):
            return None
        axis_of_x = partners.get(axis, 0) if name == "y" else axis
        letters += _LETTERS[each.result_axes[0] if each.result_axes else -1 - axis_of_x]
    return letters


def _is_whole(wiring: AxisWiring, size: int) -> bool:
    is_plain = wiring.indices.shape == ((size, 1) if wiring.result_axes else (1, size)) and len(wiring.result_axes) < 2
    return is_plain and wiring.indices.ravel().tolist() == list(range(size))


def _domain(domain: Domain, factors: list[str], result: str, bias_letters: str | None) -> Domain | None:
    sizes = dict(zip("".join(factors), domain.shape, strict=False))
    in_order_of_appearance = str.maketrans("".join(sizes), _LETTERS[: len(sizes)])
    op = parse_op(f"{','.join(factors)}->{result}".translate(in_order_of_appearance))
    columns = "".join(axis for axis in result if axis not in factors[0])
    biases = {None: None, columns: Bias.ROW, result: Bias.FULL}
    if bias_letters not in biases:
        return None
    found = replace(domain, op=op, shape=tuple(sizes.values()), bias=biases[bias_letters])
    if found.bias and found.einsum.batches > 1:  # which replays, but is probed only by windows
        return None
    return found if (found.operand_shapes, found.result_shape) == (domain.operand_shapes, domain.result_shape) else None
