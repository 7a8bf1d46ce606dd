"""The switches that may make two of PyTorch's runs agree."""

from dataclasses import replace

from fprev.targets import Fix
from fprev_backends.guest_fixes import FIXES_OF_GUESTS

#: It stands among a run's operators if that has a compiled region.
INDUCTOR = "inductor"
#: By the names of their settings.
INDUCTORS_OPTIONS = {
    "emulate_precision_casts": "emulate_precision_casts",
    "division_rounding": "eager_numerics.division_rounding",
    "fallback_random": "fallback_random",
}
_DETERMINISTIC = Fix({"deterministic": True}, code="torch.use_deterministic_algorithms(True)")
_CPU_VARIABLES = ({"MKL_CBWR": "AUTO,STRICT"}, {"MKL_CBWR": "COMPATIBLE"}, {"ATEN_CPU_CAPABILITY": "default"})
_CUBLAS = "torch.backends.cuda.matmul"
_FULL_REDUCTIONS = "\n".join(f"{_CUBLAS}.allow_{it}_reduced_precision_reduction = False" for it in ("fp16", "bf16"))
_FAST_PATH = (
    "aten._transformer_encoder_layer_fwd",
    "aten._native_multi_head_attention",
    "aten._nested_tensor_from_mask",
)


def for_a_call(device: str) -> list[Fix]:
    if device.startswith("cuda"):
        return [
            Fix({"reduced_precision_reduction": False}, code=_FULL_REDUCTIONS),
            Fix({"tf32": False}, code=f"{_CUBLAS}.allow_tf32 = False\ntorch.backends.cudnn.allow_tf32 = False"),
            Fix(variables={"CUBLAS_WORKSPACE_CONFIG": ":16:8"}),
        ]
    return [
        Fix({"threads": 1}, code="torch.set_num_threads(1)"),
        Fix({"onednn": False}, code="torch.backends.mkldnn.enabled = False"),
        *(Fix(variables=each) for each in _CPU_VARIABLES),
        Fix({"portable": True}, code="with fprev.portable():", holds_by_construction=True),
    ]


def for_a_model(device: str) -> list[Fix]:
    return [
        *(replace(each, needs=("aten",)) for each in (*for_a_call(device), _DETERMINISTIC)),
        Fix(
            {"fastpath": False},
            code="torch.backends.mha.set_fastpath_enabled(False)",
            needs=_FAST_PATH,
            mends_bugs=True,
        ),
        *(
            Fix({name: True}, code=f'torch.compile(model, options={{"{option}": True}})', needs=(INDUCTOR,))
            for name, option in INDUCTORS_OPTIONS.items()
        ),
        Fix({"compile": False}, code='torch.compiler.set_stance("force_eager")', needs=(INDUCTOR,), mends_bugs=True),
        *FIXES_OF_GUESTS,
    ]
