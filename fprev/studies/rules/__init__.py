"""Finding a rule by calls, and trying to break it."""
