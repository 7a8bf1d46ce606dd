"""The switches that may make a run in JAX or ONNX Runtime agree with another."""

from fprev.targets import Fix

#: ONNX Runtime's levels of optimisation, by the words of that setting.
LEVELS = {"none": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED", "all": "ENABLE_ALL"}
_XLA_FLAGS = ("--xla_disable_hlo_passes=fusion,algsimp", "--xla_allow_excess_precision=false", "--xla_cpu_max_isa=AVX")
FIXES_OF_GUESTS = [
    Fix({"jit": False}, code="with jax.disable_jit():", needs=("jax",)),
    *(Fix(variables={"XLA_FLAGS": each}, needs=("jax",)) for each in _XLA_FLAGS),
    *(
        Fix(
            {"optimisation": name},
            code=f"options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_{level}",
            needs=("onnx",),
        )
        for name, level in LEVELS.items()
        if name != "all"  # which is the default
    ),
]
