"""Specs as text and as pictures."""
