"""Following a run in JAX: its primitives, and where XLA's fusions make them give other bits."""
