"""A hash of behaviour: the same for equal trees and arithmetic, whatever library or machine gave them."""

import hashlib
import json

import numpy as np

from fprev.model.problem.reductions import Op
from fprev.model.problem.strands import Wired
from fprev.model.spec.encoding import behaviour_version, encode_finish, encode_inner, encode_step
from fprev.model.spec.spec_record import SpecRecord


def fingerprint(spec: SpecRecord) -> str:
    """Users have stored these, so whatever an older format can state must keep that format's hash and prefix."""
    domain, digest = spec.domain, hashlib.sha256()
    arithmetic = [
        each.arithmetic and [list(map(encode_step, each.arithmetic.steps)), encode_finish(each.arithmetic.finish)]
        for each in spec.classes
    ]
    head: list[object] = [
        domain.op if isinstance(domain.op, Op) else domain.op.signature,
        domain.shape,
        [format.name for format in (*domain.dtypes, domain.result)],
        domain.bias,
    ]
    if domain.block:
        head.append(domain.block.name)
    if domain.scales:
        head.append(str(domain.scales))
    if isinstance(domain.op, Wired):
        head.append(domain.op.gaps)
    if spec.inner:
        head.append(encode_inner(spec.inner))
    if spec.formula:
        from fprev.model.spec.formula_file import formula_digest

        head.append(formula_digest(spec.formula))
    if spec.evidence.excepted:
        head.append(spec.evidence.excepted)
    digest.update(json.dumps([head, arithmetic], sort_keys=True).encode())
    arrays = [spec.outputs.row_kinds, spec.outputs.column_kinds, spec.outputs.table]
    for each in spec.classes:
        arrays += [each.tree.parents, *([each.arithmetic.step_of_node] if each.arithmetic else [])]
    for array in arrays:
        digest.update(np.ascontiguousarray(array, "<i4").data)
    return f"v{behaviour_version(spec)}:{digest.hexdigest()[:32]}"
