"""Small models, recorded under one set of kernels and reproduced under another, with no differing bit on new inputs."""

import os
import subprocess
import sys

import pytest
import torch
from gpu_check import reproduction
from gpu_check.small_model import input_of, model_of
from safetensors.torch import load_file

import fprev
from tests.support import ROOT, small_transformers

PLAIN = {"ATEN_CPU_CAPABILITY": "default", "MKL_CBWR": "COMPATIBLE", "ONEDNN_MAX_CPU_ISA": "AVX2"}
STORED = sorted(ROOT.glob("trees/**/*.fprev"))


def in_another_process(*arguments, **variables):
    variables["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "scripts")])
    done = subprocess.run([sys.executable, *map(str, arguments)], env=os.environ | variables, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().split()


def test_recordings_are_stored():
    assert len(STORED) >= 4


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_this_processor_reproduces_each_stored_recording(path):
    name, dtype = path.stem.split("-")
    assert reproduction.reproduce(path) is None
    model, first = model_of(name, dtype), input_of(name, 0)
    assert fprev.audit(path, lambda: model(first))


@pytest.mark.one_in(12)
@pytest.mark.parametrize("name", small_transformers.MODELS)
@pytest.mark.parametrize("recorded", ["plain", "as installed"])
def test_transformers_models_in_both_directions(name, recorded, tmp_path):
    path = tmp_path / "run.fprev"
    script = "-m", "tests.support.small_transformers"
    if recorded == "plain":
        assert in_another_process(*script, "record", name, path, **PLAIN) == small_transformers.reproduce(name, path)
    else:
        assert small_transformers.record(name, path) == in_another_process(*script, "reproduce", name, path, **PLAIN)


ON_THE_STAND_IN = """
import sys
from pathlib import Path
from gpu_check import reproduction
from tests.support import stand_in

stand_in.install()
reproduction.record(*sys.argv[1:3], "cpu", Path(sys.argv[3]))
"""


@pytest.mark.one_in(4)
@pytest.mark.parametrize(
    "name, dtype, operators",
    [
        ("llama", "bfloat16", {"aten._scaled_dot_product_flash_attention", "aten._fused_rms_norm"}),
        ("convolutional", "float32", {"aten.cudnn_batch_norm"}),
        ("decoder", "float16", {"aten._scaled_dot_product_flash_attention", "aten.native_layer_norm"}),
        ("llama", "float32", {"aten._safe_softmax", "aten._fused_rms_norm"}),
    ],
)
def test_a_stand_in_for_an_h100(name, dtype, operators, tmp_path):
    in_another_process("-c", ON_THE_STAND_IN, name, dtype, tmp_path)
    (path,) = tmp_path.glob("*/*.fprev")
    recording = fprev.load(path)
    assert operators <= {each.op for each in recording.trace.calls}
    model, first = model_of(name, dtype), input_of(name, 0)
    here = torch.cat([model(input_of(name, seed)) for seed in range(1, reproduction.NEW_INPUTS + 1)])
    assert not torch.equal(here, load_file(path.with_suffix(".safetensors"))["outputs"])
    assert reproduction.reproduce(path) is None
    assert fprev.audit(recording, lambda: model(first))
    report = fprev.explain(recording, lambda: model(first), causes=False)
    assert report.complete and report.sources and report.only_rounding
