"""Run by torchrun: reveals the all-reduce, and holds its spec against Gloo itself on other values."""

import sys

import numpy as np
import torch
import torch.distributed as dist

import fprev
from fprev.cli.main import main

dist.init_process_group("gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()
try:
    main(["reveal", "torch.all_reduce", "-n", "1001", "-o", "ring.json"])
except SystemExit as stop:
    assert stop.code == 0
dist.barrier()

# Collectives are slow when ranks outnumber cores, so only the smaller job tries more.
more = [fprev.reveal("torch.all_reduce", n=1, dtype="float16")] if ranks == 3 else []
for spec in (fprev.load("ring.json"), *more):
    for seed in range(5):
        buffers = np.random.default_rng(seed).standard_normal((ranks, *spec.domain.result_shape))
        buffers = buffers.astype(spec.domain.result.name)
        own = torch.from_numpy(buffers[rank].copy())
        dist.all_reduce(own)
        assert own.numpy().tobytes() == spec.replay(*buffers).tobytes() == spec.replay(buffers).tobytes()
for spec in more:
    assert fprev.verify(spec, lambda buffer: dist.all_reduce(buffer), backend="torch")

try:
    fprev.reveal(lambda buffer: dist.all_reduce(buffer) or buffer + rank, op="all_reduce", backend="torch")
except fprev.UnexplainedError as error:
    assert "different bits" in str(error)
else:
    sys.exit("ranks that disagree were explained")
dist.destroy_process_group()
