"""The floor of a block-scaled unit, which only real scales reach. Everything here is simulated."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from fprev.model.replay.claim import Claim
from fprev.model.summation.outputs import OutputMap
from fprev.model.summation.record import OutputClass
from fprev.probe.calling.caller import Caller
from fprev.probe.checks.checker import Checker
from fprev.probe.scales.floor import check_floor, measure_floor, with_floor
from fprev.targets.options import Options
from fprev.targets.request import resolve
from fprev.units import INSTRUCTIONS, Kernel, Simulation


@pytest.mark.parametrize(
    "dtype, result, floor, seen",
    [
        ("mxfp8", "float32", -133, -133),
        ("mxfp8", "float32", -146, -146),
        ("mxfp8", "float32", None, None),
        ("mxfp8_e5m2", "bfloat16", -133, -133),
        ("mxfp8", "float16", -133, None),
        ("mxfp4", "float32", -139, -139),
        ("mxfp4", "bfloat16", -139, -139),
        ("nvfp4", "float32", -139, None),
    ],
)
def test_a_floor_is_measured_and_checked_where_scales_reach_it(dtype, result, floor, seen):
    row = next(row for row in INSTRUCTIONS if dtype in row.inputs)
    options = Options(shape=(2, 192, 3), dtype=dtype, out_dtype=result, device="b200")
    domain = resolve("sim.addmm", options).domain
    planted = Simulation(Kernel(replace(row, unit=replace(row.unit, floor=floor))), domain)
    request = resolve(lambda a, b, c, x, y: planted(a, b, c, x, y), replace(options, device=None, bias="full"))
    known = with_floor(OutputClass(planted.tree, planted.arithmetic), None)
    with request.open() as target, np.errstate(all="ignore"):
        caller = Caller(request, target, None)
        assert measure_floor(caller, known, (1, 2)) == seen
        for claimed in (seen, -128):
            claim = Claim(domain, [with_floor(known, claimed)], OutputMap.from_grid(np.zeros(domain.grid, np.int32)))
            is_wrong = claimed != seen and result != "float16" and dtype != "nvfp4"
            assert bool(check_floor(Checker(caller, claim, None, Counter()))) == is_wrong
