"""Portable mode: PyTorch's operators, computed by fprev's core in orders that hold at every shape."""
