"""Replay, against the library whose bits it gives."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np

import fprev
from benchmarks.speed.rows import PYTHON, Row
from benchmarks.timing import best_of

#: A library's threads spin for a while after a call, and would take cores from the replay.
_SETTLING_SECONDS = 0.3


def replays() -> Iterator[Row]:
    import torch
    from torch.nn import functional

    pooling = partial(functional.avg_pool2d, kernel_size=3, stride=2, padding=1)
    for work, function, shapes, goal in (
        ("`matmul`, 2x1,024x4,096", torch.matmul, [(2, 1024), (1024, 4096)], 2),
        ("`matmul`, 700x900x500", torch.matmul, [(700, 900), (900, 500)], None),
        ("`bmm`, 8 of 64x256x64", torch.bmm, [(8, 64, 256), (8, 256, 64)], None),
        ("`dot`, 100,000", torch.dot, [(100_000,), (100_000,)], None),
        ("`cumsum`, 1,000", partial(torch.cumsum, dim=0), [(1000,)], 5),
        ("`cumsum`, 50 rows of 400", partial(torch.cumsum, dim=1), [(50, 400)], 5),
        ("`sum((0, 2))`, 64x32x500", partial(torch.sum, dim=(0, 2)), [(64, 32, 500)], 5),
        ("`sum(1)`, 30x900x300", partial(torch.sum, dim=1), [(30, 900, 300)], 5),
        ("`avg_pool2d`, 16 of 56x56", pooling, [(1, 16, 56, 56)], 5),
        ("`conv2d`, 16 to 16 on 28x28", partial(functional.conv2d, padding=1), [(1, 16, 28, 28), (16, 16, 3, 3)], None),
        ("`softmax`, 64 rows of 1,000", partial(torch.softmax, dim=1), [(64, 1000)], None),
    ):
        spec = fprev.reveal(function, inputs=shapes, backend="torch")
        arrays = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes]
        theirs = best_of(50, partial(function, *map(torch.from_numpy, arrays)))
        time.sleep(_SETTLING_SECONDS)
        yield Row(work, PYTHON, best_of(50, partial(spec.replay, *arrays)), "PyTorch", theirs, goal)

    spec = fprev.reveal("sim.matmul", dtype="bfloat16", n=1024)
    arrays = list(np.random.default_rng(0).standard_normal((2, 1024, 1024), np.float32))
    theirs = best_of(20, partial(np.matmul, *arrays))
    time.sleep(_SETTLING_SECONDS)
    ours = best_of(5, partial(spec.replay, *(each.astype(spec.domain.dtypes[0].dtype) for each in arrays)))
    yield Row("An H100's bfloat16 product, 1,024 cubed", PYTHON, ours, "NumPy in float32", theirs)
