"""A run of a whole model, as data: its calls, their tensors, and the file that records them."""
