import pytest

import fprev


@pytest.fixture(scope="session")
def million():
    return fprev.reveal("numpy.sum", n=1_000_000)
