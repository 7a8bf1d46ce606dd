"""References against float64 libraries, and tables against the results that they were given."""

import numpy as np
import pytest
import scipy.special

from fprev.model.functions import tables
from fprev.model.functions.references import REFERENCES, reference
from fprev.model.functions.routine import Table
from fprev.model.numerics.formats import BFLOAT16, E4M3, E5M2_FNUZ, FLOAT16

NOT_IN_NUMPY = {"sigmoid": scipy.special.expit, "erf": scipy.special.erf, "rsqrt": lambda x: 1 / np.sqrt(x)}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def bits(x):
    return np.where(np.isnan(x), np.nan, x).view(f"i{x.itemsize}")


@pytest.mark.parametrize("function", REFERENCES)
def test_a_reference_is_nearly_always_the_nearest(function):
    random = np.random.default_rng(0)
    anywhere = random.integers(2**32, size=2**16, dtype=np.uint32).view(np.float32)
    x = np.concatenate([anywhere, 4 * random.standard_normal(2**16, np.float32), np.float32([0, np.inf, -np.inf])])
    nearest = (NOT_IN_NUMPY.get(function) or getattr(np, function))(x.astype(np.float64)).astype(np.float32)
    distances = bits(reference(function)(x)) - bits(nearest)
    assert np.abs(distances).max() <= 1 and np.count_nonzero(distances) <= 3


@pytest.mark.parametrize("format", [BFLOAT16, FLOAT16, E4M3, E5M2_FNUZ], ids=str)
def test_a_listing_has_a_result_for_every_value(format):
    values = tables.every_value(format)
    results = np.where(np.isnan(values), np.float32(-7), np.arange(len(values), dtype=np.float32))
    assert (tables.listing(format, results)(values) == results).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_search_knows_its_values_and_no_others(dtype):
    values = np.append(np.random.default_rng(0).standard_normal(1000), [0, -0.0, np.inf]).astype(dtype)
    routine = tables.searching("", values[1:], 1 / values[1:])
    assert (routine(values[1:]) == 1 / values[1:]).all() and np.isnan(routine(values[:1])).all()


@pytest.mark.parametrize(
    "count, distances, binades",
    [(1, [1], [0]), (3000, [-1, 1, 2**30], range(0, 512, 2)), (10**5, [-1, 1], [3, 300]), (10**5, range(1, 9), [511])],
    ids=["one", "hashed", "packed in 2 bits", "packed in 4"],
)
def test_a_corrected_reference_departs_where_it_should_and_nowhere_else(count, distances, binades):
    random = np.random.default_rng(count)
    departures = {}
    for binade in binades:
        fractions = np.union1d(random.integers(2**23, size=count), [0, 2**23 - 1])
        departures[binade] = Table(np.array([fractions, random.choice(distances, len(fractions))], np.int32))
    departures[binades[0] + 1 & 511] = departures[binades[0]]
    keys = np.concatenate([(binade << 23) + each.values[0].astype(np.uint32) for binade, each in departures.items()])
    planted = np.concatenate([each.values[1] for each in departures.values()])
    others = np.concatenate([keys + 1, keys ^ 2**23, random.integers(2**32, size=2**16, dtype=np.uint32)])
    x = np.append(keys, others[~np.isin(others, keys)]).view(np.float32)
    got = tables.corrected(reference("reciprocal"), departures)(x)
    expected = bits(1 / x) + np.pad(planted, (0, len(x) - len(planted)))
    assert (bits(got) == bits(expected.view(np.float32))).all()


def test_full_hash_tables_need_no_more_room(request):
    """Two hashes that were multiples of each other made torch.cos's tables four times as large, past a file's limit."""
    bits = 24 if request.config.getoption("--all") else 18
    random = np.random.default_rng(0)
    fractions = (np.unique(random.integers(2**23, size=int(0.9 * 2**bits / 200))) for _ in range(200))
    departures = {binade: Table(np.array([it, np.ones_like(it)], np.int32)) for binade, it in enumerate(fractions)}
    routine = tables.corrected(reference("cos"), departures)
    assert max(each.table.values.size for each in routine.instructions if each.table) == 2**bits
