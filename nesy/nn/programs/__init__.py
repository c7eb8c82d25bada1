"""A program and its networks as a torch module."""
