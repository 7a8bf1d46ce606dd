"""Sizes past which fprev refuses at once, before it allocates."""

MOST_TERMS = 2**24
MOST_OPERAND_ELEMENTS = 2**28
MOST_OUTPUTS = 2**26
MOST_CLASSES = 2048
#: Over the trees of all of a spec's classes.
MOST_SPEC_TERMS = 2**26
MOST_SPEC_BYTES = 2**30
MOST_ALL_PAIRS_TERMS = 2**12
MOST_OFFSET_BYTES = 2**12
MOST_INPUTS = 6
#: Of a wiring that einsum cannot state: its windows, times the terms in one. Replay copies each window.
MOST_GATHERED_TERMS = 2**27
#: Of an input, or one of its axes, whose elements follow no pattern and are tried one by one.
MOST_LISTED_ELEMENTS = 2**15
#: Past either of these, the windows that are left are not covered: sets that are revealed by themselves, and calls.
MOST_VIEWS = 256
MOST_WINDOW_CALLS = 2**19
#: In a sum whose terms cannot cancel, as in a norm or a softmax.
MOST_POSITIVE_TERMS = 2**17
#: Of a traced run's tensors. The rest go to a temporary folder.
MOST_TRACE_BYTES_IN_MEMORY = 2**28
#: Of a function that is more than one sum.
MOST_NODES = 2**14
MOST_INSTRUCTIONS = 2**12
MOST_FOLDED_PARTS = 2**14
MOST_TABLE_BYTES = 2**28
