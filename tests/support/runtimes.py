"""One small transformer, written for JAX and for PyTorch with the same weights. Each takes the same planted bugs."""

import io
import warnings
from pathlib import Path

import numpy as np

WIDTH, HEADS, TOKENS = 32, 4, 6


def weights_of(blocks, seed=0):
    random = np.random.default_rng(seed)
    shapes = {
        "qkv": (WIDTH, 3 * WIDTH),
        "out": (WIDTH, WIDTH),
        "up": (WIDTH, 50),
        "down": (50, WIDTH),
        "gain": (WIDTH,),
    }

    def drawn(shape):
        return (random.standard_normal(shape) / (shape[0] ** 0.5 if shape[1:] else 1)).astype(np.float32)

    return [{name: drawn(shape) for name, shape in shapes.items()} for _ in range(blocks)], drawn((4, TOKENS, WIDTH))


def transformer_in_jax(blocks=1, seed=0, bug=None):
    import jax
    import jax.numpy as jnp

    layers, inputs = jax.tree.map(jnp.asarray, weights_of(blocks, seed))

    epsilon = 1e-6 if bug == "epsilon" else 1e-5

    def norm(x, gain):
        centred = x - x.mean(-1, keepdims=True)
        variance = (centred * centred).mean(-1, keepdims=True)
        return centred * jax.lax.rsqrt(variance + epsilon) * gain  # the place of: epsilon

    def model(x):
        for layer in layers:
            q, k, v = (norm(x, layer["gain"]) @ layer["qkv"]).reshape(TOKENS, 3, HEADS, -1).transpose(1, 2, 0, 3)
            attended = jax.nn.softmax(q @ k.mT * (WIDTH // HEADS) ** -0.5) @ v
            merged = attended.transpose(1, 0, 2).reshape(TOKENS, -1)
            x = x + merged @ (layer["out"].T if bug == "transposed" else layer["out"])  # the place of: transposed
            hidden = norm(x, layer["gain"]) @ layer["up"]
            hidden = jax.nn.gelu(hidden, approximate=bug == "gelu")  # the place of: gelu
            x = x + hidden @ layer["down"]
        return x

    return model, inputs


def line_of(bug):
    """Where the bug is in the JAX model, as a report names it."""
    lines = Path(__file__).read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if line.endswith(f"# the place of: {bug}"))
    return f"{Path(__file__).name}:{number}"


def transformer_in_pytorch(blocks=1, seed=0, bug=None):
    import torch
    from torch import nn

    layers, inputs = weights_of(blocks, seed)

    class Block(nn.Module):
        def __init__(self, weights):
            super().__init__()
            for name in ("qkv", "out", "up", "down"):
                own = weights[name] if (name, bug) == ("out", "transposed") else weights[name].T
                setattr(self, name, nn.Linear(*own.T.shape, bias=False))
                getattr(self, name).weight.data = torch.tensor(own).contiguous()
            self.norm = nn.LayerNorm(WIDTH, 1e-6 if bug == "epsilon" else 1e-5)
            self.norm.weight.data = torch.tensor(weights["gain"])
            self.act = nn.GELU("tanh" if bug == "gelu" else "none")

        def forward(self, x):
            q, k, v = self.qkv(self.norm(x)).view(TOKENS, 3, HEADS, -1).permute(1, 2, 0, 3)
            attended = (q @ k.transpose(1, 2) * (WIDTH // HEADS) ** -0.5).softmax(-1) @ v
            x = x + self.out(attended.transpose(0, 1).reshape(TOKENS, -1))
            return x + self.down(self.act(self.up(self.norm(x))))

    return nn.Sequential(*map(Block, layers)).eval().requires_grad_(False), torch.from_numpy(inputs)


def exported(model, x, opset_version=20, **options):
    import torch

    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model, (x,), file := io.BytesIO(), dynamo=False, input_names=["x"], opset_version=opset_version, **options
        )
    return file.getvalue()


def session_of(model, x):
    import onnxruntime

    return onnxruntime.InferenceSession(exported(model, x))
