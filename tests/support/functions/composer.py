"""A random kernel for each number: a recipe, and most often a change that is planted in it."""

import random
from dataclasses import dataclass, fields, replace

import numpy as np

from tests.support.functions.parts import FOLDS, TAILS, Nudge
from tests.support.functions.recipes import WHOLE_KERNELS, Recipe

# An option that stands more than once is that much likelier.
_SELDOM = (False, False, False, True)
_OPTIONS = {
    "exp": ("NumPy's",) * 3 + ("libm's",) * 3 + ("PyTorch's", "float64's", "libm's exp2", "CUDA's"),
    "tail_exp": (None,) * 4 + ("libm's", "NumPy's"),
    "log": ("NumPy's", "libm's", "libm's", "CUDA's"),
    "root": ("divides",) * 3 + ("1 / sqrt",) * 4 + ("sqrt of 1 / x", "float64's", "CUDA's"),
    "lanes": (1, 4, 8, 16, 32, "NumPy", "NumPy", "PyTorch"),
    "fold": FOLDS,
    "tail": TAILS,
    "fuses_terms": (False, True),
    "fuses_last": (False, True),
    "divides": (False, True, True),
    "gathers_offset": _SELDOM,
    "narrows": _SELDOM,
    "moments": ("two passes",) * 3 + ("Welford", "Welford", "one pass"),
    "products": (1, 1, 1, 8, "NumPy"),
    "scales_queries": _SELDOM,
    "block": (None, 16, 32, 512),
}
_SUM = ("lanes", "fold", "tail")
_EXP = ("exp", "tail_exp")
_MOMENTS = (*_SUM, "moments", "fuses_terms", "divides")
#: The choices that each function has.
_CHOICES = {
    "exp": _EXP,
    "sigmoid": (*_EXP, "narrows"),
    "silu": (*_EXP, "narrows", "divides"),
    "rsqrt": ("root",),
    "multiply-add": ("fuses_last",),
    "lerp": ("fuses_last",),
    "softmax": (*_SUM, *_EXP, "divides", "narrows"),
    "log-softmax": (*_SUM, *_EXP, "log", "gathers_offset"),
    "logsumexp": (*_SUM, *_EXP, "log"),
    "variance": _MOMENTS,
    "deviation": _MOMENTS,
    "layer norm": (*_MOMENTS, "root", "gathers_offset", "fuses_last", "narrows"),
    "RMS norm": (*_SUM, "fuses_terms", "divides", "root", "narrows"),
    "attention": (*_SUM, *_EXP, "divides", "narrows", "fuses_last", "products", "scales_queries", "block"),
}
#: Kernel n is of family n mod 4.
FAMILIES = {
    "elementwise": ("exp", "sigmoid", "silu", "rsqrt", "multiply-add", "lerp"),
    "softmax": ("softmax", "softmax", "log-softmax", "logsumexp"),
    "norms": ("variance", "deviation", "layer norm", "layer norm", "RMS norm"),
    "attention": ("attention",),
}
#: The parts of the result that a change may be kept to.
_PLACES = ("an odd row", "an odd column", "an odd output", "an odd tail")


@dataclass(frozen=True)
class Kernel:
    """It gives the results of ``changed`` where ``place`` says, and elsewhere those of ``plain``."""

    shapes: list
    dtype: str
    plain: Recipe
    changed: Recipe
    plant: str | None = None
    place: tuple | None = None  #: slices of the result's last two axes; None is all of it

    def __call__(self, *arrays):
        if self.place is None:
            return self.changed(*arrays)
        result = self.plain(*arrays)
        index = (..., *self.place[: result.ndim])
        result[index] = self.changed(*arrays)[index]
        return result

    @property
    def needs_a_gpus_functions(self):
        return any("CUDA" in str(each) for each in (self.plain, self.changed))

    def __str__(self):
        text = (
            f"{self.dtype} {self.plain.function} of {self.shapes}: {_unlike(self.plain, Recipe(self.plain.function))}"
        )
        return f"{text}; with {self.plant}: {_unlike(self.changed, self.plain)}" if self.plant else text


def _unlike(recipe, other):
    names = (each.name for each in fields(Recipe))
    return ", ".join(
        f"{name}={getattr(recipe, name)}" for name in names if getattr(recipe, name) != getattr(other, name)
    )


def family_of(number):
    return list(FAMILIES)[number % len(FAMILIES)]


def composed(number):
    draw = random.Random(number)
    family = family_of(number)
    function = draw.choice(FAMILIES[family])
    dtype = draw.choice(["float32", "float32", "bfloat16", "float16"])
    shapes = _shapes(function, draw)
    recipe = Recipe(function, **{name: draw.choice(_OPTIONS[name]) for name in _CHOICES[function]})
    if family == "norms":
        correction = draw.choice([0, 1]) if function in ("variance", "deviation") else 0
        recipe = replace(recipe, epsilon=draw.choice([1e-5, 1e-6, 1e-12]), correction=correction)
    if family == "attention":
        recipe = replace(recipe, causal=draw.choice(_SELDOM))
    library = draw.choice(["PyTorch", "PyTorch", "CUDA", None, None, None, None, None])
    if function in WHOLE_KERNELS.get(library, ()) and (library != "CUDA" or _fits_cuda(function, shapes, dtype)):
        recipe = replace(recipe, kernel=library, causal=recipe.causal and library != "CUDA")
    kernel = _planted(Kernel(shapes, dtype, recipe, recipe), family, draw)
    return replace(kernel, plain=_without_idle_choices(kernel.plain), changed=_without_idle_choices(kernel.changed))


def _without_idle_choices(recipe):
    """A library's whole kernel heeds few choices, and the others would mislead in its description."""
    if recipe.kernel == "composed":
        return recipe
    heeded = ["kernel", "epsilon", "correction", "causal", "flushes"]
    if recipe.kernel == "CUDA" and recipe.function == "attention":
        heeded += ["block", "fuses_last"]
    return Recipe(recipe.function, **{name: getattr(recipe, name) for name in heeded})


def _shapes(function, draw):
    rows, length = draw.choice([3, 5, 8, 17]), draw.choice([20, 37, 64, 100, 131, 200])
    if function == "attention":
        features = draw.choice([8, 16, 24])
        return [(rows, features), *[(draw.choice([12, 32, 45, 72]), features)] * 2]
    if function in ("layer norm", "RMS norm"):
        return [(rows, length), *[(length,)] * draw.choice([0, 1, 2 if function == "layer norm" else 1])]
    return [(rows, length)] * {"multiply-add": 3, "lerp": 2}.get(function, 1)


def _fits_cuda(function, shapes, dtype):
    return dtype != "float32" if function == "attention" else shapes[0][1] % 4 == 0


def _planted(kernel, family, draw):
    recipe = kernel.plain
    choices = _CHOICES[recipe.function]
    changes = {"flushed results": {"flushes": True}}
    if recipe.kernel == "composed":
        if "lanes" in choices:
            changes["an unusual lane count"] = {"lanes": draw.choice([2, 3, 6, 12, 24, 64])}
        if "products" in choices or ("fuses_terms" in choices and isinstance(recipe.lanes, int)):
            changes["one fused step"] = {"odd_term": draw.randrange(1, kernel.shapes[0][1])}
        if "exp" in choices:
            changes["an exponential that ends early"] = {"floor": draw.choice([-30.0, -87.0, -100.0])}
        if {"exp", "root"} & set(choices) or recipe.function == "deviation":
            shares = (8, 14, 18) if family == "elementwise" else (3, 6, 10)
            changes["an ulp in a share"] = {"nudge": Nudge(draw.choice(shares))}
            changes["an ulp in a binade"] = {"nudge": Nudge(draw.choice([0, 0, 4]), draw.randrange(-12, 7))}
    plant = draw.choice([None, None, None, *changes, *_PLACES])
    if plant is None:
        return kernel
    if plant in changes:
        return replace(kernel, plant=plant, changed=replace(recipe, **changes[plant]))
    return replace(kernel, plant=plant, changed=_neighbour(kernel, draw), place=_place(plant, kernel.shapes[0], draw))


def _neighbour(kernel, draw):
    """A recipe that differs in one choice, and if one can be found, also in its float32 results."""
    recipe = kernel.plain
    if recipe.kernel != "composed":
        return replace(recipe, kernel="composed")
    numbers = np.random.default_rng(0)
    arrays = [numbers.standard_normal(shape, np.float32) for shape in kernel.shapes]
    for _ in range(20):
        name = draw.choice(_CHOICES[recipe.function])
        neighbour = replace(recipe, **{name: draw.choice(_OPTIONS[name])})
        if neighbour(*arrays).tobytes() != recipe(*arrays).tobytes():
            break
    return neighbour


def _place(plant, shape, draw):
    row, column = (slice(start, start + 1) for start in map(draw.randrange, shape))
    everywhere = slice(None)
    tail = (slice(-1, None), slice(-draw.randint(1, 7), None))
    return dict(zip(_PLACES, [(row, everywhere), (everywhere, column), (row, column), tail], strict=True))[plant]
