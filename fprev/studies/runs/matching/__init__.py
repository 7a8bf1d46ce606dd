"""One pass: following a run along the trace of another, to find where their differences arise. See `matcher.py`."""
