"""Variances, standard deviations and norms.

outline     what a few calls show outright: the windows, the weight and bias, and about what the constants are
inputs      whole calls, of `rows` that magnify one step or another after their `aiming`, and of special values
sums        the mean and the squares by one pass or two
welford     or by Welford's method
running     or as inputs
trees       for sums whose order the results hide
finishing   from those to the result
recipe      one candidate: a choice for each of those steps
choices     the values that each may take, and the recipes to start from
scoring     how wrong a recipe is on some rows
search      changes one choice at a time until all outputs fit, and parts the rivals that fit too
fitting     runs the searches in turn, and makes the draft
trials      the final checks
"""
