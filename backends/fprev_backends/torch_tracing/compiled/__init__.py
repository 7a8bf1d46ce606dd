"""Seeing inside torch.compile.

A compiled run is shown as the eager run, in which each call that Inductor computes another way gives Inductor's bits:

1. `taping.py` keeps the eager run's calls and results.
2. `forcing.py` runs the real kernels. It finds each buffer among those results, notes any other bits, and forces it.
   If the run then returns the eager bits, nothing was missed. Otherwise the region stays opaque.
3. `blaming.py` finds, for each kernel that differs, a change to its eager calls that gives its very bits.
4. `imitating.py` is the hook that makes those changes.
"""
