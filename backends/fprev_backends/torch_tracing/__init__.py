"""Following a PyTorch model call by call. These modules import torch as they load, so the adapter loads them late."""
