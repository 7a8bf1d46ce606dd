"""Finding whether a run has compiled regions, and learning to imitate them."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from fprev.targets import FprevError
from fprev.targets.private import Value, WatchedRun, digest_of
from fprev_backends.torch_fixes import INDUCTOR
from fprev_backends.torch_tracing.compiled.blaming import Blame, blame_of
from fprev_backends.torch_tracing.compiled.forcing import KernelForcer, around_each_graph, may_have_compiled
from fprev_backends.torch_tracing.compiled.imitating import Imitation
from fprev_backends.torch_tracing.compiled.taping import Tape

log = logging.getLogger(__name__)

TRIED_WITH = "2.13."


class Opener:
    """``watch`` is the tracer's own, which takes any last hooks after its other arguments."""

    def __init__(self, watch: Callable[..., WatchedRun[Value]], random_state: Callable[[], Callable[[], None]]) -> None:
        self._watch = watch
        self._random_state = random_state
        self._blames: dict[Callable[[], Any], Blame] = {}

    def imitation_of(self, function: Callable[[], Any]) -> Imitation | None:
        return Imitation(self._blames[function]) if function in self._blames else None

    def first_run(self, function: Callable[[], Any]) -> WatchedRun[Value] | None:
        """Makes it as it is, and returns it unless it has regions that can be imitated."""
        rewind = self._random_state()
        graphs = []
        had_compiled = may_have_compiled()

        def run(*last_hooks: Any) -> WatchedRun[Value]:
            rewind()
            return self._watch(function, (), None, True, True, *last_hooks)

        def note(graph: Any, call: Callable[[], Any]) -> Any:
            graphs.append(graph)
            return call()

        with around_each_graph(note):
            first = run()
        if may_have_compiled() and not had_compiled:  # then it was compiled before there was anything to note it by
            with around_each_graph(note):
                run()
        if not graphs:
            return first
        try:
            if torch.__version__.startswith(TRIED_WITH) and (blame := _learned(run)):
                self._blames[function] = blame
                rewind()
                return None
        except FprevError as error:
            log.info("the compiled code cannot be followed: %s", error)
        return replace(first, operators=first.operators | {INDUCTOR}, has_opaque_code=True)


def _learned(run: Callable[..., WatchedRun[Value]]) -> Blame | None:
    tape = Tape()
    with torch.compiler.set_stance("force_eager"):
        eager = run(tape)
    forcer = KernelForcer(tape)
    with around_each_graph(forcer.around):
        forced = run()
    if [digest_of(each.read()) for each in forced.returned] != [digest_of(each.read()) for each in eager.returned]:
        log.info("with all that was found forced, the compiled run still gives other bits than the eager one")
        return None
    return blame_of(tape, forcer.deviations)
