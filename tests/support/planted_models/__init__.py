"""Pairs of runs of small random models, with a planted bug or none. This shares no code with fprev's checks."""
