"""Measuring the steps of leaves and plain nodes, generalising them, and choosing among close rivals."""
