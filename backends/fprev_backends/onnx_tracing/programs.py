"""A session's model as steps.

Each is a node of the optimised graph, so it gives the session's own bits. Its float64 values come from the graph as it
was written, which has only standard operators, and no constants that were folded in float32. So each step ends in
values that both graphs name.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from onnx import helper, numpy_helper

from fprev.targets.private import Array
from fprev_backends.array_tracing.buffers import Buffer, wide_dtype
from fprev_backends.array_tracing.running import GuestRun
from fprev_backends.onnx_tracing.nodes import module_of, work_of
from fprev_backends.onnx_tracing.sessions import PartSession, model_of, optimised_model_of
from fprev_backends.onnx_tracing.wide import WideGraph, attributes_of, reads_of


def _weights(model: Any) -> dict[str, Buffer]:
    arrays = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    return {
        name: Buffer(it, is_outside=True, is_weight=True, parameter=name, lasts=True) for name, it in arrays.items()
    }


class SteppedModel:
    def __init__(self, session: Any) -> None:
        written = model_of(session)
        self._model = optimised_model_of(session)
        self._wide = WideGraph(written, written.graph.node)
        self._written_weights = _weights(written)
        self._weights = _weights(self._model)
        self.outputs = [each.name for each in self._model.graph.output]
        self._machine = repr([session.get_providers(), session.get_session_options().intra_op_num_threads])
        self._steps = []
        for nodes, outputs in self._grouped(list(self._with_activations_apart())):
            made = {name for node in nodes for name in node.output}
            inputs = list(dict.fromkeys(name for node in nodes for name in reads_of(node) if name not in made))
            part = PartSession(session, self._model, nodes, inputs, [each in self._weights for each in inputs], outputs)
            self._steps.append((nodes, inputs, outputs, part))

    def _with_activations_apart(self) -> Iterator[Any]:
        """A sum cannot be probed through a ReLU, which changes no bit by being a node of its own."""
        for node in self._model.graph.node:
            attributes = attributes_of(node) if node.op_type == "FusedGemm" else {}
            before = self._wide.makers.get(node.output[0])
            if attributes.pop("activation", None) == b"Relu" and before and before.op_type == "Relu":
                yield helper.make_node(
                    "Gemm", node.input, before.input, self._wide.makers[before.input[0]].name, **attributes
                )
                yield before
            else:
                yield node

    def _grouped(self, nodes: Sequence[Any]) -> Iterator[tuple[list[Any], list[str]]]:
        """Yields the nodes of each step, with its outputs."""
        readers = Counter([*(name for node in nodes for name in reads_of(node)), *self.outputs])
        biased = {
            name
            for node in nodes
            if node.op_type == "Add" and any(it in self._weights for it in node.input)
            for name in node.input
        }
        waiting: list[Any] = []
        for node in nodes:
            outputs = [name for name in node.output if readers[name]]
            # A product and its bias are one step, as they are one call in PyTorch.
            awaits_a_bias = node.op_type == "MatMul" and node.output[0] in biased and readers[node.output[0]] == 1
            waiting.append(node)
            if awaits_a_bias or not any(name in self._wide.makers for name in outputs):
                continue
            needed = set(node.output)
            own: list[Any] = []
            for each in reversed(waiting):
                if needed.intersection(each.output):
                    needed.update(reads_of(each))
                    own.insert(0, each)
            waiting.pop()  # the others stay, since a later step may need them too
            yield own, outputs

    def run(self, run: GuestRun, feeds: Mapping[str, Buffer]) -> dict[str, Buffer]:
        buffers = {**self._weights, **feeds}
        for each in self._written_weights.values():
            run.reads(each)
        for nodes, inputs, outputs, part in self._steps:
            arrays = {name: buffers[name].array for name in inputs}
            constants = {name: name in self._weights for name in inputs}
            own_wide = partial(_in_float64, WideGraph(self._model, nodes), inputs, outputs)
            work = work_of(nodes, arrays, constants, self._machine, part, own_wide)
            as_written = partial(self._as_written, run, buffers, inputs, outputs)
            made = run.make(work, module_of(nodes), [buffers[name] for name in inputs], as_written)
            buffers |= dict(zip(outputs, made, strict=True))
        return {name: buffers[name] for name in self.outputs}

    def _as_written(
        self,
        run: GuestRun,
        buffers: Mapping[str, Buffer],
        inputs: Sequence[str],
        outputs: Sequence[str],
        wide: Sequence[Array],
    ) -> list[Array]:
        # A weight that the optimiser made, or changed, is computed again from those that were written.
        given = {name: array for name, array in zip(inputs, wide, strict=True) if name not in self._weights}

        def known(name: str) -> Array | None:
            buffer = buffers.get(name) if name not in self._weights else None
            buffer = buffer or self._written_weights.get(name)
            return given[name] if name in given else run.wide(buffer) if buffer else None

        assert run.widener
        return self._wide.values(outputs, known, run.widener.given)


def _in_float64(
    graph: WideGraph, inputs: Sequence[str], outputs: Sequence[str], arrays: Sequence[Array]
) -> list[Array]:
    known = dict(zip(inputs, arrays, strict=True))
    return graph.values(outputs, known.get, lambda array: array.astype(wide_dtype(array.dtype)))
