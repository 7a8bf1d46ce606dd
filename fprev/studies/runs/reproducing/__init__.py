"""Learning a kernel for each call of a run, and running a model from those."""
