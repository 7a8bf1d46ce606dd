"""Which call of the first run is the partner of a call of the second."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

from fprev.model.runs.trace import Call, Trace
from fprev.studies.runs.matching.comparing import Compared, Comparer, Pair
from fprev.studies.runs.matching.findings import Plan

#: Candidates come from after the last partner, from before it, and from the start, as when a model is called again.
_AHEAD = 8
_BEHIND = 4
_FROM_THE_START = 8
_MOST_WHEN_THOROUGH = 256


class Pairing:
    def __init__(self, first: Trace, plan: Plan) -> None:
        self._calls = first.calls
        self._plan = plan
        self._places: defaultdict[tuple[str, str | None], list[int]] = defaultdict(list)
        for call in first.calls:
            self._places[call.family, call.module].append(call.index)
            self._places[call.family, None].append(call.index)
        self._modules = {call.module for call in first.calls}
        self._weights = {each.unrounded.digest for call in first.calls for each in call.inputs if each.is_weight}
        self._names = {each.parameter for call in first.calls for each in call.inputs if each.parameter}
        #: Whether both runs have been seen to name some weight alike. They then name all alike, whatever the values.
        self._shares_names = False
        #: For each call of the second run: the one of the first that is in its place, whether or not they agree.
        self._partners: dict[int, int] = {}
        self._cursor = -1

    def candidates(self, call: Call, compare: Comparer) -> list[Pair]:
        self._shares_names |= any(each.parameter in self._names for each in call.inputs)
        places = self._places[call.family, call.module if call.module in self._modules else None]
        start = bisect_right(places, self._cursor)
        near = places[start : start + _AHEAD] + places[:_FROM_THE_START] + places[max(0, start - _BEHIND) : start][::-1]
        if self._plan.is_thorough:
            near += places[:_MOST_WHEN_THOROUGH]
        pairs = (Pair(self._calls[index], call, compare) for index in dict.fromkeys(near))
        return [pair for pair in pairs if pair.has_results]

    def by_value(self, pairs: Sequence[Pair]) -> Pair | None:
        """Returns one whose results meet; or failing that, in widened runs, some of them."""
        if pairs and pairs[0].compare.is_wide:
            partly = (pair for pair in pairs if any(each.meets and _is_telling(each) for each in pair.results))
            return next((pair for pair in pairs if pair.meets), None) or next(partly, None)
        # Results that are only near may be so by chance.
        pairs = [pair for pair in pairs if pair.b.inputs or self._is_in_step(pair)]
        if pairs and pairs[0].has_equal_hashes:
            return pairs[0]
        equal_inputs = (pair for pair in pairs if pair.inputs and all(each.is_equal for each in pair.inputs))
        near = (pair for pair in pairs if pair.meets and (pair.has_the_same_inputs or pair.has_equal_hashes))
        return next((pair for pair in equal_inputs if pair.meets), None) or next(near, None)

    def by_place(self, pairs: Sequence[Pair]) -> Pair | None:
        """Returns the one that most plainly stands where the call does, if any does."""
        pairs = [pair for pair in pairs if (pair.b.index, pair.a.index) not in self._plan.cleared]
        evidence = [(self._evidence(pair), pair) for pair in pairs if not self._has_another_weight(pair)]
        signs, best = max(evidence, key=lambda each: each[0], default=((), None))
        return best if any(signs) else None

    def take(self, pair: Pair) -> None:
        self._partners[pair.b.index] = pair.a.index
        # A call with no inputs, such as one that makes zeros, has many twins.
        if pair.b.inputs or self._is_in_step(pair):
            self._cursor = pair.a.index

    def _evidence(self, pair: Pair) -> tuple[bool, ...]:
        """Returns the signs that two calls are partners, the strongest first."""
        real = [each for each in pair.inputs if each.a.is_float and _is_telling(each)]
        has_the_same_inputs = bool(pair.inputs) and all(each.meets or each.is_equal for each in pair.inputs)
        shares_a_weight = any(each.meets and each.are_given for each in real)
        shares_a_weight |= any(each.a.is_weight and (each.meets or _is_namesake(each)) for each in real)
        is_ahead = pair.a.index > self._cursor
        is_fed_alike = bool(real) and all(self._partners.get(it.b.origin, -1) == max(it.a.origin, -1) for it in real)
        shares_an_input = any(each.meets for each in real)
        signs = shares_a_weight, shares_an_input, self._is_in_step(pair), is_ahead and is_fed_alike
        return has_the_same_inputs, any(signs) and pair.has_near_results, *signs

    def _has_another_weight(self, pair: Pair) -> bool:
        """Whether the calls take two different weights that both runs have, as two experts do."""
        for ours, theirs in ((each.a.parameter, each.b.parameter) for each in pair.inputs):
            if ours and theirs and ours != theirs and self._shares_names:
                return True  # though their values may be equal, as those of two fresh norms are
        weights = [each for each in pair.other_inputs if each.are_weights and each.are_given and each.a.is_float]
        strays = [each for each in weights if not _is_namesake(each)]
        return any(self._plan.shares_weights or each.b.unrounded.digest in self._weights for each in strays)

    def _is_in_step(self, pair: Pair) -> bool:
        before = self._partners.get(pair.b.index - 1) if pair.b.index else -1
        return before is not None and pair.a.index == (before + 1) % len(self._calls)


def without_numbers(module: str) -> str:
    """Returns a name that is equal in each layer."""
    return re.sub(r"\d+", "*", module)


def _is_telling(compared: Compared) -> bool:
    # Two single numbers, such as counts, are often equal by chance.
    return min(compared.a.size, compared.b.size) > 1


def _is_namesake(compared: Compared) -> bool:
    # A name with no dot is of a model's own attribute, and two small models both have one called weight.
    return compared.a.parameter == compared.b.parameter and "." in compared.a.parameter
