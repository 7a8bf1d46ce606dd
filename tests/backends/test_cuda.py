"""`pytest -m cuda`: the cases of `scripts/gpu` in one process. Specs, inputs and outputs go under trees/."""

import os
from functools import cache
from pathlib import Path

import pytest
from gpu_check.cases import CASES, name_of, request_for
from gpu_check.trial import try_case

from fprev.targets.registry import availability
from tests.support import ROOT

pytestmark = pytest.mark.cuda

FOLDER = Path(os.environ.get("FPREV_RECORD", ROOT / "trees"))


@cache
def has_gpu(backend):
    return "cuda" in availability(backend).devices


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_on_a_gpu(case, tmp_path):
    if not has_gpu(case.partition(".")[0]):
        pytest.skip("needs a GPU")
    assert try_case(request_for(case, "cuda"), name_of(case), FOLDER, tmp_path) is None
