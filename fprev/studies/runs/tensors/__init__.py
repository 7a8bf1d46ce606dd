"""Comparing two arrays: how far apart they are, and where one lies in the other."""
