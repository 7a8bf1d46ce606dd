"""Softmax, log-softmax, logsumexp and cross-entropy.

spotting    which of them a target is, along which axes, and with what scale, mask and labels
recipe      the choices in which kernels differ
computing   the one computation that those steer, out of `steps`
machines    that computation on rows of scores, and as a formula
rows        rows of scores that show an exponential or an order, even through a 16-bit result
answers     what the target gave for such rows, in each class of windows
searching   the recipe that fits those best, among `options`, and then against its `rivals`
fitting     the draft
trials      the inputs on which a formula must then hold
"""
