"""Whole models: which calls make two runs differ, and why. `explaining.py` reads as the method does."""
