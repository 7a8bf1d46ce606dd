"""A module for each language: its dialect, and the rest of a file around the lowered functions."""
