"""Pictures: a spec or a diff becomes a scene, which is laid out and painted, or written as DOT."""
