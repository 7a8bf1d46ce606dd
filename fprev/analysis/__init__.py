"""What can be said about a spec without calling anything."""
