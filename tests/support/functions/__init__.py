"""Random functions, softmaxes, norms and attention, with planted changes. They share no code with fprev."""
