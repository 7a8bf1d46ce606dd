"""The program of a spec that has a formula: a function for each routine and each sum, and a loop for each node."""
