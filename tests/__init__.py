"""A real package, so that another of this name on the path cannot hide it."""
