"""Rules: the spec of one target at every length in a range."""
