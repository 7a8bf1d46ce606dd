"""What `scripts/gpu` runs: every CUDA target in turn, keeping what it takes to mend a failure without a GPU."""
