"""The shape and dtypes that data files give to a live target."""

from collections.abc import Mapping, Sequence
from typing import Any

from fprev.model.errors import FprevError
from fprev.model.numerics.formats import FLOAT64, Array
from fprev.model.problem.domain import Domain
from fprev.model.problem.reductions import AnyOp, Op, Reduction, parse_op
from fprev.targets.data_sources import any_sources, sources_of
from fprev.targets.lookup import built_in
from fprev.targets.text_tables import Shape, without_ones


def options_from_data(files: Sequence[str], target: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns those that the user left out. Text has the dtype of the first binary file, or else float64."""
    sources = any_sources(files)
    found: dict[str, Any] = {}
    arrays = {source: source.read() for source in sources if not source.is_text}
    if not options["dtype"]:
        of_text = next((array.dtype.name for array in arrays.values()), FLOAT64.name)
        found["dtype"] = [of_text if source.is_text else arrays[source].dtype.name for source in sources]
    if not (options["inputs"] or options["shape"] or options["n"] is not None):
        factors = [each.read() if each.is_text else arrays[each] for each in sources[:2]]
        known = built_in(target)
        op = parse_op(options["op"]) if options["op"] else known and known.operation.op
        found["shape"] = _shape_of(factors, op)
    return found


def terms_in(files: Sequence[str], domain: Domain) -> int:
    """Counts the terms in the data of a sum or a dot product of any length."""
    source = sources_of(files, domain.operand_names, domain.op)[0]
    array = source.read()
    if len(without_ones(array.shape)) > 1:
        raise FprevError(f"{source} has the shape {array.shape}, but a rule takes a vector")
    return array.size


def _shape_of(factors: Sequence[Array], op: AnyOp | None) -> Shape:
    if isinstance(op, Reduction):
        axes = zip(op.factor_axes, factors, strict=False)
        return tuple({axis: size for own, it in axes for axis, size in zip(own, it.shape, strict=False)}.values())
    a = factors[0]
    b = factors[-1]
    is_vector = [len(without_ones(each.shape)) <= 1 for each in factors]
    if a.ndim == 0 or a.size == 0 or (not is_vector[0] and (len(factors) == 1 or a.ndim > 2)):
        raise FprevError(
            f"the data has shape {a.shape}; a sum takes one vector, a product two operands, and others --input"
        )
    if len(factors) == 1:
        return (a.size,)
    are_alike = all(is_vector) and a.size == b.size and (a.shape == b.shape or 1 in (a.ndim, b.ndim))
    k = a.size if are_alike else a.shape[-1]
    m = a.size // k
    n = max(1, b.size // k)  # from the size, since a weight may lie either way round
    if (op is Op.DOT and m == n == 1) or (op is None and are_alike):
        return (k,)
    is_a_matvec = op is Op.MATVEC or (op is None and b.ndim == 1)
    return (m, k) if is_a_matvec and n == 1 else (m, k, n)
