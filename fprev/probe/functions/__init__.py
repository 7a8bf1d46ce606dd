"""Learning the formula of a call that is more than one sum. Candidates are proposed, and only calls choose."""
