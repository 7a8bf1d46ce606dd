"""`fprev.reveal`: from a target to its spec.

routes        finds the wiring, if it is not given, and shows windows a few at a time
drafting      takes off scales, a bias and a sign, and brings them back afterwards
all_classes   sorts the outputs into classes
one_class     finds a class's tree (`order`), and its arithmetic (`fit`)
checks.final  holds the whole draft to the target
concluding    makes the spec, with its status and its evidence
"""

import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any

from fprev.inputs.seeds import seeded
from fprev.model import limits
from fprev.model.arguments import choice, whole_numbers
from fprev.model.causes import Cause
from fprev.model.errors import FprevError, UnexplainedError
from fprev.model.problem.reductions import Reduction
from fprev.model.spec.spec import Spec, showing
from fprev.model.summation.inner import Stage
from fprev.probe.calling.caller import Caller, Progress
from fprev.probe.calling.opening import opened
from fprev.probe.concluding import spec_of
from fprev.probe.order.search import Method
from fprev.probe.routes import Route
from fprev.probe.symptoms import Refusal
from fprev.targets.options import Options
from fprev.targets.protocol import Function
from fprev.targets.request import Request, resolve

log = logging.getLogger(__name__)


def reveal(
    target: Function,
    *,
    n: int | None = None,
    shape: Sequence[int] | None = None,
    dtype: Any = None,
    out_dtype: Any = None,
    device: str | None = None,
    at: Sequence[int] | int | None = None,
    layout: str | Sequence[str] | None = None,
    settings: Mapping[str, object] | None = None,
    backend: str | None = None,
    op: str | None = None,
    bias: str | None = None,
    method: str = "auto",
    seed: int = 0,
    progress: Progress | None = None,
    scales: str | None = None,
    inputs: Sequence[Any] | None = None,
    stage: str | None = None,
) -> Spec:
    """Finds, from calls alone, how a target adds its terms.

    :param target: a built-in name such as "torch.matmul", a callable, "module:function", "file.py:function",
        or an expression in x and y.
    :param n: the number of terms; n x n for a matvec and n x n x n for a matmul. The default is 256.
    :param shape: (M, K) for a matvec, or (M, K, N) for a matmul.
    :param dtype: of all operands, or one for each. The default is float32.
    :param out_dtype: a result type to ask the library for.
    :param at: the output that ``spec.tree`` describes. The spec holds every output's tree.
    :param layout: of all operands, or one for each, such as "F" or "C:step=2:offset=8".
    :param settings: the backend's switches, such as ``{"threads": 1}``. They are restored afterwards.
    :param backend: whose arrays a callable takes. The default is NumPy's.
    :param op: "sum", "dot", "matvec" or "matmul", where a callable's signature and the shape do not tell; or
        einsum's subscripts for any other reduction, such as "ij->j".
    :param bias: "full" or "row": the shape of a callable's last argument, if that is an accumulator or bias.
    :param method: "auto", "on-demand" (no guesses) or "all-pairs".
    :param progress: told the phase and the number of calls after each call.
    :param scales: "tensor", "row", or block shapes such as "1x128,128x128": a matmul takes two float32 scale operands,
        after all the others.
    :param inputs: the shape of each argument, or example arrays, whose dtypes and strides are then used too. fprev
        finds which elements feed each output, so this takes the place of n, shape, op and bias.
    :param stage: of attention: "scores", "weights" (the default) or "values".
    :raises UnexplainedError: if the target has no summation tree.
    :raises FprevError: for bad arguments, a missing library or device, or a target that raises.
    """
    options = Options(n, shape, dtype, out_dtype, device, layout, settings, backend, op, bias, scales, inputs, stage)
    return reveal_request(resolve(target, options), at, method, seed, progress)


def reveal_request(
    request: Request,
    at: Sequence[int] | int | None = None,
    method: str = "auto",
    seed: int = 0,
    progress: Progress | None = None,
    must_show: bool = True,
) -> Spec:
    """As ``reveal``. Unless it ``must_show`` the output ``at``, that only has the first claim on the calls."""
    domain = request.domain
    random = seeded(seed)
    chosen = choice(Method, "method", method)
    output = None if at is None else whole_numbers("at", at)
    if output is not None and domain.wiring.is_known:
        domain.cell(output)  # which refuses a bad one before any work
    stage = None if request.options.stage is None else choice(Stage, "stage", request.options.stage)
    if stage and domain.wiring.is_known:
        raise FprevError("only attention has stages; give its three inputs")
    if chosen is Method.ALL_PAIRS and domain.length > limits.MOST_ALL_PAIRS_TERMS:
        raise FprevError(f"the all-pairs method is limited to {limits.MOST_ALL_PAIRS_TERMS:,} terms")

    with opened(request) as target:
        started = time.perf_counter()
        log.info("revealing %s: %s, %s", request.label, domain.dtype_text, domain.shape_text)
        try:
            draft = Route(chosen, random, stage, output).follow(Caller(request, target, progress))
        except (Refusal, UnexplainedError) as error:
            log.info("giving up: %s", error)
            raise _refusal(request, error) from None
        spec = spec_of(draft, request.label, target, chosen.value, int(seed), started)
    return showing(spec, output) if output is not None and must_show else spec


def _refusal(request: Request, error: Refusal | UnexplainedError) -> UnexplainedError:
    domain = request.domain
    message = f"{request.label} has no summation tree: {error}"
    if error.cause in (Cause.MISCOUNTED, Cause.WIRING) and isinstance(domain.op, Reduction):
        message += f"; does it compute {domain.op}?"
    cell = error.why.facts.get("cell") if isinstance(error, Refusal) and domain.wiring.is_known else None
    return UnexplainedError(message, cause=error.cause, output=cell and domain.output(*cell))
