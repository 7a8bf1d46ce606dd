"""What a target names: a backend's operation, text that a backend resolves itself, or a user's code."""

import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fprev.model.arguments import choice
from fprev.model.errors import FprevError, nearest_name, one_line
from fprev.model.problem.reductions import Op, parse_op
from fprev.model.problem.wiring import Bias
from fprev.targets import registry
from fprev.targets.options import Options
from fprev.targets.protocol import Backend, Function, Operation
from fprev.targets.user_code import UserCode, callable_label

_SHORT_NAMES = {"np": "numpy", "jnp": "jax", "cp": "cupy"}
Loader = Callable[[str], UserCode]


class Named(NamedTuple):
    """What a target's text or callable stands for."""

    label: str
    backend_name: str
    function: Function
    operation: Operation
    advice: str | None = None  #: a likely cause, should the function raise


def look_up(target: Function, options: Options, shape: tuple[int, ...] | None, load: Loader) -> Named:
    if callable(target):
        code = UserCode.of(target, [str(getattr(target, "__module__", ""))])
        return _users(code, callable_label(target), options, shape)
    if not isinstance(target, str):
        raise FprevError(f"a target is a name or a callable, not {type(target).__name__}")
    text = target.strip()
    if found := named(text, options):
        return _as_asked(found, options)
    if re.fullmatch(r"[\w.]*", text):
        raise _no_such_name(text)
    # A spec travels, so it keeps a file's name but not its folder.
    return _users(load(text), Path(text).name if re.search(r"\.py:[\w.]+$", text) else text, options, shape)


def named(text: str, options: Options) -> Named | None:
    """Returns what the text names, unless that is a user's code."""
    return built_in(text) or _resolved_by_a_backend(text, options)


def built_in(text: str) -> Named | None:
    name, _, function = text.partition(".")
    name = _SHORT_NAMES.get(name, name)
    if name in registry.backend_names() and re.fullmatch(r"[\w.]+", function):
        operation = registry.load_backend(name).operations.get(function)
        return Named(f"{name}.{function}", name, function, operation) if operation else None
    return None


def _resolved_by_a_backend(text: str, options: Options) -> Named | None:
    found = []
    for name, backend in registry.working_backends():
        try:
            if options.backend in (None, name) and (resolved := backend.resolve(text)):
                found.append(Named(Path(text).name, name, *resolved))
        except Exception as error:  # one backend's fault must not stop the targets of all the others
            if options.backend == name or isinstance(error, FprevError):
                raise FprevError(f"the backend {name} cannot resolve {text}: {one_line(error)}") from error
            logging.getLogger(__name__).warning("fprev: the backend %s failed on %s: %s", name, text, one_line(error))
    if len(found) > 1:
        names = " and ".join(each.backend_name for each in found)
        raise FprevError(f"the backends {names} can each run {text}; choose one")
    return found[0] if found else None


def _as_asked(found: Named, options: Options) -> Named:
    """Picks the alternative that has the op and the bias which the user gave."""
    if options.backend not in (None, found.backend_name):
        raise FprevError(f"{found.label} belongs to the backend {found.backend_name}, not {options.backend}")
    operations = [found.operation, *found.operation.alternatives]
    operations = [each for each in operations if options.op is None or parse_op(options.op) == each.op]
    if not operations:
        raise FprevError(
            f"{found.label} is a {found.operation.op}, not a {options.op}; for that, give an expression or a function"
        )
    for operation in operations:
        if options.bias in (None, operation.bias):
            return found._replace(operation=operation)
    raise FprevError(f"{found.label} takes no {options.bias} bias")


def _no_such_name(text: str) -> FprevError:
    if text.endswith(".py"):
        return FprevError(f"name the function too, as in {text}:my_sum")
    close = nearest_name(text, registry.target_names())
    guess = f"; did you mean {close!r}?" if close else "."
    return FprevError(f"unknown target {text!r}{guess} See `fprev list`, or give module:function or an expression in x")


def _users(code: UserCode, label: str, options: Options, shape: tuple[int, ...] | None) -> Named:
    name = options.backend or "numpy"
    advice = None
    if others := sorted(code.packages.intersection(registry.backend_names()) - {name, "numpy"}):
        advice = f"it was given {name} arrays; for {others[0]} arrays, set the backend to {others[0]}"
    operation = _operation_of(code, label, registry.load_backend(name), shape, options)
    return Named(label, name, code.function, operation, advice)


def _operation_of(
    code: UserCode, label: str, backend: Backend, shape: tuple[int, ...] | None, options: Options
) -> Operation:
    """Returns what a user's function computes, from the options, or else from the number of its parameters."""
    parameters = code.parameters
    if options.inputs:
        if parameters and parameters > len(options.inputs):
            raise FprevError(f"{label} needs {parameters} arguments, but {len(options.inputs)} input(s) were given")
        return Operation(Op.SUM)  # the request puts the inputs in its place
    if parameters and (options.block_format or options.scales):
        if parameters < 4:
            raise FprevError(f"{label} must take two factors, any bias, and then the two arrays of scales")
        parameters -= 2
    if options.op is not None:
        op = parse_op(options.op)
    elif parameters is None:
        raise FprevError(f"{label} has no signature to tell its operation; set op to one of: {', '.join(Op)}")
    elif options.scales:
        op = Op.MATMUL
    elif parameters == 1:
        op = Op.SUM
    else:
        op = {2: Op.MATVEC, 3: Op.MATMUL}.get(len(shape or ()), Op.DOT)
    if parameters and parameters > op.factors + 1:
        advice = "; if the last two are scales, give --scales" if parameters in (4, 5) and not options.scales else ""
        raise FprevError(
            f"{label} needs {parameters} arguments, but a {op} has {op.factors} and at most one bias{advice}"
        )
    if op is Op.ALL_REDUCE:
        # The function takes this rank's buffer, and the backend knows the job.
        for operation in backend.operations.values():
            if operation.op is op:
                return operation
        raise FprevError("an all_reduce of your own needs a backend that has one, such as torch")
    if options.bias is not None:
        return Operation(op, choice(Bias, "bias", options.bias))
    return Operation(op, Bias.FULL if parameters == op.factors + 1 else None)
