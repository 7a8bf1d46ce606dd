"""The arithmetic of portable mode, which docs/portable.md states. Once released, no change may move a bit of it."""

#: Of a product. Padding only turns the lanes round, and halving them gives the same sum from any lane.
PRODUCT_LANES = 16
#: Attention's two products are each one chain, so that a masked key changes nothing, wherever it is.
ATTENTION_LANES = 1
#: In a gradient. That of an output layer has a term for each word, and a long chain would swallow most of them.
_LONGEST_CHAIN = 256


def gradient_lanes(terms: int) -> int:
    chains = -(-terms // _LONGEST_CHAIN)
    return max(PRODUCT_LANES, 1 << (chains - 1).bit_length())
