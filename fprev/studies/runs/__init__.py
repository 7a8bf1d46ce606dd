"""`fprev.explain` and `fprev.record`. Start at `explaining.py`, which names each step of the method in turn."""
