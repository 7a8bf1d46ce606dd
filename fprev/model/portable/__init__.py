"""The arithmetic of portable mode, which docs/portable.md states. Once released, no change may move a bit of it."""

#: Of a product. Padding only turns the lanes round, and halving them gives the same sum from any lane.
PRODUCT_LANES = 16
#: Attention's two products are each one chain, so that a masked key changes nothing, wherever it is.
ATTENTION_LANES = 1
