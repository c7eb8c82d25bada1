"""Whether concepts mean what their names say."""
