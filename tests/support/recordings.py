"""Recordings that someone has edited."""

import json

import numpy as np
from safetensors.numpy import load_file, save_file

from fprev.model.runs.trace import digest_of


def rewritten(path, change):
    """Writes it to the current folder, with the hash that the changed JSON has."""
    arrays = load_file(path)
    document = json.loads(arrays["recording.json"].tobytes())
    change(document)
    arrays["recording.json"] = np.frombuffer(json.dumps(document).encode(), np.uint8)
    save_file(arrays, "changed.fprev", {"fprev-recording": digest_of(arrays["recording.json"])})
    return "changed.fprev"
