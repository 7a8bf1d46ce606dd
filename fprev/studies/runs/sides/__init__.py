"""A side of a comparison: a run here, a run in another process, or a recording."""
