"""A spec as JSON values. spec_file.py declares them, and fprev/model/README.md explains them.

Every reveal hashes some of these values for its fingerprint, so they must not change, nor wait for msgspec to load.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from fprev.model.numerics.formats import Array, Ints
from fprev.model.numerics.rounding import Flush, Mode, Rounding
from fprev.model.problem.domain import Domain
from fprev.model.problem.reductions import Op
from fprev.model.problem.strands import Wired
from fprev.model.replay.claim import Claim
from fprev.model.spec.spec_record import SpecRecord
from fprev.model.summation.arithmetic import Carry, Finish, Multiplier, Scale, Scaling, Step, Unit
from fprev.model.summation.evidence import Evidence, Status
from fprev.model.summation.inner import InnerSum
from fprev.model.summation.outputs import NO_CLASS, OutputMap, as_ranges
from fprev.model.summation.parts import Item, Part
from fprev.model.summation.record import OutputClass

FORMAT = "fprev-spec"
VERSION = 3
_LINE = 110

Json = dict[str, Any]


def encode(spec: SpecRecord, fingerprint: str) -> Json:
    return {
        "format": FORMAT,
        "version": VERSION,
        "target": spec.target,
        "fingerprint": fingerprint,
        **_encode_problem(spec.domain),
        **without_defaults(inner=spec.inner and encode_inner(spec.inner)),
        "evidence": encode_evidence(spec.evidence),
        "environment": dict(spec.environment),
        "at": list(spec.at),
        **_encode_classes(spec.classes, spec.outputs),
    }


def encode_sum(claim: Claim) -> Json:
    return _encode_problem(claim.domain) | _encode_classes(claim.classes, claim.outputs)


def _encode_problem(domain: Domain) -> Json:
    wiring = {"wiring": _encode_wiring(domain.op)} if isinstance(domain.op, Wired) else {}
    return {"domain": encode_domain(domain), **wiring}


def _encode_classes(classes: Sequence[OutputClass], outputs: OutputMap) -> Json:
    return {
        "outputs": {
            "rows": _encode_kinds(outputs.row_kinds),
            "columns": _encode_kinds(outputs.column_kinds),
            "classes": [[None if each == NO_CLASS else each for each in row] for row in outputs.table.tolist()],
        },
        "classes": [_encode_class(each) for each in classes],
    }


def behaviour_version(spec: SpecRecord) -> int:
    """The oldest format that can state what the target computes, however it was called. It heads a fingerprint."""
    if spec.formula:
        return 3
    if spec.evidence.status is Status.PARTIAL or NO_CLASS in spec.outputs.table or not isinstance(spec.domain.op, Op):
        return 2
    if spec.domain.scales:
        return 2
    for each in spec.classes:
        if each.arithmetic is None:
            continue
        has_lone_product = each.arithmetic.unit_step and any(
            it.unit for it in each.arithmetic.steps_of(slice(each.tree.n))
        )
        if (
            has_lone_product
            or each.arithmetic.scales
            or any(rounding.plus_zero for rounding in each.arithmetic.roundings())
        ):
            return 2
    return 1


def encode_domain(domain: Domain) -> Json:
    return {
        "op": str(domain.op),
        "shape": list(domain.shape),
        "dtypes": [format.name for format in domain.dtypes],
        "out_dtype": domain.result.name,
        "out_dtype_asked": domain.out_dtype_asked,
        "layouts": [str(layout) for layout in domain.layouts],
        "bias": domain.bias,
        "block": domain.block and domain.block.name,
        **without_defaults(scales=domain.scales and str(domain.scales)),
        **({"inputs": [list(shape) for shape in domain.operand_shapes]} if domain.inputs else {}),
        "device": domain.device,
        "settings": dict(domain.settings),
    }


def _encode_wiring(wired: Wired) -> Json:
    return {
        "ranks": list(wired.ranks),
        "result": list(wired.result_shape),
        "roles": {name: number for name, number in wired.roles._asdict().items() if number is not None},
        **({"map": wired.term.name} if wired.term else {}),
        **({"complex_inputs": list(wired.complex_inputs)} if wired.complex_inputs else {}),
        **({"complex_result": True} if wired.complex_result else {}),
        "gaps": wired.gaps,
        "strands": [
            {"size": list(strand.x.shape), **{name: _runs(table) for name, table in strand.tables.items()}}
            for strand in wired.strands
        ],
    }


def _runs(table: Array) -> list[list[int]]:
    """Entry after entry, each down all the lines, as progressions: first value, step and count."""
    values, runs, start = table.T.ravel().astype(np.int64), [], 0
    steps = np.diff(values, append=values[-1])
    ends = np.append(np.flatnonzero(np.diff(steps[:-1])) + 1, len(values) - 1)
    while start < len(values):
        end = int(ends[min(int(np.searchsorted(ends, start, "right")), len(ends) - 1)])
        runs.append([int(values[start]), int(steps[start]), end + 1 - start])
        start = end + 1
    return runs


def encode_inner(inner: InnerSum) -> Json:
    return without_defaults(
        **vars(inner) | {"samples": [each.hex() for each in inner.samples], "scale": inner.scale.hex()}
    )


def encode_evidence(evidence: Evidence) -> Json:
    return {
        "status": evidence.status,
        "cause": evidence.cause,
        "reason": evidence.reason,
        "excepted": list(evidence.excepted),
        "method": evidence.method,
        "seed": evidence.seed,
        "calls": evidence.calls,
        "calls_by_phase": dict(evidence.calls_by_phase),
        "seconds": evidence.seconds,
        "checks": dict(evidence.checks),
        "special_values": list(evidence.special_values),
        "not_observable": list(evidence.not_observable),
        "recordings": [
            {"seed": each.seed, "output": list(each.output), "value": each.value.hex()} for each in evidence.recordings
        ],
    }


def without_defaults(**fields: Any) -> Json:
    """Leaving defaults out keeps files short, and fingerprints stable when a field is added."""
    return {name: value for name, value in fields.items() if value is not None and value is not False and value != []}


def encode_roundings(roundings: Sequence[Rounding]) -> list[Json]:
    return [
        without_defaults(
            format=each.format.name,
            mode=each.mode is not Mode.NEAREST_EVEN and each.mode,
            flush=each.flush is not Flush.NEVER and each.flush,
            padded=each.padded,
            plus_zero=each.plus_zero,
        )
        for each in roundings
    ]


def encode_unit(unit: Unit) -> Json:
    fields = without_defaults(**asdict(unit) | {"run": unit.run > 1 and unit.run})
    return fields | ({"late": without_defaults(**asdict(unit.late))} if unit.late else {})


def encode_step(step: Step) -> Json:
    return without_defaults(
        factors=encode_roundings(step.factors),
        unit=step.unit and encode_unit(step.unit),
        carry=step.carry is not Carry.NONE and step.carry,
        plus_zero=step.plus_zero,
        round=encode_roundings(step.roundings),
        scales=[_encode_scale(each) for each in step.scales],
    )


def _encode_scale(scale: Scale) -> Json:
    by = scale.constant.hex() if scale.by is Multiplier.CONSTANT else scale.by
    operation = {Scaling.DIVIDE.value if scale.divides else Scaling.MULTIPLY.value: by}
    return without_defaults(factor=scale.factor, **operation, round=encode_roundings(scale.roundings))


def encode_finish(finish: Finish) -> Json:
    scaling = {} if finish.scaling is Scaling.NONE else {finish.scaling.value: finish.constant.hex()}
    maps = {node.map.name: encode_roundings(node.roundings) for node in finish.maps}
    return without_defaults(plus_zero=finish.plus_zero, **scaling, round=encode_roundings(finish.roundings), **maps)


def _encode_kinds(kinds: Ints) -> list[list[list[int]]]:
    return [
        [[each.start, each.stop, each.step] for each in as_ranges(np.flatnonzero(kinds == kind))]
        for kind in range(kinds.max() + 1)
    ]


def _encode_class(each: OutputClass) -> Json:
    parts = [encode_part(part) for part in each.parts]
    if each.arithmetic is None:
        return {"parts": parts}
    steps = [encode_step(step) for step in each.arithmetic.steps]
    return {"steps": steps, "finish": encode_finish(each.arithmetic.finish), "parts": parts}


def encode_part(part: Part) -> Json:
    if not part.items:
        return {"leaf": part.step}
    return {"start": list(part.start), "then": [_encode_item(item) for item in part.items]}


def _encode_item(item: Item) -> Json:
    if item.rounds:
        return {"repeat": item.rounds, "stride": item.stride, "body": [_encode_item(each) for each in item.body]}
    return {"add": [list(term) for term in item.terms], "step": item.step}


def to_text(value: Any, indent: str = "") -> str:
    """JSON with whatever fits on one line kept there, so that specs read and diff well."""
    flat = json.dumps(value, allow_nan=False)
    if len(indent) + len(flat) <= _LINE or not isinstance(value, dict | list):
        return flat
    inner = indent + " "
    if isinstance(value, dict):
        lines = [f"{inner}{json.dumps(name)}: {to_text(each, inner)}" for name, each in value.items()]
    elif all(isinstance(each, list) for each in value):
        return flat
    else:
        lines = [inner + to_text(each, inner) for each in value]
    return f"{flat[0]}\n" + ",\n".join(lines) + f"\n{indent}{flat[-1]}"
