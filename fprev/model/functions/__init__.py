"""Calls that are more than one sum: elementwise functions, softmax, norms and attention, as graphs over arrays."""
