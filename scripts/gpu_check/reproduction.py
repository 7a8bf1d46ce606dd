"""A case that records a small model on the device, and reproduces it on the CPU. No bit may differ on new inputs."""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

import fprev
from fprev.model.runs.recording import load_recording
from gpu_check.cases import REPRODUCTIONS
from gpu_check.small_model import input_of, model_of
from gpu_check.trial import CASE, SPECS, VERDICT, folder_of_the_machine, leave_a_stack_on_a_crash

NEW_INPUTS = 20


def record(name: str, dtype: str, device: str, trees: Path) -> Path:
    """Writes the recording to its machine's folder, and beside it the outputs for new inputs."""
    model = model_of(name, dtype, device)
    first, *others = (input_of(name, seed).to(device) for seed in range(NEW_INPUTS + 1))
    recording = fprev.record(lambda: model(first))
    path = folder_of_the_machine(trees, recording.baseline.environment) / f"{name}-{dtype}.fprev"
    recording.save(path)
    save_file({"outputs": torch.cat([model(each).cpu() for each in others])}, _of_outputs(path))
    return path


def _of_outputs(path: Path) -> Path:
    return path.with_suffix(".safetensors")


def differing(outputs: Any, path: Path) -> int:
    """Counts the elements that have other bits than the recorded machine gave."""
    ours, theirs = (each.unsqueeze(-1).view(torch.uint8) for each in (outputs, load_file(_of_outputs(path))["outputs"]))
    return int((ours != theirs).any(-1).sum())


def reproduce(path: Path) -> str | None:
    """Returns the problem, if there is one."""
    if uncovered := load_recording(path).uncovered:
        return "; ".join(sorted({f"{each.call} is not covered: {each.reason}" for each in uncovered}))
    name, dtype = path.stem.split("-")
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
    path = record(*REPRODUCTIONS[asked["case"]], asked["device"], folder / SPECS)
    (folder / VERDICT).write_text(reproduce(path) or "")


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
