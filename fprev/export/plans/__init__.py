"""Plans as code that a person would write."""
