"""From what a user asks for to a backend, a function and a domain."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from fprev.model.arguments import whole_numbers
from fprev.model.errors import FprevError, TargetError, one_line, unknown
from fprev.model.numerics.formats import FLOAT32, RESULT_DTYPES, Format, dtype_format
from fprev.model.problem.domain import Domain
from fprev.model.problem.layout import Layout
from fprev.model.problem.reductions import Op, Reduction
from fprev.model.problem.scale_tiles import ScaleTiles
from fprev.model.problem.strands import Wired
from fprev.targets import registry
from fprev.targets.inputs import layout_of_parts, part_dtype, with_plain_inputs
from fprev.targets.libraries_called import Watched
from fprev.targets.lookup import Loader, Named, look_up, named
from fprev.targets.memory import with_operands
from fprev.targets.options import Options
from fprev.targets.protocol import ArrayTarget, Backend, Function, Operation, Target
from fprev.targets.user_code import load_user_code

if TYPE_CHECKING:
    from fprev.targets.remote import Worker


@dataclass(frozen=True)
class Request:
    """A function, the backend that runs it, and the domain on which it is to run."""

    label: str
    backend_name: str
    backend: Backend = field(repr=False)
    function: Function
    domain: Domain
    advice: str | None = None  #: a likely cause, should the function raise
    #: What was asked for, from which another process makes the same request. A callable has no text.
    text: str = ""
    options: Options = field(default_factory=Options)
    #: Of this process, if every rank of a job makes this same request. Only rank 0 then reports.
    rank: int = 0
    is_collective: bool = False
    worker: "Worker | None" = None
    #: If not, a function with a sum inside stays order-only, and an elementwise one is refused.
    seeks_formulas: bool = True
    #: Whether a float32 function that is no known algorithm may be read over every input, which takes half a minute.
    reads_tables: bool = True
    #: Equal for callables that are one operator of a library, and so cannot change. Its table is then read only once.
    identity: str = ""
    #: For a callable that only wraps an operator of some other backend: any request for that backend, on its device.
    wrapped: "Request | None" = None

    def run_by(self, worker: "Worker") -> "Request":
        if not self.text:
            raise FprevError("only a target given as text can run in another process")
        if not self.is_collective:
            return replace(self, worker=worker)
        if worker.variables or worker.python:
            raise FprevError("an all_reduce runs in the job's own processes; set variables before torchrun")
        return self

    def on_inputs(self, shape: tuple[int, ...], layout: Layout, dtypes: Sequence[Format]) -> "Request":
        """Returns a request for the same function, device and settings, on inputs that have one shape and layout."""
        count = len(dtypes)
        wired = Wired((len(shape),) * count)
        domain = replace(self.domain, op=wired, shape=shape * count, dtypes=tuple(dtypes), layouts=(layout,) * count)
        options = replace(self.options, n=None, shape=None, op=None, inputs=[shape] * count, layout=str(layout))
        return replace(self, domain=domain, options=replace(options, dtype=[format.name for format in dtypes]))

    def for_built_in(self, name: str) -> "Request":
        """Returns a request for one of the same library's operations, which returns its inputs' dtype."""
        own = self.wrapped or self
        label = f"{own.backend_name}.{name}"
        domain = replace(own.domain, out_dtype=None, out_dtype_asked=False)
        options = replace(own.options, out_dtype=None)
        return replace(own, label=label, text=label, function=name, domain=domain, options=options)

    def afresh(self) -> AbstractContextManager[None]:
        """Returns a context in which a target that has a worker starts as in a new process, and leaves no trace."""
        return self.worker.afresh(self.text, self._plain_options()) if self.worker else nullcontext()

    def _plain_options(self) -> dict[str, Any]:
        """Returns the options in built-in types, which a worker can be sent."""
        return dict(json.loads(json.dumps(vars(self.options), default=str)))

    def _open(self) -> AbstractContextManager[Target | ArrayTarget]:
        if self.worker:
            return self.worker.open(self.text, self._plain_options())
        registry.require_library(self.backend_name, self.backend)
        return self.backend.open(self.function, self.domain)

    @contextmanager
    def open(self) -> Iterator[Target]:
        with ExitStack() as stack:
            try:
                target = stack.enter_context(self._open())
            except FprevError:
                raise
            except Exception as error:
                raise TargetError(f"cannot set up {self.label}: {one_line(error)}") from error
            kept = with_operands(target, self.domain)
            yield Watched(kept, self.backend.module) if callable(self.function) and not self.worker else kept


def resolve(
    target: Function, options: Options, worker: "Worker | None" = None, load: Loader = load_user_code
) -> Request:
    """Returns the request for a target. Given a ``worker``, that is loaded and run only there, unless an all_reduce."""
    if options.n is not None and options.shape is not None:
        raise FprevError("give n or shape, not both")
    options = with_plain_inputs(options)
    shape = None if options.shape is None else whole_numbers("shape", options.shape)
    if worker and options.op != Op.ALL_REDUCE:
        load = worker.describe
    found = look_up(target, options, shape, load)
    backend = registry.load_backend(found.backend_name)
    operation = found.operation
    (n,) = whole_numbers("n", [operation.default_n if options.n is None else options.n])
    asked = options
    rank = 0
    if options.inputs or operation.inputs:
        operation, shape, asked = _with_inputs(found, backend, options, n)
    elif operation.place:
        registry.require_library(found.backend_name, backend)
        rank, ranks = operation.place()
        shape = _with_ranks((n,) if shape is None else shape, ranks)
    elif shape is None:
        shape = (n,) * len(operation.op.dimensions)
    request = Request(
        found.label,
        found.backend_name,
        backend,
        found.function,
        _domain(found.backend_name, backend, operation, shape, asked),
        found.advice,
        text=target if isinstance(target, str) else "",
        options=options,
        rank=rank,
        is_collective=operation.place is not None,
    )
    return request.run_by(worker) if worker else request


def _with_ranks(shape: tuple[int, ...], ranks: int) -> tuple[int, ...]:
    if len(shape) != 1 and shape[1:2] != (ranks,):
        raise FprevError(f"this all_reduce is for {'x'.join(map(str, shape[1:]))} ranks, but the job has {ranks}")
    return (*shape, ranks) if len(shape) == 1 else shape


def _with_inputs(
    found: Named, backend: Backend, options: Options, n: int
) -> tuple[Operation, tuple[int, ...], Options]:
    """Returns an operation with no wiring yet, its shape, and options with each input's real dtype and layout."""
    operation = found.operation
    if not backend.takes_inputs or operation.place:
        raise FprevError(
            f"{found.label} has a fixed signature, so give n or a shape, with its op, and not inputs (--input)"
        )
    if options.shape is not None:
        raise FprevError(f"{found.label} takes n, or the shape of each input (--input), and not a shape")
    own_shapes = operation.inputs(n) if operation.inputs and not options.inputs else ()
    shapes = [tuple(each) for each in options.inputs or own_shapes]
    usual = operation.input_dtypes() if operation.input_dtypes else [operation.dtype]
    dtypes = _for_each(options.dtype or _one_if_alike(usual), len(shapes))
    layouts = _for_each(options.layout or "C", len(shapes))
    for what, given in (("dtype", dtypes), ("layout", layouts)):
        if len(given) != len(shapes):
            raise FprevError(f"there are {len(shapes)} input(s), but {len(given)} {what}s were given")
    complex_inputs = tuple(number for number, dtype in enumerate(dtypes) if part_dtype(dtype))
    for number in complex_inputs:
        layouts[number] = layout_of_parts(shapes[number], Layout.parse(str(layouts[number])))
        shapes[number] += (2,)
        dtypes[number] = part_dtype(dtypes[number])
    operation = Operation(Wired(tuple(map(len, shapes)), complex_inputs=complex_inputs))
    return operation, sum(shapes, ()), replace(options, dtype=dtypes, layout=layouts)


def _like_inputs(domain: Domain, given: Options) -> Options:
    """Returns the options that give a function the operands of this domain, apart from what is ``given``."""
    dtypes = [format.name for format in domain.dtypes]
    layouts = list(domain.layouts)
    for number in domain.wiring.complex_inputs:
        dtypes[number] = f"complex{16 * domain.dtypes[number].dtype.itemsize}"
        layouts[number] = replace(layouts[number], strides=tuple(each // 2 for each in layouts[number].strides[:-1]))
    is_resized = given.n is not None or given.shape is not None
    return replace(
        given,
        inputs=None if is_resized else given.inputs or domain.inputs or domain.operand_shapes,
        dtype=given.dtype or _one_if_alike(dtypes),
        device=given.device or domain.device,
        layout=given.layout or (None if is_resized or given.inputs else list(map(str, layouts))),
    )


def request_like(
    domain: Domain, target: Function, given: Options | None = None, worker: "Worker | None" = None
) -> Request:
    """Returns a request for ``target`` on a spec's domain, apart from what is ``given``.

    A setting of the spec's that is given with no value is dropped.
    """
    given = given or Options()
    own = dict(given.settings or {})
    kept = {name: value for name, value in domain.settings.items() if name not in own}
    own = {name: value for name, value in own.items() if value not in ("", None) or name not in domain.settings}
    given = replace(given, settings=own)
    known = named(target.strip(), given) if isinstance(target, str) else None
    if domain.inputs or given.inputs or (known and _needs_inputs(known.operation, domain)):
        options = _like_inputs(domain, given)
    else:
        options = _like_subscripts(domain, given)
    request = resolve(target, options, worker)
    if request.domain.bias != options.bias:
        raise FprevError(f"{request.label} takes one more operand than the spec's {domain.op} has")
    inherited = {name: value for name, value in kept.items() if name in request.backend.settings}
    asked = domain.out_dtype if domain.out_dtype_asked and isinstance(request.function, str) else None
    options = replace(options, settings=inherited | own, out_dtype=given.out_dtype or asked)
    return resolve(target, options, worker)


def _needs_inputs(operation: Operation, domain: Domain) -> bool:
    """Whether a built-in target must be given inputs to be this domain, as numpy.matmul must to be batched."""
    return bool(operation.inputs) or (isinstance(domain.op, Reduction) and operation.op != domain.op)


def _like_subscripts(domain: Domain, given: Options) -> Options:
    return replace(
        given,
        shape=domain.shape if given.n is None and given.shape is None else given.shape,
        dtype=given.dtype or (domain.block.name if domain.block else domain.dtypes),
        device=given.device or domain.device,
        layout=given.layout or [str(each) for each in domain.layouts],
        op=given.op or str(domain.op),
        bias=given.bias or domain.bias,
        scales=given.scales or (str(domain.scales) if domain.scales else None),
    )


def _one_if_alike(dtypes: Sequence[str]) -> Sequence[str]:
    """Returns dtypes that hold for any number of inputs, if they can."""
    return dtypes[0] if len(set(dtypes)) == 1 else dtypes


def _for_each(given: Any, count: int) -> list[Any]:
    """Returns a value for each operand, from one for all, a sequence, or text with commas."""
    if isinstance(given, str):
        given = given.split(",")
    values = list(given) if isinstance(given, Sequence) else [given]
    return values * count if len(values) == 1 else values


def _dtypes(given: Any, out_dtype: Format | None, operation: Operation) -> tuple[Format, ...]:
    dtypes = list(map(dtype_format, _for_each(operation.dtype if given is None else given, operation.op.factors)))
    if operation.bias and len(dtypes) == operation.op.factors:
        # Unless it is given its own, a bias has the result's type.
        dtypes.append(out_dtype or (dtypes[0] if dtypes[0].name in RESULT_DTYPES else FLOAT32))
    return tuple(dtypes)


def _domain(name: str, backend: Backend, operation: Operation, shape: tuple[int, ...], options: Options) -> Domain:
    if not isinstance(options.settings or {}, Mapping):
        raise FprevError(f"settings is a mapping from names to values, not {options.settings!r}")
    settings = {}
    for key, value in (options.settings or {}).items():
        if key not in backend.settings:
            raise unknown(f"{name} setting", key, backend.settings)
        settings[key] = backend.settings[key].parse(key, value)
    block = options.block_format
    if (block or options.scales) and not backend.takes_block_scales:
        raise FprevError(f"the {name} backend has no {'block-scaled formats' if block else 'scale operands'}")
    out_dtype = None if options.out_dtype is None else dtype_format(options.out_dtype)
    layouts = _for_each(options.layout or operation.layouts, operation.op.factors + bool(operation.bias))
    domain = Domain(
        op=operation.op,
        shape=shape,
        dtypes=_dtypes(block.element if block else options.dtype, out_dtype, operation),
        layouts=tuple(Layout.parse(str(layout)) for layout in layouts),
        out_dtype=out_dtype,
        bias=operation.bias,
        device=str(options.device or backend.default_device).lower(),
        settings=settings,
        out_dtype_asked=out_dtype is not None,
        block=block,
        scales=ScaleTiles.parse(options.scales) if options.scales else None,
    )
    if domain.bias and domain.einsum.batches > 1:
        raise FprevError("a batched product has no bias here; give its inputs (--input) in place of a shape")
    return domain
