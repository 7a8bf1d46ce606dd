"""The part of a diff that compares two formulas. `search.py` leads it."""
