"""Cases whose second side is compiled, exported or ported."""

import copy
import random

import numpy as np
import torch

from tests.support import runtimes
from tests.support.planted_models.cases import FAMILIES, Case, _data, _plant, _Sides

RUNTIMES = ("compile", "onnx", "jax")
_PLACES = {"epsilon": "0.norm", "transposed": "0.out", "gelu": "0.act"}


def case_in(runtime, seed):
    draw = random.Random(seed)
    title, a, b, bug, module = _in_jax(draw, seed) if runtime == "jax" else _of_pytorch(draw, seed, runtime)
    return Case(
        f"{seed}: {title}, {bug or 'no bug'} {module or ''}", *((a, b) if draw.random() < 0.7 else (b, a)), bug, module
    )


def _of_pytorch(draw, seed, runtime):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        # The exporter would keep one routing of the experts for all inputs.
        family = draw.choice([each for each in FAMILIES if each != "experts"])
        dtype = draw.choice([torch.float32, torch.bfloat16]) if runtime == "compile" else torch.float32
        ours = FAMILIES[family][0](draw).eval().to(dtype)
        theirs, data = copy.deepcopy(ours), _data(draw, family, dtype)
        sides = _Sides(draw, data)
        bug, module = (
            _plant(draw, theirs, "layout", sides, sides.modules_in_use(ours)) if draw.random() < 0.5 else (None, None)
        )
    title = f"{family}, {str(dtype).removeprefix('torch.')}, {runtime}"
    if runtime == "compile":
        torch.compiler.reset()
        compiled = torch.compile(theirs)
        return title, torch.no_grad()(lambda: ours(data)), torch.no_grad()(lambda: compiled(data)), bug, module
    if bug and "training" in bug:  # an export is made in inference mode
        bug, module = None, None
    # The exporter would make an input of each argument that has a default.
    forward = theirs.forward
    theirs.forward = lambda x: forward(x)
    session = runtimes.session_of(theirs.eval(), data)
    return title, torch.no_grad()(lambda: ours(data)), lambda: session.run(None, {"x": data.numpy()})[0], bug, module


def _in_jax(draw, seed):
    import jax

    def side(way, bug):
        if way == "PyTorch":
            own, inputs = runtimes.transformer_in_pytorch(seed=seed)
            return lambda: own(inputs[1])
        model, x = runtimes.transformer_in_jax(seed=seed, bug=bug)
        function = jax.vmap(model) if "vmap" in way else model
        function = jax.jit(function) if "jit" in way else function
        return (lambda: np.asarray(function(x))[1]) if "vmap" in way else (lambda: function(x[1]))

    first = draw.choice(["PyTorch", "eager", "jit"])
    second = draw.choice(["eager", "jit"] if first == "PyTorch" else ["jit", "vmap", "jit of vmap"])
    bug = draw.choice(list(_PLACES)) if draw.random() < 0.5 else None
    module = bug and (_PLACES[bug] if first == "PyTorch" else runtimes.line_of(bug))
    return f"{first} against {second}", side(first, None), side(second, bug), bug, module
