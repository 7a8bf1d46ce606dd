"""Changes that make two runs agree: trying them, and applying them."""
