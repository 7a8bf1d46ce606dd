"""From findings to sources, each with its causes. See `judging.py`."""
