"""The order of the sum inside a softmax, a variance, a norm or attention."""

from dataclasses import replace

import numpy as np

from fprev.inputs.inner import CENTRED, LEAST_CENTRED, TripleValues, candidate_masks
from fprev.inputs.positive import defining_triples
from fprev.model.numerics.formats import Array, Bools
from fprev.model.summation.pruning import lifted
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree
from fprev.probe.calling.caller import Caller
from fprev.probe.calling.colours import Colouring
from fprev.probe.draft import ClassDraft, Draft
from fprev.probe.positive.recognising import Recognised
from fprev.probe.positive.traits import InnerReader, measured, online_block
from fprev.probe.positive.triples import Guesses, TripleProbe, chain_of, tree_by_triples, working_probe
from fprev.probe.symptoms import Refusal, Symptom, Why

_MOST_SEARCHES = 16  # a causal mask has a kind of row for each length, and each search takes thousands of calls


def draft_inner(caller: Caller, inner: Recognised, wanted: int, random: np.random.Generator, guesses: Guesses) -> Draft:
    """``wanted`` is an output, flat, which is searched even if there are too many kinds for all to be."""
    domain = caller.domain
    colouring = Colouring(domain)
    sizes = domain.wiring.term_counts
    wanted_row = int(domain.cells(np.array([wanted]))[0][0])
    left = np.ones(domain.grid[0], bool)
    draft = Draft(caller)

    def reader_for(row: int) -> InnerReader:
        rows = np.flatnonzero(left & colouring.rows_like(row))
        return InnerReader(caller, inner, np.append(row, rows[rows != row]))

    def settle(rows: Array, found: OutputClass | None, why: Why) -> None:
        left[rows] = False
        draft.classes.append(ClassDraft.of(np.isin(np.arange(len(left)), rows)[:, None], found, why))

    with caller.phase("arithmetic"):
        draft.inner = measured(reader_for(int(sizes.argmax())), random)
    for turn in range(_MOST_SEARCHES):
        if not (sizes * left).any():
            break
        read = reader_for(wanted_row if turn and left[wanted_row] else int((sizes * left).argmax()))
        order = _order(read, random, guesses)
        if not (order or turn):
            raise Refusal(Symptom.ORDER_HIDDEN, function=inner.function)
        if not order:
            settle(read.rows, None, Symptom.ORDER_HIDDEN.given(function=inner.function))
            continue
        tree, members = order
        whole = lifted(OutputClass(tree, None), read.placing.leaves, domain.length)
        settle(read.rows[members], whole, Symptom.INSIDE.given(function=inner.function))
        draft.checks["masked triples"] += 2 * len(defining_triples(tree))
        if turn == 0:
            with caller.phase("arithmetic"):
                draft.inner = replace(draft.inner, block=online_block(read, tree, random))
    if left.any():
        settle(np.flatnonzero(left), None, Symptom.TOO_MANY_KINDS.given())
    return draft


def _order(read: InnerReader, random: np.random.Generator, guesses: Guesses) -> tuple[Tree, Bools] | None:
    """The tree of the first row, and the rows that have it."""
    inner = read.inner
    if read.length < 3:
        return chain_of(read.length), np.ones(len(read.rows), bool)
    if read.length < LEAST_CENTRED and inner.function in CENTRED:
        return None
    candidates = candidate_masks(read.caller.domain, inner.function, inner.stage, inner.scale)
    probe = working_probe((_probe(read, each) for each in candidates), read.length, random)
    return tree_by_triples(read.caller, probe, read.length, random, guesses(read.length)) if probe else None


def _probe(read: InnerReader, values: TripleValues) -> TripleProbe:
    """The first two terms have met first if the result is not what it is with the small terms left out."""
    if values.first == -values.second and read.inner.function not in CENTRED:
        silent = values._replace(third=0.0)
    else:
        silent = values._replace(first=read.silence, second=read.silence)
    unmoved = read(read.placing.masked(silent, (0, 1, 2)))
    return lambda triple: np.asarray(read(read.placing.masked(values, triple)) != unmoved)
