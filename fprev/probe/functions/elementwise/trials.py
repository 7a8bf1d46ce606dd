"""The final checks of an elementwise formula, at the target's own shape."""

from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from fprev.model.functions.formula import Formula
from fprev.model.functions.nodes import Applied
from fprev.probe.functions.elementwise.arguments import VOLUME, hard_cases, in_volume
from fprev.probe.functions.elementwise.independence import whole_shape
from fprev.probe.functions.elementwise.sampling import Dealer
from fprev.probe.functions.subject import TrialInput

#: For each kind of input. A large array takes no more calls than `VOLUME` needs.
_MOST_CALLS = 2**12
_FEWEST_CALLS = 8


def elementwise_trials(formula: Formula, random: np.random.Generator) -> Iterator[TrialInput]:
    domain = formula.domain
    node = formula.nodes[-1]
    assert isinstance(node, Applied)
    everywhere = Dealer(domain)
    most_calls = int(np.clip(2 * VOLUME // everywhere.size, _FEWEST_CALLS, _MOST_CALLS))

    hard = hard_cases(node.routines, domain.dtypes)
    places = np.broadcast_to(node.places.values if node.places else 0, whole_shape(domain)).ravel()
    for number in range(len(node.routines)):
        for arrays in islice(Dealer(domain, places == number).calls(hard), most_calls):
            yield TrialInput("special values and branch points", arrays)

    batches = in_volume(domain.dtypes, everywhere.size * max(1, most_calls // 64), random)
    for arrays in islice(chain.from_iterable(map(everywhere.calls, batches)), most_calls):
        yield TrialInput("values of every binade", arrays)
