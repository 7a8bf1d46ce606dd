"""Every feature, through the command and through Python, against what it cannot be faster than."""
