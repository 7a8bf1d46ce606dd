"""Learning a spec from a target, by calls alone. `revealing` and `verifying` are the two ways in."""
