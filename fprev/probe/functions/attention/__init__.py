"""Attention: two products around a softmax, which may take its keys a block at a time."""
