"""Variances, standard deviations and norms.

outline     what a few calls show outright: the windows, the weight and bias, and about what the constants are
inputs      rows that magnify one step or another, and special values
sums        the mean and the squares by one pass or two
welford     or by Welford's method
finishing   from those to the result
search      changes one choice at a time until all outputs fit, and parts the rivals that fit too
fitting     where the search starts, and the draft that it ends in
"""
