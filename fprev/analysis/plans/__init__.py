"""From trees to the plans that give them."""
