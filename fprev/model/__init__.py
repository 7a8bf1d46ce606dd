"""Number formats, trees, specs and their files. Imports nothing else of ours but the extension."""
