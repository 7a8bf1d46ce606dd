"""A case that records a small model on the device, and reproduces it on the CPU. No bit may differ on new inputs."""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

import fprev
from gpu_check.cases import REPRODUCTIONS
from gpu_check.small_model import input_of, model_of
from gpu_check.trial import CASE, REPORTS, VERDICT, leave_a_stack_on_a_crash

NEW_INPUTS = 20


def record(name: str, dtype: str, device: str, path: Path) -> str | None:
    """Writes the recording, and beside it the outputs for new inputs. Returns the problem, if there is one."""
    model = model_of(name, dtype, device)
    first, *others = (input_of(name, seed).to(device) for seed in range(NEW_INPUTS + 1))
    recording = fprev.record(lambda: model(first))
    recording.save(path)
    save_file({"outputs": torch.cat([model(each).cpu() for each in others])}, _of_outputs(path))
    return "; ".join(sorted({f"{each.call} is not covered: {each.reason}" for each in recording.uncovered})) or None


def _of_outputs(path: Path) -> Path:
    return path.with_suffix(".safetensors")


def differing(outputs: Any, path: Path) -> int:
    """Counts the elements that have other bits than the recorded machine gave."""
    ours, theirs = (each.unsqueeze(-1).view(torch.uint8) for each in (outputs, load_file(_of_outputs(path))["outputs"]))
    return int((ours != theirs).any(-1).sum())


def reproduce(name: str, dtype: str, path: Path) -> str | None:
    model = model_of(name, dtype)
    inputs = [input_of(name, seed) for seed in range(1, NEW_INPUTS + 1)]
    print(f"{differing(torch.cat([model(each) for each in inputs]), path):,} outputs differ on the CPU")
    with fprev.reproduce(path):
        outputs = torch.cat([model(each) for each in inputs])
    wrong = differing(outputs, path)
    return f"{wrong:,} of {outputs.numel():,} outputs are not reproduced" if wrong else None


def _main(folder: Path) -> None:
    leave_a_stack_on_a_crash()
    asked = json.loads((folder / CASE).read_text())
    name, dtype = REPRODUCTIONS[asked["case"]]
    (folder / REPORTS).mkdir()
    path = folder / REPORTS / f"{name}-{dtype}.fprev"
    problem = record(name, dtype, asked["device"], path) or reproduce(name, dtype, path)
    (folder / VERDICT).write_text(problem or "")


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
