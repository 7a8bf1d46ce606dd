"""What one side learns of the kernel behind a call, by making that call again. See `profiling.py`."""
