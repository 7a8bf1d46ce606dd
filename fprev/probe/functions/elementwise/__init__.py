"""Functions with no sum, each of whose outputs depends on its own element of one to three inputs.

independence   whether the target is such a function
grouping       which outputs are computed alike, as a vector body's are, or a scalar tail's
candidates     the known algorithms that come near
sampling       calls on many values, at a larger shape if the target takes one
tabulating     a table, for a function of one argument that is no known algorithm
fitting        a routine for each class of outputs, and the draft
arguments      the values for all of these; `trials` deals them out for the final checks
"""
